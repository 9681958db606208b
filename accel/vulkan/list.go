package vulkan

import (
	"errors"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/vk"
)

// A list is a command buffer and all that it alone uses.
type list struct {
	device      *device
	commands    vk.CommandBuffer
	fence       vk.Fence
	descriptors vk.DescriptorPool
	queries     vk.QueryPool // null unless timed
	timestamps  uint32       // one before the first command, and one after each
	submitted   bool
}

func (d *device) Record(commands []driver.Command, timed bool) (driver.List, error) {
	if d.lost != nil {
		return nil, d.lost
	}
	l := &list{device: d}
	if timed && d.clockBits > 0 {
		l.timestamps = uint32(len(commands) + 1)
	}
	err := l.allocate(commands)
	if err == nil {
		err = l.record(commands)
	}
	if err != nil {
		l.Free()
		return nil, err
	}
	return l, nil
}

func (l *list) allocate(commands []driver.Command) error {
	d := l.device
	sets, ranges := 1, 1 // a pool cannot be empty
	for _, command := range commands {
		if dispatch, ok := command.(driver.Dispatch); ok {
			sets, ranges = sets+1, ranges+len(dispatch.Buffers)
		}
	}
	var pins dynlib.Pins
	defer pins.Unpin()
	pool := vk.DescriptorPoolCreateInfo{
		SType:         vk.StructureTypeDescriptorPoolCreateInfo,
		MaxSets:       uint32(sets),
		PoolSizeCount: 1,
		PPoolSizes:    dynlib.Pin(&pins, &vk.DescriptorPoolSize{Type: vk.DescriptorTypeStorageBuffer, DescriptorCount: uint32(ranges)}),
	}
	if err := created(d, "vkCreateDescriptorPool", d.vk.CreateDescriptorPool(d.handle, &pool, nil, &l.descriptors), &l.descriptors); err != nil {
		return err
	}
	if l.timestamps > 0 {
		queries := vk.QueryPoolCreateInfo{SType: vk.StructureTypeQueryPoolCreateInfo, QueryType: vk.QueryTypeTimestamp, QueryCount: l.timestamps}
		if err := created(d, "vkCreateQueryPool", d.vk.CreateQueryPool(d.handle, &queries, nil, &l.queries), &l.queries); err != nil {
			return err
		}
	}
	fence := vk.FenceCreateInfo{SType: vk.StructureTypeFenceCreateInfo}
	if err := created(d, "vkCreateFence", d.vk.CreateFence(d.handle, &fence, nil, &l.fence), &l.fence); err != nil {
		return err
	}
	info := vk.CommandBufferAllocateInfo{SType: vk.StructureTypeCommandBufferAllocateInfo, CommandPool: d.pool, CommandBufferCount: 1}
	return d.check("vkAllocateCommandBuffers", d.vk.AllocateCommandBuffers(d.handle, &info, &l.commands))
}

const (
	workStages = vk.PipelineStageComputeShaderBit | vk.PipelineStageTransferBit
	workWrites = vk.AccessShaderWriteBit | vk.AccessTransferWriteBit
	workAccess = workWrites | vk.AccessShaderReadBit | vk.AccessTransferReadBit
)

func (l *list) record(commands []driver.Command) error {
	d := l.device
	begin := vk.CommandBufferBeginInfo{SType: vk.StructureTypeCommandBufferBeginInfo}
	if err := d.check("vkBeginCommandBuffer", d.vk.BeginCommandBuffer(l.commands, &begin)); err != nil {
		return err
	}
	if l.timestamps > 0 {
		d.vk.CmdResetQueryPool(l.commands, l.queries, 0, l.timestamps)
	}
	l.barrier(workStages, workAccess) // after earlier submissions
	l.timestamp(0)
	var pending footprint
	for i, command := range commands {
		if pending.admit(footprintOf(command)) || l.timestamps > 0 {
			l.barrier(workStages, workAccess)
		}
		switch command := command.(type) {
		case driver.Copy:
			l.copy(command)
		case driver.Dispatch:
			if err := l.dispatch(command); err != nil {
				return err
			}
		}
		l.timestamp(i + 1)
	}
	l.barrier(vk.PipelineStageHostBit, vk.AccessHostReadBit|vk.AccessHostWriteBit)
	return d.check("vkEndCommandBuffer", d.vk.EndCommandBuffer(l.commands))
}

// barrier finishes all earlier work before the given stages, and shows them its writes.
func (l *list) barrier(stages, access uint32) {
	barrier := vk.MemoryBarrier{SType: vk.StructureTypeMemoryBarrier, SrcAccessMask: workWrites, DstAccessMask: access}
	l.device.vk.CmdPipelineBarrier(l.commands, workStages, stages, 0, 1, &barrier, 0, nil, 0, nil)
}

func (l *list) timestamp(index int) {
	if l.timestamps > 0 {
		l.device.vk.CmdWriteTimestamp(l.commands, vk.PipelineStageBottomOfPipeBit, l.queries, uint32(index))
	}
}

func (l *list) copy(c driver.Copy) {
	region := vk.BufferCopy{SrcOffset: uint64(c.From.Offset), DstOffset: uint64(c.To.Offset), Size: uint64(c.From.Size)}
	l.device.vk.CmdCopyBuffer(l.commands, c.From.Buffer.(*buffer).handle, c.To.Buffer.(*buffer).handle, 1, &region)
}

func (l *list) dispatch(dispatch driver.Dispatch) error {
	d, k := l.device, dispatch.Kernel.(*kernel)
	set, err := l.bind(k, dispatch.Buffers)
	if err != nil {
		return err
	}
	d.vk.CmdBindPipeline(l.commands, vk.PipelineBindPointCompute, k.pipeline)
	d.vk.CmdBindDescriptorSets(l.commands, vk.PipelineBindPointCompute, k.layout, 0, 1, &set, 0, nil)
	if params := dispatch.Params; len(params) > 0 {
		d.vk.CmdPushConstants(l.commands, k.layout, vk.ShaderStageComputeBit, 0, uint32(4*len(params)), unsafe.Pointer(&params[0]))
	}
	d.vk.CmdDispatch(l.commands, uint32(dispatch.Groups[0]), uint32(dispatch.Groups[1]), uint32(dispatch.Groups[2]))
	return nil
}

// bind makes the descriptor set that gives a kernel its ranges.
func (l *list) bind(k *kernel, ranges []driver.Range) (set vk.DescriptorSet, err error) {
	d := l.device
	var pins dynlib.Pins
	defer pins.Unpin()
	info := vk.DescriptorSetAllocateInfo{
		SType:              vk.StructureTypeDescriptorSetAllocateInfo,
		DescriptorPool:     l.descriptors,
		DescriptorSetCount: 1,
		PSetLayouts:        dynlib.Pin(&pins, &k.setLayout),
	}
	if err := d.check("vkAllocateDescriptorSets", d.vk.AllocateDescriptorSets(d.handle, &info, &set)); err != nil {
		return 0, err
	}
	writes := make([]vk.WriteDescriptorSet, len(ranges))
	for i, r := range ranges {
		writes[i] = vk.WriteDescriptorSet{
			SType:           vk.StructureTypeWriteDescriptorSet,
			DstSet:          set,
			DstBinding:      uint32(i),
			DescriptorCount: 1,
			DescriptorType:  vk.DescriptorTypeStorageBuffer,
			PBufferInfo:     dynlib.Pin(&pins, &vk.DescriptorBufferInfo{Buffer: r.Buffer.(*buffer).handle, Offset: uint64(r.Offset), Range: uint64(r.Size)}),
		}
	}
	d.vk.UpdateDescriptorSets(d.handle, uint32(len(writes)), dynlib.PinSlice(&pins, writes), 0, nil)
	return set, nil
}

func (l *list) Times() ([]time.Duration, error) {
	d := l.device
	if err := d.Wait(); err != nil || l.timestamps == 0 {
		return nil, err
	}
	if !l.submitted {
		return nil, errors.New("a list has no times until it has run")
	}
	ticks := make([]uint64, l.timestamps)
	result := d.vk.GetQueryPoolResults(d.handle, l.queries, 0, l.timestamps, uintptr(8*len(ticks)), unsafe.Pointer(&ticks[0]), 8, vk.QueryResult64Bit)
	if err := d.check("vkGetQueryPoolResults", result); err != nil {
		return nil, err
	}
	times := make([]time.Duration, len(ticks)-1)
	for i := range times {
		elapsed := (ticks[i+1] - ticks[i]) & (1<<d.clockBits - 1)
		times[i] = time.Duration(float64(elapsed) * float64(d.properties.Limits.TimestampPeriod))
	}
	return times, nil
}

func (l *list) Free() {
	if d := l.device; !d.hung {
		d.vk.FreeCommandBuffers(d.handle, d.pool, 1, &l.commands)
		d.vk.DestroyFence(d.handle, l.fence, nil)
		d.vk.DestroyQueryPool(d.handle, l.queries, nil)
		d.vk.DestroyDescriptorPool(d.handle, l.descriptors, nil)
	}
}

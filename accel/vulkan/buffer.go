package vulkan

import (
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/kernels/vk"
)

type buffer struct {
	device *device
	handle vk.Buffer
	size   int64
	place  placement
}

func (d *device) NewBuffer(size int64, memory driver.Memory) (driver.Buffer, error) {
	if d.lost != nil {
		return nil, d.lost
	}
	if err := d.info.Limits.CheckAlloc(size); err != nil {
		return nil, err
	}
	b := &buffer{device: d, size: size}
	if err := b.create(memory); err != nil {
		b.Free()
		return nil, err
	}
	return b, nil
}

func (b *buffer) create(memory driver.Memory) (err error) {
	d := b.device
	info := vk.BufferCreateInfo{
		SType: vk.StructureTypeBufferCreateInfo,
		Size:  uint64(b.size),
		Usage: vk.BufferUsageStorageBufferBit | vk.BufferUsageTransferSrcBit | vk.BufferUsageTransferDstBit,
	}
	if err := created(d, "vkCreateBuffer", d.vk.CreateBuffer(d.handle, &info, nil, &b.handle), &b.handle); err != nil {
		return err
	}
	var needs vk.MemoryRequirements
	d.vk.GetBufferMemoryRequirements(d.handle, b.handle, &needs)
	if b.place, err = d.allocate(needs, memory); err != nil {
		return err
	}
	return d.check("vkBindBufferMemory", d.vk.BindBufferMemory(d.handle, b.handle, b.place.block.handle, uint64(b.place.offset)))
}

func (b *buffer) Size() int64 { return b.size }

func (b *buffer) Free() {
	d := b.device
	if d.hung {
		return
	}
	d.vk.DestroyBuffer(d.handle, b.handle, nil)
	if b.place.block != nil {
		d.deallocate(b.place)
	}
}

func (d *device) Write(to driver.Buffer, offset int64, data []byte) error {
	return d.transfer(to.(*buffer), offset, data, (*buffer).store, func(local, staged driver.Range, part []byte) error {
		if err := d.staging.store(0, part); err != nil {
			return err
		}
		return d.run(driver.Copy{From: staged, To: local})
	})
}

func (d *device) Read(from driver.Buffer, offset int64, data []byte) error {
	return d.transfer(from.(*buffer), offset, data, (*buffer).load, func(local, staged driver.Range, part []byte) error {
		if err := d.run(driver.Copy{From: local, To: staged}); err != nil {
			return err
		}
		return d.staging.load(0, part)
	})
}

// transfer moves data directly if the buffer is mapped, and otherwise part by
// part through the staging buffer.
func (d *device) transfer(b *buffer, offset int64, data []byte,
	direct func(b *buffer, offset int64, data []byte) error,
	staged func(local, staged driver.Range, part []byte) error,
) error {
	if err := driver.CheckBounds(b, offset, int64(len(data))); err != nil {
		return err
	}
	if err := d.Wait(); err != nil || len(data) == 0 {
		return err
	}
	if b.place.block.mapped != nil {
		return direct(b, offset, data)
	}
	if d.staging == nil {
		staging, err := d.NewBuffer(driver.StagingSize, driver.Readback)
		if err != nil {
			return err
		}
		d.staging = staging.(*buffer)
	}
	for part := range slices.Chunk(data, driver.StagingSize) {
		size := int64(len(part))
		if err := staged(driver.Range{Buffer: b, Offset: offset, Size: size}, driver.Range{Buffer: d.staging, Size: size}, part); err != nil {
			return err
		}
		offset += size
	}
	return nil
}

// run does one command and waits for it.
func (d *device) run(command driver.Command) error {
	l, err := d.Record([]driver.Command{command}, false)
	if err != nil {
		return err
	}
	defer l.Free()
	if err := d.Submit(l); err != nil {
		return err
	}
	return d.Wait()
}

func (b *buffer) load(offset int64, data []byte) error {
	if err := b.invalidate(offset, len(data)); err != nil {
		return err
	}
	copy(data, b.place.block.mapped[b.place.offset+offset:])
	return nil
}

func (b *buffer) store(offset int64, data []byte) error {
	// A flush writes back whole atoms, so the bytes around the data must be current.
	if err := b.invalidate(offset, len(data)); err != nil {
		return err
	}
	copy(b.place.block.mapped[b.place.offset+offset:], data)
	return b.synchronize("vkFlushMappedMemoryRanges", b.device.vk.FlushMappedMemoryRanges, offset, len(data))
}

func (b *buffer) invalidate(offset int64, size int) error {
	return b.synchronize("vkInvalidateMappedMemoryRanges", b.device.vk.InvalidateMappedMemoryRanges, offset, size)
}

// synchronize flushes or invalidates the host's caches, unless the memory is coherent.
func (b *buffer) synchronize(name string, command func(vk.Device, uint32, *vk.MappedMemoryRange) vk.Result, offset int64, size int) error {
	d := b.device
	if d.memoryTypes[b.place.block.memoryType].PropertyFlags&vk.MemoryPropertyHostCoherentBit != 0 {
		return nil
	}
	atom := int64(d.properties.Limits.NonCoherentAtomSize)
	start, end := offset/atom*atom, roundUp(offset+int64(size), atom)
	return d.check(name, command(d.handle, 1, &vk.MappedMemoryRange{
		SType:  vk.StructureTypeMappedMemoryRange,
		Memory: b.place.block.handle,
		Offset: uint64(b.place.offset + start),
		Size:   uint64(end - start),
	}))
}

//go:build linux && (amd64 || arm64)

package vulkan

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/vk"
)

// These tests replace some of the driver's commands by the harshest that the specification allows.

// harsh opens a validated device, and returns its own commands too.
func harsh(t *testing.T) (*device, *vk.Commands) {
	d := open(t, func(message string) { t.Error(message) })
	return d, d.vk
}

func replace(d *device, commands map[string]any) {
	d.vk = new(vk.Commands)
	d.vk.Load(func(name string) uintptr {
		if command := commands[name]; command != nil {
			return dynlib.Callback(command)
		}
		return dynlib.Call(d.instance.library.Symbol("vkGetInstanceProcAddr"), uintptr(d.instance.handle), uintptr(unsafe.Pointer(dynlib.CString(name))))
	})
}

func TestMemoryThatIsNotCoherent(t *testing.T) {
	d, real := harsh(t)
	d.properties.Limits.NonCoherentAtomSize = 256
	for i := range d.memoryTypes {
		d.memoryTypes[i].PropertyFlags &^= vk.MemoryPropertyHostCoherentBit
	}
	// The host sees only a cache, which starts stale.
	var pins runtime.Pinner
	t.Cleanup(pins.Unpin)
	memory, cached := map[vk.DeviceMemory][]byte{}, map[vk.DeviceMemory][]byte{}
	copier := func(to, from map[vk.DeviceMemory][]byte) any {
		return func(_ vk.Device, _ uint32, r *vk.MappedMemoryRange) vk.Result {
			assert.Zero(t, (r.Offset|r.Size)%256)
			copy(to[r.Memory][r.Offset:][:r.Size], from[r.Memory][r.Offset:])
			return vk.Success
		}
	}
	replace(d, map[string]any{
		"vkMapMemory": func(device vk.Device, handle vk.DeviceMemory, offset, size uint64, flags uint32, address *uintptr) vk.Result {
			var mapped unsafe.Pointer
			result := real.MapMemory(device, handle, offset, size, flags, &mapped)
			memory[handle], cached[handle] = unsafe.Slice((*byte)(mapped), size), bytes.Repeat([]byte{0xee}, int(size))
			pins.Pin(&cached[handle][0])
			*address = uintptr(unsafe.Pointer(&cached[handle][0]))
			return result
		},
		"vkFlushMappedMemoryRanges": copier(memory, cached), "vkInvalidateMappedMemoryRanges": copier(cached, memory),
	})

	const text = "the device's bytes"
	whole := func(memory driver.Memory) driver.Range {
		return driver.Whole(newBuffer(t, d, int64(len(text)), memory))
	}
	upload, local, readback := whole(driver.Upload), whole(driver.Local), whole(driver.Readback)
	require.NoError(t, cmp.Or(d.Write(upload.Buffer, 0, []byte(text)), d.run(driver.Copy{From: upload, To: local}), d.run(driver.Copy{From: local, To: readback})))
	require.NoError(t, cmp.Or(d.Write(readback.Buffer, 4, []byte("DEVICE")), d.Write(local.Buffer, 4, []byte("DEVICE"))))
	for _, r := range []driver.Range{readback, local} {
		got := make([]byte, len(text))
		require.NoError(t, d.Read(r.Buffer, 0, got))
		assert.Equal(t, "the DEVICE's bytes", string(got))
	}
}

// The validation layer reports the destruction of a handle that was never made.
func TestACommandThatFailsMayLeaveAnyHandle(t *testing.T) {
	spirv, err := os.ReadFile("../driver/testdata/mix.spv")
	require.NoError(t, err)
	d, _ := harsh(t)
	for _, name := range []string{"Buffer", "DescriptorSetLayout", "PipelineLayout", "DescriptorPool", "QueryPool", "Fence"} {
		replace(d, map[string]any{"vkCreate" + name: func(_, _, _ uintptr, handle *uint64) vk.Result {
			*handle = 0xbad0
			return vk.ErrorOutOfHostMemory
		}})
		free := func(object interface{ Free() }, err error) error {
			if err == nil {
				object.Free()
			}
			return err
		}
		assert.ErrorIs(t, errors.Join(
			free(d.NewBuffer(4, driver.Local)), free(d.Record(nil, true)),
			free(d.NewKernel(driver.KernelSource{SPIRV: spirv, Constants: []uint32{1}, Buffers: make([]driver.Access, 2), Params: 3})),
		), driver.ErrOutOfMemory, name)
	}
}

// secondHeap gives the device a copy of its first type of memory, in a heap of its own.
func secondHeap(d *device) {
	d.heaps = append(slices.Clone(d.heaps[:1]), d.heaps[0])
	d.memoryTypes = []vk.MemoryType{d.memoryTypes[0], {PropertyFlags: d.memoryTypes[0].PropertyFlags, HeapIndex: 1}}
}

func TestMemoryThatIsFullOrCannotBeMappedGivesWay(t *testing.T) {
	d, real := harsh(t)
	secondHeap(d)
	d.heaps[0].Size = 3 * smallBuffer
	types, unmappable := map[vk.DeviceMemory]uint32{}, false
	replace(d, map[string]any{
		"vkAllocateMemory": func(device vk.Device, info *vk.MemoryAllocateInfo, _ uintptr, handle *vk.DeviceMemory) vk.Result {
			first := *info
			first.MemoryTypeIndex = 0
			defer func() { types[*handle] = info.MemoryTypeIndex }()
			return real.AllocateMemory(device, &first, nil, handle)
		},
		"vkMapMemory": func(device vk.Device, handle vk.DeviceMemory, offset, size uint64, flags uint32, address *unsafe.Pointer) vk.Result {
			if unmappable && types[handle] == 0 {
				return errorMemoryMapFailed
			}
			return real.MapMemory(device, handle, offset, size, flags, address)
		},
	})
	typeOf := func(size int64) int {
		p, err := d.allocate(vk.MemoryRequirements{Size: uint64(size), Alignment: 4, MemoryTypeBits: 3}, driver.Upload)
		require.NoError(t, err)
		t.Cleanup(func() { d.deallocate(p) })
		return p.block.memoryType
	}
	assert.Equal(t, 0, typeOf(2*smallBuffer))
	assert.Equal(t, 1, typeOf(2*smallBuffer))
	unmappable = true
	assert.Equal(t, 1, typeOf(smallBuffer))
}

func TestNoMoreAllocationsThanAllowed(t *testing.T) {
	d, _ := harsh(t)
	d.properties.Limits.MaxMemoryAllocationCount = 2
	newBuffer(t, d, 4, driver.Local)
	newBuffer(t, d, crowdedBlock, driver.Local)
	_, err := d.NewBuffer(4, driver.Upload)
	assert.ErrorIs(t, err, driver.ErrOutOfMemory)
}

// The validation layer reports a list that is freed while it is pending.
func TestAListThatLosesTheDeviceIsWaitedFor(t *testing.T) {
	d, real := harsh(t)
	waits := 0
	replace(d, map[string]any{
		"vkQueueSubmit": func(queue vk.Queue, count uint32, info *vk.SubmitInfo, fence vk.Fence) vk.Result {
			real.QueueSubmit(queue, count, info, fence)
			return vk.ErrorDeviceLost
		},
		"vkWaitForFences": func(device vk.Device, count uint32, fences *vk.Fence, all uint32, timeout uint64) vk.Result {
			waits++
			return real.WaitForFences(device, count, fences, all, timeout)
		},
	})
	l, err := d.Record(nil, false)
	require.NoError(t, err)
	assert.ErrorIs(t, d.Submit(l), driver.ErrLost)
	assert.Equal(t, 1, waits)
	l.Free()
	assert.ErrorIs(t, d.Wait(), driver.ErrLost)
}

func TestAListMayGrowBetweenItsTwoCalls(t *testing.T) {
	offered := []int{1}
	assert.Equal(t, []int{1, 2}, enumerate(func(count *uint32, items *int) vk.Result {
		if items == nil {
			*count, offered = uint32(len(offered)), []int{1, 2}
		} else if copy(unsafe.Slice(items, *count), offered) < len(offered) {
			return incomplete
		}
		return vk.Success
	}))
}

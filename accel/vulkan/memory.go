package vulkan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/kernels/vk"
)

// A device may allow as few as 4,096 allocations, so small buffers share
// blocks. Larger ones get a block each, which wastes nothing, until half the
// allocations are spent; from then on they share too.
const (
	smallBuffer  = 1 << 20
	smallBlock   = 16 << 20
	crowdedBlock = 256 << 20

	// overhead is what the driver keeps out of the memory that it reports: the
	// staging buffer, and a block partly filled for each kind of memory.
	overhead = driver.StagingSize + 3*smallBlock
)

// rankTypes lists the memory types that can hold a kind of buffer, best first.
func rankTypes(types []vk.MemoryType, memory driver.Memory, kind driver.Kind) []int {
	const (
		local    = vk.MemoryPropertyDeviceLocalBit
		visible  = vk.MemoryPropertyHostVisibleBit
		coherent = vk.MemoryPropertyHostCoherentBit
		cached   = vk.MemoryPropertyHostCachedBit
	)
	var required, wanted uint32
	switch memory {
	case driver.Local:
		// An integrated GPU's "local" heap may be a small corner of the same
		// memory. A discrete one must not spill over the bus in silence.
		if wanted = local; kind == driver.Discrete {
			required = local
		}
	case driver.Upload:
		required, wanted = visible, local
	case driver.Readback:
		required, wanted = visible, cached
	}
	var ranked []int
	for index, t := range types {
		ordinary := t.PropertyFlags&^(local|visible|coherent|cached) == 0
		if ordinary && t.PropertyFlags&required == required {
			ranked = append(ranked, index)
		}
	}
	// Among equals, Vulkan has already put the plainer and the faster first.
	slices.SortStableFunc(ranked, func(a, b int) int {
		return cmp.Compare(types[b].PropertyFlags&wanted, types[a].PropertyFlags&wanted)
	})
	return ranked
}

// A block is one allocation, and the holes left in it.
type block struct {
	handle     vk.DeviceMemory
	memoryType int
	size       int64
	mapped     []byte // nil for Local buffers
	holes      holes
}

// A placement is the part of a block that a buffer occupies.
type placement struct {
	block *block
	span
}

func (d *device) allocate(needs vk.MemoryRequirements, memory driver.Memory) (placement, error) {
	size, alignment := int64(needs.Size), int64(needs.Alignment)
	mapped := memory != driver.Local
	if mapped { // flushing one buffer must not touch its neighbours
		atom := int64(d.properties.Limits.NonCoherentAtomSize)
		size, alignment = roundUp(size, atom), max(alignment, atom)
	}
	err := fmt.Errorf("%w: no type of memory suits the buffer", driver.ErrOutOfMemory)
	for _, memoryType := range d.fullLast(rankTypes(d.memoryTypes, memory, d.info.Kind), size) {
		if needs.MemoryTypeBits&(1<<memoryType) == 0 {
			continue
		}
		for _, b := range d.blocks {
			if b.memoryType == memoryType && (b.mapped != nil) == mapped {
				if taken, ok := b.holes.take(size, alignment); ok {
					return placement{b, taken}, nil
				}
			}
		}
		for _, blockSize := range slices.Compact([]int64{d.blockSize(size), size}) {
			var b *block
			if b, err = d.newBlock(memoryType, blockSize, mapped); err == nil {
				taken, _ := b.holes.take(size, alignment)
				return placement{b, taken}, nil
			}
			if !errors.Is(err, driver.ErrOutOfMemory) {
				return placement{}, err
			}
		}
	}
	return placement{}, err
}

// fullLast moves the types whose heap has no room for so many bytes to the end.
// A driver need not refuse to overfill a heap, and may page it instead.
func (d *device) fullLast(types []int, size int64) []int {
	used := make([]int64, len(d.heaps))
	for _, b := range d.blocks {
		used[d.memoryTypes[b.memoryType].HeapIndex] += b.size
	}
	var roomy, full []int
	for _, t := range types {
		if heap := d.memoryTypes[t].HeapIndex; uint64(used[heap]+size) <= d.heaps[heap].Size {
			roomy = append(roomy, t)
		} else {
			full = append(full, t)
		}
	}
	return append(roomy, full...)
}

func (d *device) blockSize(size int64) int64 {
	switch {
	case uint32(len(d.blocks)) >= d.properties.Limits.MaxMemoryAllocationCount/2:
		return max(size, crowdedBlock)
	case size < smallBuffer:
		return smallBlock
	}
	return size
}

func (d *device) newBlock(memoryType int, size int64, mapped bool) (*block, error) {
	// Vulkan forbids even asking for these.
	if most := d.properties.Limits.MaxMemoryAllocationCount; uint32(len(d.blocks)) >= most {
		return nil, fmt.Errorf("%w: the device allows %d allocations", driver.ErrOutOfMemory, most)
	}
	if heap := d.heaps[d.memoryTypes[memoryType].HeapIndex]; uint64(size) > heap.Size {
		return nil, fmt.Errorf("%w: %d bytes exceed a heap of %d", driver.ErrOutOfMemory, size, heap.Size)
	}
	b := &block{memoryType: memoryType, size: size, holes: holes{{0, size}}}
	info := vk.MemoryAllocateInfo{SType: vk.StructureTypeMemoryAllocateInfo, AllocationSize: uint64(size), MemoryTypeIndex: uint32(memoryType)}
	if err := d.check("vkAllocateMemory", d.vk.AllocateMemory(d.handle, &info, nil, &b.handle)); err != nil {
		return nil, err
	}
	if mapped {
		var address unsafe.Pointer
		if err := d.check("vkMapMemory", d.vk.MapMemory(d.handle, b.handle, 0, uint64(size), 0, &address)); err != nil {
			d.vk.FreeMemory(d.handle, b.handle, nil)
			return nil, err
		}
		b.mapped = unsafe.Slice((*byte)(address), size)
	}
	d.blocks = append(d.blocks, b)
	return b, nil
}

func (d *device) deallocate(p placement) {
	p.block.holes.give(p.span)
	if p.block.holes[0].size == p.block.size {
		d.vk.FreeMemory(d.handle, p.block.handle, nil)
		d.blocks = slices.DeleteFunc(d.blocks, func(b *block) bool { return b == p.block })
	}
}

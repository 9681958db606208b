package vulkan

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/kernels/vk"
)

func TestRankTypes(t *testing.T) {
	const (
		local  = vk.MemoryPropertyDeviceLocalBit
		host   = vk.MemoryPropertyHostVisibleBit | vk.MemoryPropertyHostCoherentBit
		cached = vk.MemoryPropertyHostCachedBit
		exotic = 1 << 5
	)
	var types []vk.MemoryType
	for _, flags := range []uint32{0, local, host, host | cached, local | host, local | exotic} {
		types = append(types, vk.MemoryType{PropertyFlags: flags})
	}
	assert.Equal(t, []int{1, 4}, rankTypes(types, driver.Local, driver.Discrete))
	assert.Equal(t, []int{1, 4, 0, 2, 3}, rankTypes(types, driver.Local, driver.Integrated))
	assert.Equal(t, []int{4, 2, 3}, rankTypes(types, driver.Upload, driver.Discrete))
	assert.Equal(t, []int{3, 2, 4}, rankTypes(types, driver.Readback, driver.Discrete))
	assert.Equal(t, []int{2}, rankTypes(types[:3], driver.Readback, driver.Discrete))
}

// The heaps are those of a card without a resizable BAR: its own, the host's, and the window.
func TestFreeMemory(t *testing.T) {
	const local, visible, mebibyte = vk.MemoryPropertyDeviceLocalBit, vk.MemoryPropertyHostVisibleBit, 1 << 20
	p := physical{
		info:        driver.Info{Kind: driver.Discrete},
		heaps:       []vk.MemoryHeap{{Size: 8192 * mebibyte}, {Size: 16384 * mebibyte}, {Size: 256 * mebibyte}},
		memoryTypes: []vk.MemoryType{{PropertyFlags: local}, {PropertyFlags: visible, HeapIndex: 1}, {PropertyFlags: local | visible, HeapIndex: 2}},
	}
	var budget vk.PhysicalDeviceMemoryBudgetPropertiesEXT
	assert.EqualValues(t, 7168*mebibyte-overhead, p.freeMemory(&budget), "with no budget")
	copy(budget.HeapBudget[:], []uint64{7500 * mebibyte, 10000 * mebibyte, 200 * mebibyte})
	budget.HeapUsage[0] = 100 * mebibyte
	assert.EqualValues(t, 7400*mebibyte-overhead, p.freeMemory(&budget))
	p.info.Kind = driver.Integrated
	assert.EqualValues(t, 17600*mebibyte-overhead, p.freeMemory(&budget))
}

func TestHoles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whole := span{0, 256}
		free := holes{whole}
		var taken []span
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				size, alignment := rapid.Int64Range(1, 64).Draw(t, "size"), int64(1)<<rapid.IntRange(0, 5).Draw(t, "shift")
				s, ok := free.take(size, alignment)
				if !ok {
					return
				}
				require.True(t, s.size == size && s.offset%alignment == 0 && s.end() <= whole.size, "%v", s)
				for _, other := range taken {
					require.True(t, s.end() <= other.offset || other.end() <= s.offset, "%v overlaps %v", s, other)
				}
				taken = append(taken, s)
			},
			"give": func(t *rapid.T) {
				if len(taken) > 0 {
					i := rapid.IntRange(0, len(taken)-1).Draw(t, "index")
					free.give(taken[i])
					taken = slices.Delete(taken, i, i+1)
				}
			},
		})
		for _, s := range taken {
			free.give(s)
		}
		require.Equal(t, holes{whole}, free)
	})
}

func TestBarriersOnlyWhereNeeded(t *testing.T) {
	shared := new(buffer)
	at := func(offset int64) []driver.Range { return []driver.Range{{Buffer: shared, Offset: offset, Size: 4}} }
	var pending footprint
	for i, step := range []struct {
		read, write int64
		barrier     bool
	}{
		{0, 4, false},
		{0, 8, false},  // two readers, and neighbouring writes
		{4, 12, true},  // reads what an earlier command wrote
		{16, 4, true},  // overwrites what was read
		{16, 7, true},  // overwrites part of what was written
		{12, 0, false}, // conflicts only with what lies before a barrier
	} {
		assert.Equal(t, step.barrier, pending.admit(footprint{at(step.read), at(step.write)}), "step %d", i)
	}
}

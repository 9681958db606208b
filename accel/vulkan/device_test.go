package vulkan

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/kernels/vk"
)

// The tests that both drivers share are in accel/driver.

func open(t *testing.T, validate func(string)) *device {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	opened, err := Driver{}.Open(0, driver.Options{Validate: validate})
	if err != nil {
		need.Missing(t, err.Error())
	}
	t.Cleanup(func() { assert.NoError(t, opened.Close()) })
	return opened.(*device)
}

func newBuffer(t *testing.T, d *device, size int64, memory driver.Memory) driver.Buffer {
	b, err := d.NewBuffer(size, memory)
	require.NoError(t, err)
	t.Cleanup(b.Free)
	return b
}

// A kernel that writes a buffer it claims only to read gets no barrier, and the layer must notice.
func TestValidationReportsPlantedHazard(t *testing.T) {
	spirv, err := os.ReadFile("../driver/testdata/mix.spv")
	require.NoError(t, err)
	for claim, hazardous := range map[driver.Access]bool{driver.ReadWrite: false, driver.ReadOnly: true} {
		var messages strings.Builder
		d := open(t, func(message string) { messages.WriteString(message) })
		k, err := d.NewKernel(driver.KernelSource{SPIRV: spirv, Constants: []uint32{1}, Buffers: []driver.Access{driver.ReadOnly, claim}, Params: 3})
		require.NoError(t, err)
		t.Cleanup(k.Free)
		a, b := driver.Whole(newBuffer(t, d, 4, driver.Local)), driver.Whole(newBuffer(t, d, 4, driver.Local))
		dispatch := func(from, to driver.Range) driver.Command {
			return driver.Dispatch{Kernel: k, Buffers: []driver.Range{from, to}, Params: []uint32{1, 0, 1}, Groups: [3]int{1, 1, 1}}
		}
		l, err := d.Record([]driver.Command{dispatch(a, b), dispatch(b, a)}, false)
		require.NoError(t, err)
		l.Free()
		if hazardous {
			assert.Contains(t, messages.String(), "SYNC-HAZARD-READ-AFTER-WRITE")
		} else {
			assert.Empty(t, messages.String())
		}
	}
}

func TestValidationFromTheEnvironment(t *testing.T) {
	for value, validating := range map[string]bool{"": false, "1": true} {
		t.Setenv("LOCKSTEP_VULKAN_VALIDATE", value)
		assert.Equal(t, validating, open(t, nil).instance.messenger != 0)
	}
}

// The validation layer checks each flush and invalidation, whatever the memory really is.
func TestNoHostCachedOrCoherentMemory(t *testing.T) {
	d := open(t, func(message string) { t.Error(message) })
	for i := range d.memoryTypes {
		d.memoryTypes[i].PropertyFlags &^= vk.MemoryPropertyHostCachedBit | vk.MemoryPropertyHostCoherentBit
	}
	for _, memory := range []driver.Memory{driver.Local, driver.Upload, driver.Readback} {
		for _, size := range []int64{1, 63, 65, 1001, smallBuffer + 1} {
			b := newBuffer(t, d, size+7, memory)
			want, got := bytes.Repeat([]byte{byte(size)}, int(size)), make([]byte, size)
			require.NoError(t, d.Write(b, 7, want))
			require.NoError(t, d.Read(b, 7, got))
			assert.True(t, bytes.Equal(want, got))
		}
	}
}

func TestNoBlockExceedsItsHeap(t *testing.T) {
	d := open(t, func(message string) { t.Error(message) })
	d.heaps = append(d.heaps, vk.MemoryHeap{Size: smallBuffer})
	for i := range d.memoryTypes {
		d.memoryTypes[i].HeapIndex = uint32(len(d.heaps) - 1)
	}
	newBuffer(t, d, 100, driver.Local)
	assert.Less(t, d.blocks[0].size, int64(smallBlock))
	_, err := d.NewBuffer(2*smallBuffer, driver.Local)
	assert.ErrorIs(t, err, driver.ErrOutOfMemory)
}

func TestFewAllocations(t *testing.T) {
	d := open(t, func(message string) { t.Error(message) })
	d.properties.Limits.MaxMemoryAllocationCount = 8
	t.Run("while in use", func(t *testing.T) {
		for range 100 {
			newBuffer(t, d, smallBuffer, driver.Local)
			newBuffer(t, d, 100, driver.Local)
		}
		assert.Len(t, d.blocks, 5)
	})
	assert.Empty(t, d.blocks)
}

//go:build linux && (amd64 || arm64)

package opencl

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/kernels/cl"
)

// The tests that both drivers share are in accel/driver.

func open(t *testing.T) *device {
	opened, err := Driver{}.Open(0, driver.Options{})
	if err != nil {
		need.Missing(t, err.Error())
	}
	t.Cleanup(func() { assert.NoError(t, opened.Close()) })
	return opened.(*device)
}

func TestMemoryThatRunsOutOnFirstUse(t *testing.T) {
	d := open(t)
	library, err := dynlib.Find("LOCKSTEP_OPENCL_LIBRARY", places(runtime.GOOS), func(l dynlib.Library) (dynlib.Library, error) { return l, nil })
	require.NoError(t, err)
	for _, result := range []cl.Result{cl.MemObjectAllocationFailure, cl.OutOfResources} {
		d.cl = new(cl.Commands)
		d.cl.Load(func(name string) uintptr {
			if name == "clEnqueueWriteBuffer" {
				return dynlib.Callback(func() cl.Result { return result })
			}
			return library.Symbol(name)
		})
		_, err = d.NewBuffer(4, driver.Local)
		assert.ErrorIs(t, err, driver.ErrOutOfMemory)
		assert.NoError(t, d.Wait(), "the device is still usable")
	}
}

func TestOnlyAWholeRangeIsTheBufferItself(t *testing.T) {
	d := open(t)
	b, err := d.NewBuffer(8, driver.Local)
	require.NoError(t, err)
	defer b.Free()
	l := &list{device: d, views: map[view]cl.Mem{}}
	defer l.Free()
	for size, itself := range map[int64]bool{4: false, 8: true} {
		memory, err := l.memoryOf(driver.Range{Buffer: b, Size: size})
		require.NoError(t, err)
		assert.Equal(t, itself, memory == b.(*buffer).handle)
	}
}

package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/accel"
	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// A head is added to a model whose weights, cache and logits each exceed the
// largest allocation.
func TestDeviceAllocationLimit(t *testing.T) {
	eachAPI(t, func(t *testing.T, api string) {
		c := withHead(newNoise(1), 2, 5, 1, 2, 1, 2)
		newGPURig(t, "max-alloc=24KiB").alter(soil).use(t, device.Settings{Device: api}, func(backend ref.Backend) {
			require.NoError(t, c.compare(lastIsDraft{backend}))
		})

		rig := newGPURig(t, "")
		rig.use(t, device.Settings{Device: api, Limits: "max-alloc=4KiB"}, func(backend ref.Backend) {
			before := rig.counts(api).Calls
			_, err := c.run(backend)
			require.ErrorContains(t, err, "needs a buffer of 8.0 KiB, and the largest allowed is 4.0 KiB; lower -c")
			require.Equal(t, before, rig.counts(api).Calls, "it is refused before anything is loaded")
		})
	})
}

func TestDeviceFreedInFlight(t *testing.T) {
	eachAPI(t, func(t *testing.T, api string) {
		newGPURig(t, "").use(t, device.Settings{Device: api}, func(backend ref.Backend) {
			require.NoError(t, withDraft(newNoise(2), 2, 0, 1, 17, 1, 17, 1).compare(lastIsDraft{backend}))
		})
	})
}

// The draft's matrices have 32 rows, which is two stripes for three devices.
func TestDeviceEmptyShard(t *testing.T) {
	needGPUs(t, gpuPools...)
	for _, shares := range []string{"", "100,1,100", "0,0,1"} {
		settings := device.Settings{Device: "vulkan,opencl,vulkan", SplitMode: "row", TensorSplit: shares}
		newGPURig(t, "").alter(soil).use(t, settings, func(backend ref.Backend) {
			require.NoError(t, withDraft(newNoise(3), 2, 0, 4, 1, 17).compare(lastIsDraft{backend}))
		})
	}
}

func TestDeviceSmallLimits(t *testing.T) {
	const limits = "max-alloc=64KiB,max-binding=24KiB,max-groups=64,group-size=64,local-memory=16KiB,buffers=4"
	eachAPI(t, func(t *testing.T, api string) {
		newGPURig(t, limits).alter(func(d driver.Device) driver.Device { return noCachedMemory{d} }).
			use(t, device.Settings{Device: api}, func(backend ref.Backend) {
				require.NoError(t, withDraft(newNoise(4), 2, 70, 1, 9, 20).compare(lastIsDraft{backend}))
			})
	})
}

// An expert's matrix has 28 KiB. The first limit is below that, and leaves room for only one row in a slab.
// The second cuts the stacks inside experts too, and keeps the rows together.
func TestDeviceExpertsAboveTheBindingLimit(t *testing.T) {
	eachAPI(t, func(t *testing.T, api string) {
		for _, limits := range []string{"max-binding=12KiB", "max-binding=100KiB,max-groups=16"} {
			newGPURig(t, limits).alter(soil).use(t, device.Settings{Device: api}, func(backend ref.Backend) {
				require.NoError(t, mixtureCase(5, 2, 160, 9, 1, 3).compare(backend), limits)
			})
		}
	})
}

// noCachedMemory is a device whose only memory that the host sees is for uploads.
type noCachedMemory struct{ driver.Device }

func (d noCachedMemory) NewBuffer(size int64, memory driver.Memory) (driver.Buffer, error) {
	if memory == driver.Readback {
		memory = driver.Upload
	}
	return d.Device.NewBuffer(size, memory)
}

func TestDeviceOverflow(t *testing.T) {
	n := newNoise(5)
	m := gpuModel(n, 2, 64, 50)
	for i := range m.Blocks {
		for _, linear := range []*model.Linear{&m.Blocks[i].Query, &m.Blocks[i].Key, &m.Blocks[i].Value, &m.Blocks[i].Up, &m.Blocks[i].Down} {
			linear.Matrix = n.matrix(quant.F32, linear.Matrix.Rows, linear.Matrix.Cols, 18)
		}
	}
	m.Output = n.matrix(quant.F32, m.Vocabulary, m.Width, 18)
	eachAPI(t, func(t *testing.T, api string) {
		c, _ := newNoise(5).decode(m, 0, []int{8, 1, 5})
		newGPURig(t, "").use(t, device.Settings{Device: api}, func(backend ref.Backend) {
			require.NoError(t, c.compare(backend))
			results, err := c.run(backend)
			require.NoError(t, err)
			logits := slices.Concat(slices.Concat(results...)...)
			require.Greater(t, slices.Max(logits), float32(quant.MaxHalf))
			require.LessOrEqual(t, max(slices.Max(logits), -slices.Min(logits)), float32(ref.Ceiling))
		})
	})
}

// attempt opens a backend, compares it with the oracle, and closes it.
func (r *gpuRig) attempt(settings device.Settings, c testCase) error {
	backend, err := r.Open(settings)
	if err != nil {
		return err
	}
	return errors.Join(c.compare(lastIsDraft{backend}), backend.(io.Closer).Close())
}

func TestDeviceLostAtEachCall(t *testing.T) {
	eachAPI(t, func(t *testing.T, api string) {
		c := withDraft(newNoise(6), 1, 0, 2)
		for _, fault := range []error{driver.ErrLost, driver.ErrOutOfMemory} {
			for call := 1; ; call++ {
				rig := newGPURig(t, "")
				rig.Unchecked = true
				rig.strict[driver.API(api)].FailAt(call, fault)
				err := rig.attempt(device.Settings{Device: api}, c)
				rig.verify(t)
				if err == nil {
					require.Less(t, rig.counts(api).Calls, call, "a failure went unreported")
					break
				}
				require.ErrorIs(t, err, fault)
			}
		}
	})
}

func TestDeviceLostInAReplyFailsItAndTheHealthCheck(t *testing.T) {
	eachAPI(t, func(t *testing.T, api string) {
		rig := newGPURig(t, "")
		rig.use(t, device.Settings{Device: api}, func(backend ref.Backend) {
			e, err := engine.New(t.Context(), tinyConfig(backend, tinyModel(50, 1)))
			require.NoError(t, err)
			defer e.Close()
			require.NoError(t, e.Health())
			rig.strict[driver.API(api)].FailAt(20, driver.ErrLost)
			stream, err := e.Submit(t.Context(), plain(request([]int32{1, 2, 3}, 100)))
			require.NoError(t, err)
			_, err = collect(stream)
			require.ErrorIs(t, err, driver.ErrLost)
			require.ErrorIs(t, e.Health(), driver.ErrLost)
		})
	})
}

func TestDeviceRandomLimitsSplitsAndFaults(t *testing.T) {
	needGPUs(t, gpuPools...)
	skipIfShort(t)
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SampledFrom([]string{"vulkan", "opencl", "vulkan", "opencl", "cpu"})
		devices := append(rapid.SliceOfN(names, 0, 2).Draw(t, "devices"), rapid.SampledFrom([]string{"vulkan", "opencl"}).Draw(t, "last"))
		layers := rapid.Ptr(rapid.IntRange(0, 4), true)
		settings := device.Settings{
			Device: strings.Join(devices, ","), DraftDevice: rapid.SampledFrom([]string{"", "", "cpu", "opencl", "vulkan,opencl"}).Draw(t, "draft"),
			SplitMode: rapid.SampledFrom([]string{"layer", "row", "none"}).Draw(t, "mode"),
			Layers:    layers.Draw(t, "ngl"), DraftLayers: layers.Draw(t, "ngld"), Threads: 1,
			CPUExperts: layers.Draw(t, "ncmoe"), DraftCPUExperts: layers.Draw(t, "ncmoed"),
		}
		if len(devices) > 1 && !slices.Contains(devices, "cpu") && rapid.Bool().Draw(t, "shares") {
			settings.TensorSplit = fmt.Sprintf("%d,%d", rapid.IntRange(0, 9).Draw(t, "first"), rapid.IntRange(1, 9).Draw(t, "second"))
		}
		n, rows := drawNoise(t), rapid.SliceOfN(rapid.IntRange(0, 9), 1, 3).Draw(t, "rows")
		c := withHead(n, 1+n.IntN(3), rows...)
		if rapid.Bool().Draw(t, "model") {
			family := rapid.SampledFrom(families)
			c = withFamilies(n, family.Draw(t, "family"), family.Draw(t, "draftFamily"), 0, rows...)
		}

		least := 12 << 10 // for heads of 16, since a head's cache cannot be cut
		for _, cache := range ref.Caches(c.programs) {
			for _, layer := range cache.Layers {
				least = max(least, 12<<10*layer.HeadDim/16)
				if r := layer.Recurrence; r.ValueHeads > 0 { // nor can a head's snapshots, or its journal
					least = max(least, 4*(cache.SnapshotCount()+1)*r.KeyDim*r.ValueDim, 4*cache.EntryCount()*(kernel.HeadKey+r.KeyDim+r.ValueDim))
				}
			}
		}
		rig := newGPURig(t, fmt.Sprintf("max-alloc=%d,max-binding=%d,max-groups=%d", rapid.IntRange(least, 1<<20).Draw(t, "alloc"),
			rapid.IntRange(least, 1<<20).Draw(t, "binding"), rapid.IntRange(16, 200).Draw(t, "groups")))
		rig.Unchecked = true
		failAt := 0
		if rapid.IntRange(0, 3).Draw(t, "faulty") == 3 {
			failAt = rapid.IntRange(1, 300).Draw(t, "call")
			rig.strict[driver.API(devices[len(devices)-1])].FailAt(failAt, driver.ErrLost)
		}
		err := rig.attempt(settings, c)
		rig.verify(t)
		if failAt == 0 || !errors.Is(err, driver.ErrLost) {
			require.NoError(t, err)
		}
	})
}

// misrounding is a device whose compiler takes liberties. For OpenCL it fuses
// products with sums. Lavapipe cannot, so its exp is one unit in the last place off.
type misrounding struct{ driver.Device }

func (d misrounding) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	if source.Name == "Gate" {
		bits := math.Float32bits(ref.Exp2Series[4])
		source.SPIRV = bytes.ReplaceAll(source.SPIRV, binary.LittleEndian.AppendUint32(nil, bits), binary.LittleEndian.AppendUint32(nil, bits+1))
		source.OpenCL = strings.Replace(source.OpenCL, "FP_CONTRACT OFF", "FP_CONTRACT OFF\n#pragma OPENCL FP_CONTRACT ON", 1)
	}
	return d.Device.NewKernel(source)
}

func TestDeviceThatRoundsDifferentlyIsCaughtOnOpening(t *testing.T) {
	eachAPI(t, func(t *testing.T, api string) {
		rig := newGPURig(t, "").alter(func(d driver.Device) driver.Device { return misrounding{d} })
		defer rig.verify(t)
		_, err := rig.Open(device.Settings{Device: api})
		require.ErrorContains(t, err, "--device "+api+":0 cannot be used: it does not round as the oracle does")
		require.ErrorContains(t, err, "Gate, differs first")
	})
}

func TestDeviceNoDriverFound(t *testing.T) {
	library := filepath.Join(os.TempDir(), "missing", "libGLES_mali.so")
	if rerunWith(t, "LOCKSTEP_VULKAN_LIBRARY="+library, "LOCKSTEP_OPENCL_LIBRARY="+library) {
		return
	}
	names, listing, err := accel.Devices(device.Settings{})
	require.NoError(t, err)
	require.Empty(t, names)
	for _, api := range []string{"vulkan", "opencl"} {
		require.Regexp(t, api+": no driver found(?s:.*)libGLES_mali.so", listing)
		for _, settings := range []device.Settings{{Device: api}, {Device: "cpu", DraftDevice: api}} {
			_, err := accel.Open(settings)
			require.ErrorIs(t, err, driver.ErrNoDriver, "a device asked for by name is never swapped for the CPU")
			require.ErrorContains(t, err, library)
		}
	}
	backend, err := accel.Open(device.Settings{})
	require.NoError(t, err)
	require.NoError(t, withDraft(newNoise(7), 1, 0, 2).compare(backend))
}

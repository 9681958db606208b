package accel

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/conformance/strict"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

func TestAutoMovesOnFromADeviceThatFailsAsItLoads(t *testing.T) {
	for _, failure := range []error{driver.ErrLost, driver.ErrOutOfMemory, errors.New("two\nlines")} {
		for want, devices := range map[string][]driver.Info{
			`^cpu:\w+$`:  {gpu(16 * mebibyte)},
			"^vulkan:1$": {gpu(16 * mebibyte), ofKind(driver.Integrated)},
		} {
			w := ref.Workload{Target: forward(small(2), 128, 32768)}
			r := mustOpen(t, device.Settings{}, devices...)
			r.driver.FailAt(3, failure)
			assert.Regexp(t, want, r.load(t, w).Device())
			assert.Equal(t, 32768, w.Target[0].Cache.Pages*ref.PageSize, "the context is not cut for a device that is not used")
			require.Len(t, r.notices, 1)
			assert.Regexp(t, "^vulkan:0 is not used: \\w+: "+strings.ReplaceAll(failure.Error(), "\n", " ")+"$", r.notices[0])
			assert.Zero(t, r.counts().Live)
		}
	}
}

func TestADeviceThatWasNamedIsNeverSwapped(t *testing.T) {
	for _, settings := range []device.Settings{{Device: "vulkan"}, {DraftDevice: "vulkan:0"}} {
		r := mustOpen(t, settings, gpu(gibibyte), gpu(gibibyte))
		r.driver.FailAt(1, driver.ErrLost)
		_, err := r.Load(t.Context(), ref.Workload{Target: forward(small(2), 128, 128), Draft: forward(small(1), 128, 128)})
		assert.ErrorIs(t, err, driver.ErrLost)
		assert.Empty(t, r.notices)
	}
}

type truncated struct{}

func (truncated) ReadRows([]byte, int) error { return io.ErrUnexpectedEOF }

func TestNoDeviceIsBlamedForTheModelOrTheUser(t *testing.T) {
	r, m := mustOpen(t, device.Settings{}, gpu(gibibyte)), small(1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := r.Load(ctx, ref.Workload{Target: forward(m, 64, 64)})
	assert.ErrorIs(t, err, context.Canceled)

	m.Output.Source = truncated{}
	_, err = r.Load(t.Context(), ref.Workload{Target: forward(m, 64, 64)})
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Empty(t, r.notices)
}

func TestAutoMovesOnFromWrongAnswersOnLoading(t *testing.T) {
	r := mustOpen(t, device.Settings{}, gpu(gibibyte))
	r.chosen().system.Unchecked = false // it has passed on opening
	assert.Regexp(t, `^cpu:\w+$`, r.load(t, ref.Workload{Target: forward(small(1), 64, 64)}).Device())
	require.Len(t, r.notices, 1)
	assert.Regexp(t, `^vulkan:0 is not used: it does not round as the oracle does \(op 1, Norm`, r.notices[0])
}

func TestAutoTakesOneGPUIfThatCostsNothing(t *testing.T) {
	const memory = 16 * mebibyte
	for _, c := range []struct {
		want           string
		settings       device.Settings
		layers, tokens int
	}{
		{"vulkan:1", device.Settings{}, 8, 512},
		{"vulkan:0,vulkan:1", device.Settings{}, 40, 512},  // the weights need both
		{"vulkan:0,vulkan:1", device.Settings{}, 8, 32768}, // both reach further
		{"vulkan:0,vulkan:1", device.Settings{SplitMode: splitLayer}, 8, 512},
		{"vulkan:0,vulkan:1", device.Settings{TensorSplit: "1,1"}, 8, 512},
		{"vulkan:0,vulkan:1", device.Settings{Device: "vulkan:0,vulkan:1"}, 8, 512},
	} {
		r := mustOpen(t, c.settings, gpu(memory), gpu(memory+mebibyte))
		assert.Equal(t, c.want, r.load(t, ref.Workload{Target: forward(small(c.layers), 128, c.tokens)}).Device(), "%+v", c)
		assert.Empty(t, r.notices)
	}

	w := ref.Workload{Target: forward(small(2), 128, 128), Draft: forward(small(1), 128, 128)}
	p := mustOpen(t, device.Settings{}, gpu(gibibyte), gpu(gibibyte)).plan(t, w)
	assert.Empty(t, p.split.Workloads[2].Programs(), "the draft is beside the target")
}

func TestAnIntegratedGPUIsTimedAgainstTheCPUOnce(t *testing.T) {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	timings := 0
	choose := func(info driver.Info, gpuSeconds float64, settings device.Settings) (chosen string) {
		settings.Notice = func(line string) { chosen += line + "\n" }
		system := System{Drivers: []driver.Driver{nullDriver{info}}, Unchecked: true}
		system.time = func(open device.Opener, settings device.Settings) (float64, error) {
			timings++
			b, err := open(settings)
			if closer, isGPU := b.(io.Closer); isGPU {
				return gpuSeconds, closer.Close()
			}
			return 1, err
		}
		b, err := system.Open(settings)
		require.NoError(t, err)
		text, err := b.Plan(ref.Workload{Target: forward(small(1), 64, 64)})
		require.NoError(t, err)
		return chosen + text
	}
	const slow, fast = "^vulkan:0 is not used: the CPU is 2.5 times as fast; --device vulkan:0 takes it anyway\n.*cpu", "^target on vulkan:0"
	info := ofKind(driver.Integrated)
	assert.Regexp(t, slow, choose(info, 2.5, device.Settings{}))
	assert.Regexp(t, slow, choose(info, 0.5, device.Settings{}))
	assert.Regexp(t, fast, choose(info, 2.5, device.Settings{Device: "vulkan"}))
	assert.Regexp(t, fast, choose(info, 2.5, device.Settings{Layers: new(99)}))
	assert.Regexp(t, fast, choose(ofKind(driver.Discrete), 2.5, device.Settings{}))
	assert.Equal(t, 2, timings)

	assert.Regexp(t, fast, choose(info, 0.5, device.Settings{Threads: 1000}))
	info.DriverVersion = "newer"
	assert.Regexp(t, fast, choose(info, 0.5, device.Settings{}))
	assert.Equal(t, 6, timings)
}

// slowCompiler takes a second over each kernel, by a test's own clock.
type slowCompiler struct{ driver.Device }

func (c slowCompiler) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	time.Sleep(time.Second)
	return c.Device.NewKernel(source)
}

func TestCompilingShowsProgressUnlessItIsQuick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines []string
		for _, d := range []driver.Device{strict.Null(gpu(gibibyte)), slowCompiler{strict.Null(gpu(gibibyte))}} {
			w := watch("vulkan:0", d, func(line string) { lines = append(lines, line) })
			for range 5 {
				_, err := w.NewKernel(driver.KernelSource{Name: "Norm"})
				require.NoError(t, err)
			}
		}
		assert.Equal(t, []string{"compiling kernels for vulkan:0: number 1, Norm", "compiling kernels for vulkan:0: number 4, Norm"}, lines)
	})
}

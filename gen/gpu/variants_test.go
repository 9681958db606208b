package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel"
	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

func pinned(d driver.Device, tiling single.Tiling) check.Loader {
	return func(ctx context.Context, w ref.Workload) (ref.Machine, error) {
		m, err := single.New("interpreter", d, driver.Caps{}).Load(ctx, w.Programs(), d.Info().Limits)
		if err == nil {
			m.Pin(tiling)
		}
		return m, err
	}
}

func TestTilings(t *testing.T) {
	for _, tiling := range []single.Tiling{
		{Threads: 24, Lanes: 3, Rows: 8, Tokens: 1, Unroll: 8},
		{Normed: true, Threads: 96, Lanes: 3, Rows: 32, Tokens: 1, Unroll: 8},
		{Threads: 32, Lanes: 2, Rows: 32, Tokens: 4, Unroll: 2},
		{Threads: 32, Lanes: 1, Rows: 32, Tokens: 16, Unroll: 1},
		{Matrix: true, Threads: 64, Lanes: 2, Rows: 16, Tokens: 8, Unroll: 8},
		{Matrix: true, Threads: 64, Lanes: 1, Rows: 64, Tokens: 16, Unroll: 2},
	} {
		for _, f := range quant.All {
			if !tiling.Matrix || !f.IsFloat() {
				trial := single.Trial{Formats: []quant.Format{f}, Cols: 256 + 3*f.BlockSize(), Tiling: tiling}
				require.NoError(t, trial.Case().Compare(t.Context(), pinned(largeGPU(), tiling), 1), "%v", trial)
			}
		}
	}
}

// Each buffer that holds a piece of a matrix needs its grid, whatever it was begun for.
func TestGridsInSmallBuffers(t *testing.T) {
	for _, formats := range [][]quant.Format{{quant.Q4_K, quant.IQ2_S, quant.IQ3_XXS}, {quant.IQ3_S, quant.F32, quant.IQ2_S}} {
		gpu := largeGPU()
		gpu.info.Limits.MaxBinding = 19 << 10
		require.NoError(t, check.Product(formats, 512, []int{1}).Compare(t.Context(), pinned(gpu, single.Tiling{}), 1), "%v", formats)
		gpu.info.Limits.MaxBinding = 17 << 10
		require.ErrorContains(t, check.Product(formats, 512, []int{1}).Compare(t.Context(), pinned(gpu, single.Tiling{}), 1), "needs a buffer of 18.3 KiB")
	}
}

func TestMixesWithTables(t *testing.T) {
	for _, kind := range []driver.Kind{driver.Discrete, driver.Software} {
		gpu := largeGPU()
		gpu.info.Kind = kind
		for _, formats := range [][]quant.Format{{quant.IQ2_XS, quant.IQ4_XS, quant.IQ3_S}, {quant.MXFP4, quant.Q8_0, quant.IQ4_NL}} {
			require.NoError(t, check.Product(formats, 512, []int{3}).Compare(t.Context(), pinned(gpu, single.Tiling{}), 1), "%v", formats)
		}
	}
}

func TestEveryKernelKeepsToVulkansLeastLimits(t *testing.T) {
	for _, k := range described {
		assert.LessOrEqual(t, 4*k.ParamCount(), 128, k.Name)
		assert.LessOrEqual(t, len(k.Buffers), kernel.Buffers, k.Name)
	}
}

// Tiles that are narrower than the seating, as wide, and wider than the least.
func TestTilingsOfExperts(t *testing.T) {
	for _, tiling := range []single.Tiling{
		{Threads: 48, Lanes: 2, Rows: 24, Tokens: 1, Unroll: 8},
		{Threads: 32, Lanes: 2, Rows: 32, Tokens: 4, Unroll: 2},
		{Threads: 32, Lanes: 1, Rows: 64, Tokens: 16, Unroll: 1},
		{Matrix: true, Threads: 64, Lanes: 2, Rows: 16, Tokens: 8, Unroll: 8},
	} {
		tiling.Seated = true
		gpu, seated := largeGPU(), 0
		gpu.skips = func(k *hostKernel) bool {
			if k.special("Seated") == 1 && int(k.special("GroupRows")) == tiling.Rows && int(k.special("Tokens")) == tiling.Tokens {
				seated++
			}
			return false
		}
		trial := single.Trial{Formats: []quant.Format{quant.Q8_0}, Cols: 64, Tiling: tiling}
		require.NoError(t, trial.Case().Compare(t.Context(), pinned(gpu, tiling), 1), "%v", trial)
		assert.GreaterOrEqual(t, seated, 2, "both the plain product and the experts' take %v", tiling)
	}
}

// One format stands for each way of reading weights.
func TestFormatsOfExperts(t *testing.T) {
	tiling := single.Tiling{Threads: 32, Lanes: 1, Rows: 32, Tokens: 1, Unroll: 1}
	for _, formats := range [][]quant.Format{{quant.IQ2_S, quant.Q4_K}, {quant.MXFP4, quant.F16}} {
		require.NoError(t, check.ProductsAndExperts(formats, 1, 256, []int{1, 2}).Compare(t.Context(), pinned(largeGPU(), tiling), 1), "%v", formats)
	}
}

func TestExpertsAreTunedAndHeldToKnownAnswers(t *testing.T) {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	const experts, width = 8, 768 // with fewer spans there are no rivals
	p := &ref.Program{MaxRows: 1, MaxGathered: 1}
	stack := func(name string, rows, cols int) model.Linear {
		return model.Linear{Matrix: synth.Matrix(name, quant.Q8_0, experts*rows, cols, 0, 1)}
	}
	p.Output(p.Experts(ref.Experts{
		X: p.Input(ref.Shape{Width: width}), Logits: p.Input(ref.Shape{Width: experts}), Routing: ref.Routing{Used: 2},
		Gate: stack("gate", 32, width), Up: stack("up", 32, width), Down: stack("down", width, 32),
	}))
	gpu, programs := largeGPU(), []*ref.Program{p}
	m, err := single.New("interpreter", gpu, driver.Caps{}).Load(t.Context(), programs, gpu.info.Limits)
	require.NoError(t, err)
	require.NoError(t, m.Tune(t.Context(), programs, func(single.Trial) error { return nil }))
	assert.Equal(t, "(256 Q8_0 + 256 Q8_0) × 768, 2 of 8 experts", m.Choices()[0].Shape)
	assert.Positive(t, m.Choices()[0].Took)

	gpu.info.Kind = driver.Software // which has only the trials of its tilings
	gpu.skips = func(k *hostKernel) bool { return k.Name == "Mix" }
	backend, _ := open(t, gpu)
	_, err = backend.Load(t.Context(), ref.Workload{Target: programs})
	assert.ErrorContains(t, err, "Experts, differs first")
}

func product(format quant.Format, rows, cols, batch int) []*ref.Program {
	p := &ref.Program{MaxRows: batch, MaxGathered: 1}
	x := p.Norm(p.Input(ref.Shape{Width: cols}), synth.Vector("gain", cols, 0, 1), 1e-5)
	p.Output(p.Join(p.Multiply(x, model.Linear{Matrix: synth.Matrix("weights", format, rows, cols, 0, 1)})...))
	return []*ref.Program{p}
}

func TestEveryRivalGivesKnownAnswers(t *testing.T) {
	for _, matrixUnit := range []bool{false, true} {
		gpu := largeGPU()
		gpu.info.Limits.Matrix = matrixUnit
		tried := map[single.Tiling]bool{}
		for _, count := range single.BatchSizes {
			const cols = 3 * ref.MatrixSpan
			for _, tiling := range single.Rivals(gpu.info, kernel.LargeBlocks, cols, count, true) {
				if trial := (single.Trial{Formats: []quant.Format{quant.Q4_K}, Cols: cols, Tiling: tiling}); !tried[tiling] && tiling.Matrix == matrixUnit {
					tried[tiling] = true
					require.NoError(t, trial.Case().Compare(t.Context(), pinned(gpu, tiling), 1), "%v", trial)
				}
			}
		}
		require.GreaterOrEqual(t, len(tried), 5)
	}
}

// open gives a backend on the interpreter, with its known-answer tests, and the notices that it prints.
func open(t *testing.T, d driver.Driver) (ref.Backend, *[]string) {
	var notices []string
	backend, err := accel.System{Drivers: []driver.Driver{d}}.Open(device.Settings{Device: "vulkan", Notice: func(line string) { notices = append(notices, line) }})
	require.NoError(t, err)
	return backend, &notices
}

func variants(t *testing.T, backend ref.Backend, programs []*ref.Program) string {
	m, err := backend.Load(t.Context(), ref.Workload{Target: programs})
	require.NoError(t, err)
	defer m.Close()
	return m.(interface{ Variants() string }).Variants()
}

func TestAWrongMatrixUnitIsPassedOver(t *testing.T) {
	programs := product(quant.Q8_0, 16, 64, 4)
	backend, notices := open(t, largeGPU())
	assert.Regexp(t, `4 +matrix 16×8`, variants(t, backend, programs))
	assert.Empty(t, *notices)

	faulty := largeGPU()
	faulty.skips = isMatrix
	backend, notices = open(t, faulty)
	assert.Regexp(t, `4 +dot `, variants(t, backend, programs))
	require.Len(t, *notices, 1)
	assert.Contains(t, (*notices)[0], "vulkan:0 takes slower kernels in place of some, such as matrix 16×8")
	assert.NoError(t, check.Product([]quant.Format{quant.Q8_0}, 64, []int{4}).Compare(t.Context(), backend.Load, 1))
}

func TestADeviceWithWrongHalvesConvertsThemByHand(t *testing.T) {
	faulty := largeGPU()
	faulty.skips = func(k *hostKernel) bool { return k.special("NativeHalves") == 1 }
	backend, _ := open(t, faulty)
	assert.NoError(t, check.Halves().Compare(t.Context(), backend.Load, 1))
}

func TestAttentionThatFailsOnlyWhenDeepIsCaughtOnLoading(t *testing.T) {
	c := synth.Tiny("qwen3")
	c.Layers, c.Vocabulary, c.Width, c.FeedForward, c.Heads, c.KVHeads, c.HeadDim = 1, 8, 32, 32, 2, 1, 4
	p := &ref.Program{Cache: ref.NewCache(&c, 1), MaxRows: 1, MaxGathered: 1}
	ref.Forward(p, synth.New(c, synth.Options{}), ref.Taps{})

	faulty, met := largeGPU(), 0
	faulty.skips = func(k *hostKernel) bool {
		wrong := k.special("PartSpans") > 1 && k.special("Members") > 1
		if wrong {
			met++
		}
		return wrong
	}
	backend, _ := open(t, faulty)
	variants(t, backend, []*ref.Program{p})
	require.Positive(t, met)
	met = 0
	variants(t, backend, []*ref.Program{p})
	assert.Zero(t, met, "the device now gets plain kernels")
}

func TestADeltaNetThatFailsInRegistersIsCaughtOnLoading(t *testing.T) {
	c := synth.Tiny("qwen35")
	c.Layers, c.Vocabulary, c.Width, c.FeedForward, c.Heads, c.KVHeads, c.HeadDim = 2, 8, 32, 32, 2, 1, 16
	c = synth.Example(c)
	p := &ref.Program{Cache: ref.NewCache(&c, 1), MaxRows: 1, MaxGathered: 1}
	ref.Forward(p, synth.New(c, synth.Options{}), ref.Taps{})

	faulty := largeGPU()
	faulty.skips = func(k *hostKernel) bool { return k.Name == "Delta" && k.special("Unroll") == k.special("Dims") }
	backend, notices := open(t, faulty)
	variants(t, backend, []*ref.Program{p})
	require.Len(t, *notices, 1)
	assert.Regexp(t, "takes its plainest kernels, since with others .*Delta", (*notices)[0])
}

func TestADeviceThatCannotCompileWideGroupsGetsPlainKernels(t *testing.T) {
	phone := largeGPU()
	phone.rejects = func(k *hostKernel) bool { return k.special("Threads") > kernel.GroupSize }
	_, notices := open(t, phone)
	require.Len(t, *notices, 1)
	assert.Regexp(t, "takes its plainest kernels, since with others .*too many registers", (*notices)[0])
}

func TestADeviceThatCannotMultiplyIsRefused(t *testing.T) {
	faulty := largeGPU()
	faulty.skips = func(k *hostKernel) bool { return int(k.special("Formats")) == kernel.FormatBit(quant.Q8_0) }
	backend, _ := open(t, faulty)
	_, err := backend.Load(t.Context(), ref.Workload{Target: product(quant.Q8_0, 16, 64, 1)})
	assert.ErrorContains(t, err, "vulkan:0 cannot be used: it does not round as the oracle does")
}

// raced tunes a product for one row on a device that does no work, and returns the kernels that it ran.
func raced(t *testing.T, gpu interpreted) (ran map[string]bool, _ single.Tiling, _ error) {
	ran, programs := map[string]bool{}, product(quant.Q8_0, 512, 512, 1)
	gpu.skips = func(k *hostKernel) bool {
		ran[k.Name] = true
		return true
	}
	m, err := single.New("interpreter", gpu, driver.Caps{}).Load(t.Context(), programs, gpu.info.Limits)
	require.NoError(t, err)
	if err := m.Tune(t.Context(), programs, func(single.Trial) error { return nil }); err != nil {
		return ran, single.Tiling{}, err
	}
	return ran, m.Choices()[0].Tiling, nil
}

func isMatrix(k *hostKernel) bool { return k.Name == "MultiplyMatrix" }

func TestTilingsAreTimedOnceAndAgainWhenAnotherCompiles(t *testing.T) {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	interrupted := largeGPU()
	interrupted.rejects = isMatrix
	for _, gpu := range []interpreted{interrupted, largeGPU()} {
		ran, first, err := raced(t, gpu)
		require.NoError(t, err)
		assert.True(t, ran["Multiply"])
		assert.Equal(t, gpu.rejects == nil, ran["MultiplyMatrix"])
		ran, again, err := raced(t, gpu)
		require.NoError(t, err)
		assert.Empty(t, ran)
		assert.Equal(t, first, again)
	}
}

func TestATilingThatLosesTheDeviceIsNotRunAgain(t *testing.T) {
	t.Setenv("LOCKSTEP_CACHE", t.TempDir())
	fragile := largeGPU()
	fragile.loses = isMatrix
	_, _, err := raced(t, fragile)
	require.ErrorIs(t, err, driver.ErrLost)
	_, chosen, err := raced(t, fragile)
	require.NoError(t, err)
	assert.False(t, chosen.Matrix)
}

func TestAttentionThroughWindows(t *testing.T) {
	for _, memory := range []int64{1 << 30, 1 << 10} { // the lesser makes the parts groups, and not spans
		gpu := largeGPU()
		gpu.info.Limits.Memory = memory
		c := check.Windows([2]int{6, 67}, ref.AttentionGroup-6, []int{1, 33})
		require.NoError(t, c.Compare(t.Context(), pinned(gpu, single.Tiling{}), 1), memory)
		c = check.Sinks(ref.AttentionGroup-3, []int{1, 5})
		require.NoError(t, c.Compare(t.Context(), pinned(gpu, single.Tiling{}), 1), memory)
	}
}

func TestElementwise(t *testing.T) {
	require.NoError(t, check.Elementwise().Compare(t.Context(), pinned(largeGPU(), single.Tiling{}), 1))
}

func TestACappedProductThatIsWrongIsRefused(t *testing.T) {
	p := &ref.Program{MaxRows: 1, MaxGathered: 1}
	p.Output(p.MultiplyCapped(p.Input(ref.Shape{Width: 64}), model.Linear{Matrix: synth.Matrix("weights", quant.Q8_0, 16, 64, 0, 1)}, 30))
	backend, _ := open(t, largeGPU())
	assert.Contains(t, variants(t, backend, []*ref.Program{p}), "capped at 30")

	faulty := largeGPU()
	faulty.skips = func(k *hostKernel) bool { return k.special("Cap") != 0 }
	backend, _ = open(t, faulty)
	_, err := backend.Load(t.Context(), ref.Workload{Target: []*ref.Program{p}})
	assert.ErrorContains(t, err, "it does not round as the oracle does")
}

package conformance

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep"
	"github.com/lockstep/lockstep/accel"
	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/opencl"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/ref"
)

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow on a software driver")
	}
}

func TestDeviceSuite(t *testing.T) {
	skipIfShort(t)
	eachAPI(t, func(t *testing.T, api string) {
		rig := newGPURig(t, "").alter(soil)
		rig.Unchecked = true // so that a failure is the suite's, which says more
		rig.use(t, device.Settings{Device: api}, func(backend ref.Backend) { Suite(t, backend) })
	})
}

// claimed is a device that says other things of itself.
type claimed struct {
	driver.Device
	change func(*driver.Info)
}

func (c claimed) Info() driver.Info {
	info := c.Device.Info()
	c.change(&info)
	return info
}

func claiming(change func(*driver.Info)) func(driver.Device) driver.Device {
	return func(d driver.Device) driver.Device { return claimed{d, change} }
}

// productsMatch multiplies one row and a few by each set of formats, on a device that claims to be another.
func productsMatch(t *testing.T, change func(*driver.Info), sets ...[]quant.Format) {
	skipIfShort(t)
	eachAPI(t, func(t *testing.T, api string) {
		rig := newGPURig(t, "").alter(claiming(change))
		rig.Unchecked = true
		rig.use(t, device.Settings{Device: api}, func(backend ref.Backend) {
			for _, formats := range sets {
				rows := []int{1, 3}
				if api == "vulkan" && formats[0].BlockSize() == 1 {
					rows = rows[:1] // lavapipe takes half a minute to compile each of the others
				}
				require.NoError(t, check.Product(formats, 9*ref.MatrixSpan, rows).Compare(t.Context(), backend.Load, 1), "%v", formats)
			}
		})
	})
}

// A real GPU gets kernels with their spans unrolled, and for just the formats of a mix.
// Tables are slow to compile so, and one format stands for each way of reading them.
func TestDeviceUnrolledKernels(t *testing.T) {
	plain := slices.DeleteFunc(slices.Clone(quant.All), func(f quant.Format) bool { return f.Traits().Values != nil })
	sets := append(slices.Collect(slices.Chunk(plain, 1)), []quant.Format{quant.Q4_K, quant.Q6_K}, []quant.Format{quant.Q5_0, quant.Q8_0},
		[]quant.Format{quant.MXFP4}, []quant.Format{quant.IQ2_XS})
	productsMatch(t, asDiscrete, sets...)
}

// The interpreter in gen/gpu runs these variants too, but only a driver can show a missing barrier.
func TestDeviceVariantsOfAGPU(t *testing.T) {
	skipIfShort(t)
	eachAPI(t, func(t *testing.T, api string) {
		rig := newGPURig(t, "").alter(soil).alter(claiming(asDiscrete))
		rig.Unchecked = true // or a difference would bring plainer ones
		rig.use(t, device.Settings{Device: api}, func(backend ref.Backend) { gpuVariantsMatch(t, backend) })
	})
}

func asDiscrete(info *driver.Info) { info.Kind = driver.Discrete }

// gpuVariantsMatch takes a device through the fused kernels, attention over a prompt, recurrent layers,
// the search for the best logits, and experts.
func gpuVariantsMatch(t *testing.T, backend ref.Backend) {
	c, _ := newNoise(1).decode(gpuModel(newNoise(1), 1, 32, 8), 0, nil)
	c.programs = append(c.programs, mixtureCase(5, 2, model.ExpertRows, 1).programs...)
	recurrent := walksCase(model.Recurrence{Taps: 4, KeyHeads: 1, ValueHeads: 2, KeyDim: 16, ValueDim: 16}, 4)
	require.NoError(t, recurrent.compare(backend))
	for _, c := range []*check.Case{check.Miniature(c.programs), check.NormedProducts([]quant.Format{quant.Q4_K}, 35, 512), check.Best()} {
		require.NoError(t, c.Compare(t.Context(), backend.Load, 1), c.Name)
	}
}

// MoltenVK gets modules of its own, which lavapipe can run too.
func TestDeviceSpelledForMetal(t *testing.T) {
	skipIfShort(t)
	needGPUs(t, gpuPools[0])
	rig := newGPURig(t, "").alter(claiming(func(info *driver.Info) { info.Metal = true }))
	rig.Unchecked = true // or a difference would bring the usual modules
	rig.use(t, device.Settings{Device: "vulkan"}, func(backend ref.Backend) {
		require.NoError(t, check.Quick().Compare(t.Context(), backend.Load, 1))
	})
}

// A GPU may lack features that lavapipe has. One format stands for each way of summing a span.
func TestDeviceWithoutOptionalFeatures(t *testing.T) {
	productsMatch(t, func(info *driver.Info) { info.Limits.Dot, info.RoundsToNearest = false, false },
		[]quant.Format{quant.Q4_K}, []quant.Format{quant.Q8_0}, []quant.Format{quant.BF16})
}

func TestDeviceGivesTheCPUsDigestOnARealModel(t *testing.T) {
	skipIfShort(t)
	folder, seed := need.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct"), uint64(7)
	reply := func(t *testing.T, options ...lockstep.Option) *lockstep.Result {
		m, err := lockstep.Open(t.Context(), folder+":Q8_0", append(options, lockstep.WithContext(128))...)
		require.NoError(t, err)
		defer m.Close()
		result, err := m.Complete(t.Context(), lockstep.Request{Prompt: "The capital of France is", Raw: true, MaxTokens: 5, Seed: &seed, Digest: true})
		require.NoError(t, err)
		return result
	}
	want := reply(t)
	require.Len(t, want.Digest, 64)
	eachAPI(t, func(t *testing.T, api string) {
		rig := newGPURig(t, "")
		defer rig.verify(t)
		got := reply(t, lockstep.WithGPU(rig.Open), lockstep.WithDevice(api))
		require.Equal(t, api+":0", got.Stats.Device)
		require.Equal(t, want.Digest, got.Digest)
	})
}

// Lavapipe binds at most 128 MiB, and this matrix has 132.
func TestDeviceTensorAboveTheBindingLimit(t *testing.T) {
	skipIfShort(t)
	eachAPI(t, func(t *testing.T, api string) {
		n, p := newNoise(1), newProgram()
		p.Output(p.Multiply(p.Input(ref.Shape{Width: 2048}), model.Linear{Matrix: n.matrix(quant.F32, 16900, 2048, 0)})[0])
		batch := ref.Batch{Rows: n.rows(1), Inputs: []ref.Values{{Data: n.vector(2048, 0, 0), Width: 2048, Stride: 2048}}}
		newGPURig(t, "max-binding=128MiB").use(t, device.Settings{Device: api}, func(backend ref.Backend) {
			require.NoError(t, testCase{[]*ref.Program{p}, []pass{{program: p, batch: batch}}}.compare(backend))
		})
	})
}

// Lavapipe silently ends a shader's loops after 65,535 iterations in all. These
// are the longest: a row twice as wide as a 70B model's, a context of 131,072
// tokens, more edits of the cache than one list holds, and the most experts.
func TestDeviceLongLoops(t *testing.T) {
	skipIfShort(t)
	eachAPI(t, func(t *testing.T, api string) {
		newGPURig(t, "").use(t, device.Settings{Device: api}, func(backend ref.Backend) {
			require.NoError(t, longContextCase().compare(backend))
			require.NoError(t, mixtureCase(model.MaxExperts, model.MaxUsed, 32, 1, 33).compare(backend))
			require.NoError(t, check.Product([]quant.Format{quant.F16}, 2*28672, []int{33}).Compare(t.Context(), backend.Load, 1))
		})
	})
}

func longContextCase() testCase {
	const width, depth = 2, 1 << 17
	n := newNoise(1)
	p := &ref.Program{Cache: ref.NewCache(&model.Config{Layers: 1, KVHeads: 1, HeadDim: width}, 0), MaxRows: scriptRows, MaxGathered: 1}
	x := p.Input(ref.Shape{Width: width})
	p.Output(p.Attend(ref.Attend{Query: p.Rotate(ref.Rotate{Query: x, Key: x, Value: x, Rope: model.Rope{Base: 100}})}))
	s := newScript(n, p.Cache, 1, depth)
	first := s.prefill(scriptRows)
	s.prefill(depth - scriptRows) // which is not run: the moves fill some of those cells
	last := s.prefill(1)
	for range 1000 {
		last.Moves = append(last.Moves, ref.Move{From: s.sequences[0].slot(ref.FullPool, n.IntN(scriptRows)), To: s.sequences[0].slot(ref.FullPool, n.IntN(depth))})
	}
	c := testCase{programs: []*ref.Program{p}}
	for _, batch := range []ref.Batch{first, last} {
		batch.Inputs = []ref.Values{{Data: n.vector(len(batch.Rows)*width, 0, 1), Width: width, Stride: width}}
		c.passes = append(c.passes, pass{program: p, batch: batch})
	}
	return c
}

// mixtureCase runs square experts with biases on batches of so many rows.
func mixtureCase(experts, used, width int, batchRows ...int) testCase {
	n, p := newNoise(1), &ref.Program{MaxRows: slices.Max(batchRows), MaxGathered: 1}
	stack := func() model.Linear {
		return model.Linear{Matrix: n.matrix(quant.Q8_0, experts*width, width, 0), Bias: n.vector(experts*width, 0, 0)}
	}
	p.Output(p.Experts(ref.Experts{
		X: p.Input(ref.Shape{Width: width}), Logits: p.Input(ref.Shape{Width: experts}),
		Routing: ref.Routing{Used: used, OverAll: true}, Gate: stack(), Up: stack(), Down: stack(),
	}))
	c := testCase{programs: []*ref.Program{p}}
	for _, rows := range batchRows {
		batch := ref.Batch{Rows: make([]ref.Row, rows)}
		for _, cols := range []int{width, experts} {
			batch.Inputs = append(batch.Inputs, ref.Values{Data: n.vector(rows*cols, 0, 1), Width: cols, Stride: cols})
		}
		c.passes = append(c.passes, pass{program: p, batch: batch})
	}
	return c
}

func TestDeviceProfile(t *testing.T) {
	eachAPI(t, func(t *testing.T, api string) {
		newGPURig(t, "").use(t, device.Settings{Device: api}, func(backend ref.Backend) {
			c := withDraft(newNoise(1), 2, 0, 1)
			machine, err := backend.Load(t.Context(), ref.Workload{Target: c.programs})
			require.NoError(t, err)
			defer machine.Close()
			table, err := machine.(interface {
				Profile(*ref.Program, *ref.Batch) (string, error)
			}).Profile(c.passes[1].program, &c.passes[1].batch)
			require.NoError(t, err)
			require.Regexp(t, api+`:0 +Multiply Q8_0 +\d+ +[\d.]+ +[\d.]+\n`, table)
			require.Regexp(t, api+`:0 +Attend +2 `, table)
		})
	})
}

// Oclgrind is an OpenCL library that interprets kernels and logs their faults.
func TestDeviceUnderOclgrind(t *testing.T) {
	const library = "/usr/lib/oclgrind/liboclgrind-rt.so"
	t.Parallel()
	skipIfShort(t)
	if runtime.GOOS != "linux" {
		t.Skip("the test knows where Oclgrind lies on Linux only")
	}
	if _, err := os.Stat(library); err != nil {
		need.Missing(t, "Oclgrind is not installed")
	}
	log := filepath.Join(t.TempDir(), "log")
	if rerunWith(t, "LOCKSTEP_OPENCL_LIBRARY="+library, "LOCKSTEP_CACHE="+t.TempDir(), "OCLGRIND_LOG="+log, "OCLGRIND_DATA_RACES=1", "OCLGRIND_CHECK_API=1") {
		findings, err := os.ReadFile(log)
		require.NoError(t, err)
		require.Empty(t, string(findings[:min(len(findings), 4000)]))
		return
	}

	system := accel.System{Drivers: []driver.Driver{opencl.Driver{}}, Unchecked: true}
	_, listing, err := system.Devices(device.Settings{})
	require.NoError(t, err)
	require.Contains(t, strings.ToLower(listing), "oclgrind")
	backend, err := system.Open(device.Settings{Device: "opencl"})
	require.NoError(t, err)
	for _, formats := range [][]quant.Format{{quant.F16, quant.F32}, {quant.Q5_1, quant.Q8_0}, {quant.Q2_K, quant.Q6_K}, {quant.MXFP4}, {quant.IQ2_S}} {
		cols := max(formats[0].BlockSize(), 5) + ref.MatrixSpan
		require.NoError(t, check.Product(formats, cols, []int{1, 3}).Compare(t.Context(), backend.Load, 1))
	}
	require.NoError(t, check.Product([]quant.Format{quant.Q4_0}, 32, []int{33}).Compare(t.Context(), backend.Load, 1))
	require.NoError(t, oclgrindCase().compare(backend))

	system.Drivers[0] = altered{opencl.Driver{}, claiming(asDiscrete)}
	backend, err = system.Open(device.Settings{Device: "opencl"})
	require.NoError(t, err)
	gpuVariantsMatch(t, backend)
}

// oclgrindCase has every op but Multiply, and attention over two groups.
func oclgrindCase() testCase {
	const width, depth = 6, ref.AttentionGroup + 3
	n := newNoise(1)
	p, store := &ref.Program{Cache: ref.NewCache(&model.Config{Layers: 1, KVHeads: 1, HeadDim: width}, 0), MaxRows: 3, MaxGathered: 3}, &ref.Store{Slots: 2, Width: width}
	x := p.Slice(p.Input(ref.Shape{Width: width + 1}), 1, width)
	x = p.NormAdd(x, n.vector(width/2, 1, 0), 1e-5, x)
	queries := p.Rotate(ref.Rotate{Query: p.Join(x, p.Recall(store)), Key: x, Value: p.Gate(ref.SiLU, x, x, x), Rope: model.Rope{Base: 100}, KeyNorm: n.vector(width, 1, 0)})
	p.Keep(x, store)
	p.Output(p.Gather(p.Attend(ref.Attend{Query: queries})))

	c, s := testCase{programs: []*ref.Program{p}}, newScript(n, p.Cache, 1, depth)
	s.prefill(depth) // which is not run, so those cells hold zeros
	for range scriptPasses {
		batch, _ := s.next(p.MaxRows)
		n.fillInputs(p, &batch)
		c.passes = append(c.passes, pass{program: p, batch: batch})
	}
	c.passes[1].batch.Moves = append(c.passes[1].batch.Moves, ref.Move{From: 1, To: 0})
	return c
}

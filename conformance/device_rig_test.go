package conformance

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel"
	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/opencl"
	"github.com/lockstep/lockstep/accel/vulkan"
	"github.com/lockstep/lockstep/conformance/strict"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/ref"
)

// gpuPool is a driver that keeps its devices open and their kernels compiled from
// one test to the next, since compiling takes most of the time.
type gpuPool struct {
	driver.Driver
	sync.Mutex
	idle     []*pooledGPU
	messages []string // of the validation layer
}

var gpuPools = []*gpuPool{{Driver: vulkan.Driver{}}, {Driver: opencl.Driver{}}}

type pooledGPU struct {
	driver.Device
	pool    *gpuPool
	kernels map[string]driver.Kernel
}

type pooledKernel struct{ driver.Kernel }

func (pooledKernel) Free() {}

func (p *gpuPool) Open(index int, options driver.Options) (driver.Device, error) {
	if last := len(p.idle) - 1; last >= 0 {
		d := p.idle[last]
		p.idle = p.idle[:last]
		return d, nil
	}
	options.Validate = func(message string) {
		p.Lock()
		defer p.Unlock()
		p.messages = append(p.messages, message)
	}
	d, err := p.Driver.Open(index, options)
	return &pooledGPU{d, p, map[string]driver.Kernel{}}, err
}

func (d *pooledGPU) Close() error {
	d.pool.idle = append(d.pool.idle, d)
	// The device with the most kernels is the next to be opened.
	slices.SortStableFunc(d.pool.idle, func(a, b *pooledGPU) int { return len(a.kernels) - len(b.kernels) })
	return nil
}

func (d *pooledGPU) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	key := fmt.Sprint(source.Constants) + source.OpenCL + string(source.SPIRV)
	if d.kernels[key] == nil {
		kernel, err := d.Device.NewKernel(source)
		if err != nil {
			return nil, err
		}
		d.kernels[key] = kernel
	}
	return pooledKernel{d.kernels[key]}, nil
}

func (d *pooledGPU) Record(commands []driver.Command, timed bool) (driver.List, error) {
	commands = slices.Clone(commands)
	for i, command := range commands {
		if dispatch, ok := command.(driver.Dispatch); ok {
			dispatch.Kernel = dispatch.Kernel.(pooledKernel).Kernel
			commands[i] = dispatch
		}
	}
	return d.Device.Record(commands, timed)
}

// altered is a driver whose devices pass through a function.
type altered struct {
	driver.Driver
	alter func(driver.Device) driver.Device
}

func (a altered) Open(index int, options driver.Options) (driver.Device, error) {
	d, err := a.Driver.Open(index, options)
	if err != nil {
		return nil, err
	}
	return a.alter(d), nil
}

// soiled is a device whose new buffers hold NaNs. A GPU's may hold anything, and a software driver's mostly hold zeros.
type soiled struct{ driver.Device }

func soil(d driver.Device) driver.Device { return soiled{d} }

func (d soiled) NewBuffer(size int64, memory driver.Memory) (driver.Buffer, error) {
	b, err := d.Device.NewBuffer(size, memory)
	if err != nil {
		return nil, err
	}
	return b, d.Write(b, 0, bytes.Repeat([]byte{0xfe, 0xff}, int(size/2)))
}

// gpuRig is both APIs, with strict devices that report the given limits.
type gpuRig struct {
	accel.System
	strict map[driver.API]*strict.Driver
}

func newGPURig(t require.TestingT, limits string) *gpuRig {
	caps, err := driver.ParseCaps(limits)
	require.NoError(t, err)
	r := &gpuRig{strict: map[driver.API]*strict.Driver{}}
	for _, pool := range gpuPools {
		r.strict[pool.API()] = strict.NewDriver(pool, caps)
		r.Drivers = append(r.Drivers, r.strict[pool.API()])
	}
	return r
}

func (r *gpuRig) alter(alter func(driver.Device) driver.Device) *gpuRig {
	for i, d := range r.Drivers {
		r.Drivers[i] = altered{d, alter}
	}
	return r
}

// use opens a backend for a test, and afterwards looks for breaches and leaks.
func (r *gpuRig) use(t require.TestingT, settings device.Settings, test func(ref.Backend)) {
	defer r.verify(t)
	backend, err := r.Open(settings)
	require.NoError(t, err)
	defer func() { assert.NoError(t, backend.(io.Closer).Close()) }()
	test(backend)
}

func (r *gpuRig) verify(t require.TestingT) {
	for _, pool := range gpuPools {
		assert.NoError(t, r.strict[pool.API()].Err())
		for _, d := range r.strict[pool.API()].Opened() {
			assert.Zero(t, d.Counts().Live)
		}
		pool.Lock()
		assert.Empty(t, pool.messages)
		pool.messages = nil
		pool.Unlock()
	}
}

// counts are those of the first device of an API that was opened.
func (r *gpuRig) counts(api string) strict.Counts {
	return r.strict[driver.API(api)].Opened()[0].Counts()
}

func needGPUs(t *testing.T, pools ...*gpuPool) {
	// PoCL would compile each kernel a second time, for its one size of work-group.
	require.NoError(t, os.Setenv("POCL_WORK_GROUP_SPECIALIZATION", "0"))
	for _, pool := range pools {
		if _, err := pool.Devices(); err != nil {
			need.Missing(t, err.Error())
		}
	}
}

// eachAPI runs a test on both APIs at once, as a compiler keeps only one core busy.
func eachAPI(t *testing.T, test func(t *testing.T, api string)) {
	for _, pool := range gpuPools {
		t.Run(string(pool.API()), func(t *testing.T) {
			needGPUs(t, pool)
			t.Parallel()
			test(t, string(pool.API()))
		})
	}
}

// rerunWith runs the test in a new process, since one loads its drivers only
// once, and returns true. In that process, it returns false.
func rerunWith(t *testing.T, environment ...string) bool {
	const variable = "LOCKSTEP_TEST_ALONE"
	if os.Getenv(variable) == t.Name() {
		return false
	}
	command := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	command.Env = slices.Concat(os.Environ(), environment, []string{variable + "=" + t.Name()})
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return true
}

// lastIsDraft loads the last of a case's programs as the draft.
type lastIsDraft struct{ ref.Backend }

func (b lastIsDraft) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	last := len(w.Target) - 1
	return b.Backend.Load(ctx, ref.Workload{Target: w.Target[:last], Draft: w.Target[last:]})
}

func gpuModel(n noise, layers, width, vocabulary int) *model.Model {
	sizes := gpuSizes(layers, width, vocabulary)
	sizes.Architecture = []string{"llama", "qwen2", "qwen3"}[n.IntN(3)]
	return n.model(sizes, eightBits)
}

func gpuSizes(layers, width, vocabulary int) model.Config {
	return model.Config{Vocabulary: vocabulary, Width: width, FeedForward: 2 * width, Layers: layers, Heads: 4, KVHeads: 2, HeadDim: 16}
}

func eightBits(int) quant.Format { return quant.Q8_0 }

// withFamilies decodes with a model of one family, and a smaller one of another.
func withFamilies(n noise, targets, drafts string, depth int, rows ...int) testCase {
	target, _ := n.decode(n.familyModel(targets, gpuSizes(3, 64, 300), eightBits), depth, rows)
	draft, _ := n.decode(n.familyModel(drafts, gpuSizes(1, 32, 300), eightBits), depth, rows)
	return interleaved(target, draft)
}

// interleaved takes passes from a target and a draft in turn.
func interleaved(target, draft testCase) testCase {
	c := testCase{programs: slices.Concat(target.programs, draft.programs)}
	for i := range target.passes {
		c.passes = append(c.passes, draft.passes[i], target.passes[i])
	}
	return c
}

// withDraft decodes with a model and a smaller one, in passes of so many rows.
func withDraft(n noise, layers, depth int, rows ...int) testCase {
	target, _ := n.decode(gpuModel(n, layers, 64, 300), depth, rows)
	draft, _ := n.decode(gpuModel(n, 1, 32, 300), depth, rows)
	return interleaved(target, draft)
}

// withHead decodes with a model and a program like an EAGLE head's: it recalls
// the states that the target keeps, and shares its embedding and output matrices.
func withHead(n noise, layers int, rows ...int) testCase {
	m, own := gpuModel(n, layers, 64, 1500), gpuModel(n, 1, 64, 1)
	target, _ := n.decode(m, 0, rows)
	head, _ := n.decode(own, 0, rows)
	store := &ref.Store{Slots: 2 * scriptRows, Width: m.Width}
	for _, p := range []*ref.Program{target.programs[0], head.programs[0]} {
		*p = ref.Program{Cache: p.Cache, MaxRows: p.MaxRows, MaxGathered: p.MaxGathered}
	}
	ref.Forward(target.programs[0], m, ref.Taps{Layers: []int{0, layers}, Use: func(p *ref.Program, states []ref.Tensor) {
		p.Keep(p.Gate(ref.SiLU, states[0], states[1], ref.None), store)
	}})
	p, block := head.programs[0], &own.Blocks[0]
	x := p.Multiply(p.Join(p.Embed(m.Embedding), p.Recall(store)), model.Linear{Matrix: n.matrix(quant.Q8_0, m.Width, 2*m.Width, 0)})[0]
	x = ref.FeedForward(p, &own.Config, block, p.MultiplyAdd(ref.SelfAttention(p, &own.Config, block, 0, x), block.Out, x))
	p.Keep(x, store)
	p.Output(p.Multiply(p.Gather(x), model.Linear{Matrix: m.Output})[0])

	c := interleaved(target, head)
	for _, pass := range c.passes {
		for i := range pass.batch.Rows {
			pass.batch.Rows[i].Keep, pass.batch.Rows[i].Recall = n.Int32N(int32(store.Slots)+4)-4, n.Int32N(int32(store.Slots))
		}
	}
	return c
}

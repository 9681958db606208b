package accel

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// mixture has 48 layers, each with about 360 MiB of experts and 11 MiB besides.
func mixture(t *testing.T) ref.Workload {
	return headersOnly(t, ref.Workload{Target: forward(shape(t, "qwen3-30b-a3b"), 4096, 4096)})
}

// boundless is a CPU with memory for anything.
func (r *rig) boundless() *rig {
	r.chosen().cpu = ref.Scalar{}
	return r
}

func TestThePlanMovesAsFewExpertsAsNeedBe(t *testing.T) {
	w, card := mixture(t), gpu(8*gibibyte)
	text, err := mustOpen(t, device.Settings{}, card).boundless().Plan(w)
	require.NoError(t, err)
	assert.Regexp(t, `^target on cpu: the experts of layers 0-30, .*\ntarget on vulkan:0: layers 0-47 of 48, less the experts of layers 0-30, the output matrix`, text)
	assert.Contains(t, text, "the experts of 31 of the target's 48 layers run on the CPU")

	for _, cpuExperts := range []*int{nil, new(30)} {
		_, err = mustOpen(t, device.Settings{Layers: new(99), CPUExperts: cpuExperts}, card).Plan(w)
		assert.ErrorContains(t, err, "; --n-cpu-moe 31 fits")
	}
	assert.Empty(t, mustOpen(t, device.Settings{Layers: new(99), CPUExperts: new(31)}, card).boundless().plan(t, w).notes)
	allOnDevices(t, mustOpen(t, device.Settings{}, gpu(24*gibibyte)).plan(t, w))
}

func TestWholeLayersFollowTheExperts(t *testing.T) {
	w, card := mixture(t), gpu(gibibyte)
	p := mustOpen(t, device.Settings{}, card).boundless().plan(t, w)
	assert.Regexp(t, `^\d+ of the target's 49 layers, counting its output matrix as one, and the experts of \d+ more run on the CPU`, p.notes[0])
	_, err := mustOpen(t, device.Settings{Layers: new(99)}, card).Plan(w)
	assert.Regexp(t, `; -ngl \d+ --cpu-moe fits`, err)

	p = mustOpen(t, device.Settings{CPUExperts: new(0)}, gpu(8*gibibyte)).boundless().plan(t, w)
	assert.Len(t, p.split.Workloads[onCPU].Target, 1, "--n-cpu-moe 0 leaves only whole layers to move")
}

func TestSmallLayersMoveWholeSinceCrossingsCostMore(t *testing.T) {
	c := synth.Tiny("llama")
	c.Layers = 8
	c.ExampleMixture()
	w := ref.Workload{Target: forward(synth.New(c, synth.Options{}), 128, 128)}
	tight := gpu(needs(t, w) - ref.FootprintOf(w.Target).Weights/4)
	assert.Empty(t, mustOpen(t, device.Settings{Layers: new(99), CPUExperts: new(8)}, tight).plan(t, w).notes, "moving experts would do")
	assert.Len(t, mustOpen(t, device.Settings{}, tight).plan(t, w).split.Workloads[onCPU].Target, 1)
}

func TestSharesDealWhatTheExpertsLeave(t *testing.T) {
	settings := device.Settings{TensorSplit: "1,1", CPUExperts: new(30)}
	p := mustOpen(t, settings, gpu(8*gibibyte), gpu(8*gibibyte)).boundless().plan(t, mixture(t))
	assert.InEpsilon(t, p.used[1].Weights, p.used[2].Weights, 0.15)
}

func TestAFlagForExpertsThatMovesNoneSaysSo(t *testing.T) {
	all := new(device.AllLayers)
	w := ref.Workload{Target: forward(synth.New(synth.Tiny("granitemoe"), synth.Options{}), 128, 128), Draft: forward(small(1), 128, 128)}
	for want, settings := range map[string]device.Settings{
		"--cpu-moe-draft has no effect: the draft has no experts":              {DraftCPUExperts: all},
		"--cpu-moe has no effect: the target has no GPU":                       {CPUExperts: all, Device: "cpu", DraftDevice: "vulkan"},
		"--n-cpu-moe has no effect: none of those layers has experts on a GPU": {CPUExperts: new(1), Layers: new(2)},
	} {
		r := mustOpen(t, settings, gpu(gibibyte))
		r.load(t, w)
		assert.Equal(t, []string{want}, r.notices)
	}
}

func TestAnIntegratedGPUSharesTheHostsMemory(t *testing.T) {
	for size, fits := range map[int64]bool{8 * gibibyte: false, 64 * gibibyte: true} { // the second is set aside
		integrated := gpu(size)
		integrated.Kind = driver.Integrated
		r := mustOpen(t, device.Settings{Device: "vulkan"}, integrated)
		r.chosen().system.memory = func() int64 { return 16 * gibibyte }
		if _, err := r.Plan(mixture(t)); fits {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, "do not fit in this machine's 16.00 GiB of memory, which vulkan:0 uses too")
		}
	}
}

func TestASoftwareDriverIsHeldToTheHostsMemory(t *testing.T) {
	software := gpu(64 * gibibyte)
	software.Kind = driver.Software
	r := mustOpen(t, device.Settings{Device: "vulkan"}, software)
	r.chosen().system.memory = func() int64 { return 8 * gibibyte }
	_, err := r.Load(t.Context(), mixture(t))
	assert.Regexp(t, `weights of 17\.\d+ GiB do not fit in this machine's 8.00 GiB of memory`, err)
}

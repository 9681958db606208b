package accel

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// unread makes reading any of the matrices fail the test.
type unread struct{ t *testing.T }

func (u unread) ReadRows([]byte, int) error {
	u.t.Error("the plan read a matrix")
	return nil
}

func headersOnly(t *testing.T, w ref.Workload) ref.Workload {
	for _, matrix := range ref.Matrices(w.Programs()) {
		matrix.Source = unread{t}
	}
	return w
}

// allOnDevices checks that the devices hold every weight, within their memory.
func allOnDevices(t *testing.T, p *plan) {
	assert.Empty(t, p.split.Workloads[onCPU].Programs())
	assert.Empty(t, p.notes)
	var weights, cache int64
	for at, used := range p.used[1:] {
		assert.Less(t, total(used), p.places[1+at].limits.Memory)
		weights, cache = weights+used.Weights, cache+used.Cache
	}
	want := ref.FootprintOf(p.w.Programs())
	assert.Equal(t, want.Cache, cache)
	assert.GreaterOrEqual(t, weights, want.Weights)
	assert.Less(t, weights, want.Weights+want.Weights/25, "padding")
}

func TestPlanOf70BWithADraftOnThreeDevices(t *testing.T) {
	for _, mode := range []string{splitRow, splitLayer} {
		t.Run(mode, func(t *testing.T) {
			w := headersOnly(t, ref.Workload{
				Target: forward(shape(t, "llama-3.1-70b:Q4_K_M"), 8000, 8000),
				Draft:  forward(shape(t, "llama-3.2-1b:Q8_0"), 8000, 8000),
			})
			settings := device.Settings{SplitMode: mode, Layers: new(99), DraftLayers: new(30)}
			p := mustOpen(t, settings, gpu(24*gibibyte), gpu(24*gibibyte), gpu(24*gibibyte)).plan(t, w)
			allOnDevices(t, p)
			for _, used := range p.used[1:] {
				assert.InDelta(t, 15.5, float64(total(used))/gibibyte, 1.5)
			}

			_, err := mustOpen(t, settings, gpu(24*gibibyte)).Plan(w)
			assert.Regexp(t, `the target does not fit: vulkan:0 would need 42\.\d+ GiB \(weights 39\.\d+ GiB, cache 2\.44 GiB, .*\) and has 23\.50 GiB; -ngl 4\d fits`, err)
		})
	}
}

// hollowEagle writes an EAGLE head for a target, whose weights are a hole in the file.
func hollowEagle(t *testing.T, c *model.Config) string {
	keys := c.KVHeads * c.HeadDim
	header, size := map[string]any{}, 0
	for name, shape := range map[string][]int{
		"fc":                        {c.Width, 2 * c.Width},
		"layers.0.self_attn.q_proj": {c.Width, c.Width}, "layers.0.self_attn.o_proj": {c.Width, c.Width},
		"layers.0.self_attn.k_proj": {keys, c.Width}, "layers.0.self_attn.v_proj": {keys, c.Width},
		"layers.0.mlp.gate_proj": {c.FeedForward, c.Width}, "layers.0.mlp.up_proj": {c.FeedForward, c.Width},
		"layers.0.mlp.down_proj": {c.Width, c.FeedForward}, "layers.0.post_attention_layernorm": {c.Width},
	} {
		bytes := 2
		for _, length := range shape {
			bytes *= length
		}
		header[name+".weight"] = map[string]any{"dtype": "F16", "shape": shape, "data_offsets": []int{size, size + bytes}}
		size += bytes
	}
	text, err := json.Marshal(header)
	require.NoError(t, err)
	folder := t.TempDir()
	weights := filepath.Join(folder, "model.safetensors")
	require.NoError(t, os.WriteFile(weights, append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), 0o600))
	require.NoError(t, os.Truncate(weights, int64(8+len(text)+size)))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "config.json"), fmt.Appendf(nil, `{"hidden_size": %d, "intermediate_size": %d,
		"num_attention_heads": %d, "num_key_value_heads": %d, "num_hidden_layers": 1, "vocab_size": %d, "max_position_embeddings": %d,
		"rms_norm_eps": 1e-5}`, c.Width, c.FeedForward, c.Heads, c.KVHeads, c.Vocabulary, c.Context), 0o600))
	return folder
}

// overheard is a backend that only keeps the workload that it is asked to plan.
type overheard struct {
	ref.Scalar
	workload ref.Workload
}

func (o *overheard) Plan(w ref.Workload) (string, error) {
	o.workload = w
	return "", nil
}

func TestPlanOf3BWithAnEagleHeadOnAPhone(t *testing.T) {
	target := shape(t, "llama-3.2-3b:Q4_K_M")
	checkpoint, err := model.OpenCheckpoint(hollowEagle(t, &target.Config))
	require.NoError(t, err)
	defer checkpoint.Close()
	eagle, err := head.Load(checkpoint, head.Detect(checkpoint), "", target)
	require.NoError(t, err)
	words, err := tokenizer.New(tokenizer.Tiny(300))
	require.NoError(t, err)
	var asked overheard
	_, err = engine.Plan(engine.Config{Backend: &asked, Target: target, Tokenizer: words, Draft: draft.NewHead(eagle, words, nil)})
	require.NoError(t, err)
	w := headersOnly(t, asked.workload)

	phone := gpu(16 * gibibyte)
	phone.API, phone.Kind = driver.OpenCL, driver.Integrated
	p := mustOpen(t, device.Settings{Device: "opencl", Limits: "memory=7.4GiB,max-alloc=1GiB"}, phone).plan(t, w)
	allOnDevices(t, p)
	assert.Greater(t, p.used[1].Cache, int64(2*gibibyte), "the caches exceed one allocation")
	assert.InDelta(t, 23000, w.Target[0].Cache.Pages*ref.PageSize, 2000, "the context is cut to half of what is left")
	assert.InDelta(t, w.Target[0].Cache.Pages, ref.Caches(w.Draft)[0].Pages, 32)
}

// needs is the memory of a device that a workload just fits.
func needs(t *testing.T, w ref.Workload) int64 {
	return int64(sort.Search(gibibyte, func(memory int) bool {
		_, err := mustOpen(t, device.Settings{Layers: new(99)}, gpu(int64(memory))).Plan(w)
		return err == nil
	}))
}

func TestDraftDoesNotCrowdOutTheTarget(t *testing.T) {
	w := ref.Workload{Target: forward(small(6), 128, 128), Draft: forward(small(2), 128, 128)}
	first := gpu(needs(t, ref.Workload{Target: w.Target}))
	p := mustOpen(t, device.Settings{SplitMode: splitNone}, first, gpu(gibibyte)).plan(t, w)
	allOnDevices(t, p)
	assert.Empty(t, p.split.Workloads[1].Draft)
	assert.Empty(t, p.split.Workloads[2].Target)

	r := mustOpen(t, device.Settings{}, first, gpu(64<<10))
	assert.Equal(t, "vulkan:0", r.load(t, w).Device())
	require.Len(t, r.notices, 1)
	assert.Contains(t, r.notices[0], "3 of the draft's 3 layers")

	_, err := mustOpen(t, device.Settings{DraftDevice: "vulkan"}, first).Plan(w)
	assert.Regexp(t, "the draft does not fit: vulkan:0 would need .* --device-draft cpu runs it", err)
}

func TestPlanIsWhatIsAllocated(t *testing.T) {
	for _, limits := range []string{"", "max-alloc=100KiB"} {
		w := ref.Workload{Target: forward(small(3), 128, 1<<20), Draft: forward(small(1), 128, 256)}
		r := mustOpen(t, device.Settings{Limits: limits}, gpu(32*mebibyte))
		planned := total(r.plan(t, w).used[1])
		pages := w.Target[0].Cache.Pages
		m := r.load(t, w)
		assert.Equal(t, pages, w.Target[0].Cache.Pages, "planning again changes nothing")
		_, err := m.Run(w.Target[0], chain(pages*ref.PageSize-1, 1))
		require.NoError(t, err)
		assert.LessOrEqual(t, r.counts().PeakMemory, planned)
		assert.InEpsilon(t, planned, r.counts().PeakMemory, 0.01)

		w.Target[0].Cache.Pages, w.Target[0].Cache.MinPages = pages+1, pages+1
		r = mustOpen(t, device.Settings{Limits: limits, Layers: new(99), DraftLayers: new(99)}, gpu(32*mebibyte))
		w.Draft[0].Cache.MinPages = w.Draft[0].Cache.Pages
		_, err = r.Plan(w)
		assert.ErrorContains(t, err, "lower -c", "one more page does not fit")
	}
}

func TestLayersThatDoNotFitRunOnTheCPUAndThePlanSaysSo(t *testing.T) {
	w := ref.Workload{Target: forward(small(8), 128, 128)}
	tight := gpu(needs(t, w) - mebibyte)
	r := mustOpen(t, device.Settings{Device: "vulkan"}, tight)
	text, err := r.Plan(w)
	require.NoError(t, err)
	assert.Regexp(t, `target on cpu: layers 0-2 of 8, .*\ntarget on vulkan:0: layers 3-7 of 8, the output matrix, `, text)
	assert.Contains(t, text, "the CPU looks up each token's embedding")
	assert.Regexp(t, `^cpu:\w+,vulkan:0$`, r.load(t, w).Device())
	assert.Contains(t, r.notices[0], "3 of the target's 9 layers")

	_, err = mustOpen(t, device.Settings{Layers: new(99)}, tight).Plan(w)
	assert.ErrorContains(t, err, "-ngl 6 fits")
	mustOpen(t, device.Settings{Layers: new(6)}, tight).plan(t, w)
}

func TestOnlyAutoFallsBackToTheCPU(t *testing.T) {
	w := ref.Workload{Target: forward(small(2), 128, 4096)}
	_, err := mustOpen(t, device.Settings{Device: "vulkan"}, gpu(64<<10)).Plan(w)
	assert.Regexp(t, "would need .* and has 60.0 KiB; --device cpu runs it on the CPU", err)
	assert.Equal(t, 64, w.Target[0].Cache.Pages, "a refusal leaves the workload alone")

	r := mustOpen(t, device.Settings{}, gpu(64<<10))
	assert.Regexp(t, `^cpu:\w+$`, r.load(t, w).Device())
	assert.Contains(t, r.notices[0], "3 of the target's 3 layers")
}

func TestTheDraftAloneOnADevice(t *testing.T) {
	w := ref.Workload{Target: forward(small(2), 128, 128), Draft: forward(small(1), 128, 128)}
	text, err := mustOpen(t, device.Settings{Device: "cpu", DraftDevice: "vulkan"}, gpu(gibibyte)).Plan(w)
	require.NoError(t, err)
	assert.Regexp(t, `^target on cpu: layers 0-1 of 2, the output matrix, .*\ndraft on vulkan:0: layer 0 of 1, the output matrix, `, text)
}

func TestSharesDealTheLayers(t *testing.T) {
	for shares, want := range map[string][]int{"": {2, 6}, "3,1": {6, 2}, "1": {8, 0}, "0/1": {0, 8}} {
		w := ref.Workload{Target: forward(small(8), 128, 128)}
		p := mustOpen(t, device.Settings{SplitMode: splitLayer, TensorSplit: shares}, gpu(gibibyte), gpu(3*gibibyte)).plan(t, w)
		places := p.placements[w.Target[0]].Places[:8]
		assert.Equal(t, slices.Concat(slices.Repeat([]int{1}, want[0]), slices.Repeat([]int{2}, want[1])), places, shares)
	}
}

func TestADeviceNamedTwiceSharesItsMemory(t *testing.T) {
	for limits, want := range map[string]string{"": "512.0 MiB", "memory=100MiB": "100.0 MiB"} {
		r := mustOpen(t, device.Settings{Device: "vulkan:0,vulkan:0", DraftDevice: "vulkan", Limits: limits}, gpu(gibibyte))
		text, err := r.Plan(ref.Workload{Target: forward(small(2), 128, 128), Draft: forward(small(1), 128, 128)})
		require.NoError(t, err)
		assert.Regexp(t, fmt.Sprintf(`vulkan:0 #2 \(null\): .* of %s`, want), text)
		assert.Len(t, r.driver.Opened(), 2)
	}
}

func TestAGPUUnderTwoDriversSharesItsMemory(t *testing.T) {
	known := gpu(gibibyte)
	known.Hardware = "one GPU"
	p := mustOpen(t, device.Settings{Device: "vulkan:0,vulkan:1,vulkan:2"}, known, gpu(gibibyte), known).
		plan(t, ref.Workload{Target: forward(small(2), 128, 128)})
	for i, want := range []int64{gibibyte / 2, gibibyte, gibibyte / 2} {
		assert.Equal(t, want, p.places[1+i].limits.Memory)
	}
}

package conformance

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel"
	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/conformance/strict"
	"github.com/lockstep/lockstep/internal/device"
	"github.com/lockstep/lockstep/internal/draft"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/head"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/synth"
	"github.com/lockstep/lockstep/ref"
)

// requireOraclesGuesses holds a reply, and every logit of the head, to the oracle's bits.
// The prompt is read in one pass, so a head fills its cache too.
func requireOraclesGuesses(t *testing.T, backend ref.Backend, name, suffix string, depth int) {
	req := request(somePrompt(12, headVocabulary), 8)
	oracle, tested := newHeadRig(t, ref.Scalar{}, name, suffix), newHeadRig(t, backend, name, suffix)
	oracle.Batch, tested.Batch = 16, 16
	require.NoError(t, tested.withScript(t, req, depth).differs(oracle.withScript(t, req, depth)))
	require.NotEmpty(t, oracle.guesses)
	require.Equal(t, oracle.guesses, tested.guesses)
}

// requireOraclesPause does the same for a head that has to set states aside.
func requireOraclesPause(t *testing.T, backend ref.Backend) {
	var guesses [][]headGuess
	for _, backend := range []ref.Backend{ref.Scalar{}, backend} {
		r := newHeadRig(t, backend, "eagle3-speculators", "")
		r.Draft, r.Speculation, r.Batch = &pausing{Network: r.Draft}, fixedDraft(1, 1), 16
		_, err := replyOnce(r.Config, request(somePrompt(15, headVocabulary), 20))
		require.NoError(t, err)
		guesses = append(guesses, r.take())
	}
	require.NotEmpty(t, guesses[0])
	require.Equal(t, guesses[0], guesses[1])
}

func TestHeadsOnEachCPUTier(t *testing.T) {
	simdTiers(t, func(t *testing.T, _ string, backend ref.Backend) {
		for _, name := range headFamilies {
			for _, suffix := range []string{"", "Q8_0", "Q4_0"} {
				requireOraclesGuesses(t, backend, name, suffix, headSteps)
			}
		}
		requireOraclesPause(t, backend)
	})
}

func TestHeadsOnDevices(t *testing.T) {
	skipIfShort(t)
	const small = "max-alloc=64KiB,max-binding=24KiB,max-groups=64,group-size=64,local-memory=16KiB,buffers=4"
	eachAPI(t, func(t *testing.T, api string) {
		for about, c := range map[string]struct {
			settings       device.Settings
			limits, suffix string
			depth          int
		}{
			"trees":                      {device.Settings{Device: api}, "", "Q8_0", headSteps},
			"small limits, length 1":     {device.Settings{Device: api}, small, "", 1},
			"the head on the CPU":        {device.Settings{Device: api, DraftDevice: "cpu"}, "", "", 2},
			"the head alone on a device": {device.Settings{Device: "cpu", DraftDevice: api}, "", "", 2},
			"some layers":                {device.Settings{Device: api, Layers: new(4), DraftLayers: new(1)}, "", "", 2},
		} {
			t.Run(about, func(t *testing.T) {
				newGPURig(t, c.limits).use(t, c.settings, func(backend ref.Backend) {
					for _, name := range headFamilies {
						requireOraclesGuesses(t, backend, name, c.suffix, c.depth)
					}
					requireOraclesPause(t, backend)
				})
			})
		}
	})
}

// phoneDriver has one OpenCL device of 7.4 GiB that allows 1 GiB an allocation, and computes nothing.
type phoneDriver struct{}

var phoneInfo = driver.Info{API: driver.OpenCL, Name: "phone", Kind: driver.Integrated, Limits: driver.Limits{
	Memory: 74 << 30 / 10, MaxAlloc: 1 << 30, MaxBinding: 1 << 30, Alignment: 256,
	MaxGroups: [3]int{65535, 65535, 65535}, GroupSize: 64, LocalMemory: 16 << 10, Buffers: 4,
}}

func (phoneDriver) API() driver.API                 { return driver.OpenCL }
func (phoneDriver) Devices() ([]driver.Info, error) { return []driver.Info{phoneInfo}, nil }
func (phoneDriver) Open(int, driver.Options) (driver.Device, error) {
	return strict.Null(phoneInfo), nil
}

// hollowEagle writes the header of an F16 EAGLE head for a target, before a hole where its weights would be.
func hollowEagle(t *testing.T, c model.Config) string {
	const layer = "layers.0."
	header, size := map[string]any{}, 0
	for name, shape := range map[string][]int{
		"fc.weight": {c.Width, 2 * c.Width}, "fc.bias": {c.Width},
		layer + "self_attn.q_proj.weight":         {c.Heads * c.HeadDim, c.Width},
		layer + "self_attn.k_proj.weight":         {c.KVHeads * c.HeadDim, c.Width},
		layer + "self_attn.v_proj.weight":         {c.KVHeads * c.HeadDim, c.Width},
		layer + "self_attn.o_proj.weight":         {c.Width, c.Heads * c.HeadDim},
		layer + "post_attention_layernorm.weight": {c.Width},
		layer + "mlp.gate_proj.weight":            {c.FeedForward, c.Width},
		layer + "mlp.up_proj.weight":              {c.FeedForward, c.Width},
		layer + "mlp.down_proj.weight":            {c.Width, c.FeedForward},
	} {
		bytes := 2
		for _, length := range shape {
			bytes *= length
		}
		header[name] = map[string]any{"dtype": "F16", "shape": shape, "data_offsets": []int{size, size + bytes}}
		size += bytes
	}
	text, err := json.Marshal(header)
	require.NoError(t, err)
	text = append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
	path := filepath.Join(t.TempDir(), "model.safetensors")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	require.NoError(t, os.Truncate(path, int64(len(text)+size)))
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "config.json"), fmt.Appendf(nil,
		`{"vocab_size": %d, "hidden_size": %d, "intermediate_size": %d, "num_hidden_layers": 1, "num_attention_heads": %d, "num_key_value_heads": %d}`,
		c.Vocabulary, c.Width, c.FeedForward, c.Heads, c.KVHeads), 0o600))
	return path
}

func TestHeadPlanFor3BOnAPhone(t *testing.T) {
	target, err := synth.Shape("llama-3.2-3b:Q4_K_M")
	require.NoError(t, err)
	c, err := model.OpenCheckpoint(hollowEagle(t, target.Config))
	require.NoError(t, err)
	defer c.Close()
	h, err := head.Load(c, head.Detect(c), "", target)
	require.NoError(t, err)
	backend, err := accel.System{Drivers: []driver.Driver{phoneDriver{}}, Unchecked: true}.Open(device.Settings{Device: "opencl"})
	require.NoError(t, err)
	defer backend.(io.Closer).Close()

	tok := tinyTokenizer(headVocabulary)
	plan, err := engine.Plan(engine.Config{
		Backend: backend, Target: target, Tokenizer: tok, Draft: draft.NewHead(h, tok, nil), Speculation: draft.Settings{Depth: 1},
	})
	require.NoError(t, err)
	t.Log("\n" + plan)
	assert.NotContains(t, plan, "on cpu")
	assert.Regexp(t, `draft on opencl:0: .*weights 228\.\d MiB`, plan, "its own matrices, and no copy of the target's output matrix")
	assert.Regexp(t, `context: 4\d{4} tokens`, plan)
}

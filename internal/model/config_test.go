package model_test

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

func parse(t *testing.T, m *model.Model, changes object) (model.Config, error) {
	c, err := model.ParseConfig("config.json", string(configJSON(t, m, changes)))
	return c.Config, err
}

// transformers wrote the file, through scripts/file_fixtures.py.
func TestLlama3FactorsAgreeWithTransformers(t *testing.T) {
	text, err := os.ReadFile("testdata/llama3.json")
	require.NoError(t, err)
	var recorded struct {
		Frequencies []float64 `json:"expected_frequencies"`
	}
	require.NoError(t, json.Unmarshal(text, &recorded))
	c, err := model.ParseConfig("config.json", string(text))
	require.NoError(t, err)
	var frequencies []float64
	for i, factor := range c.Rope.Factors {
		frequencies = append(frequencies, math.Pow(c.Rope.Base, -float64(2*i)/float64(c.HeadDim))/float64(factor))
	}
	require.InEpsilonSlice(t, recorded.Frequencies, frequencies, 2e-6) // transformers works in float32
}

func TestEverySpellingOfLinearScalingAgrees(t *testing.T) {
	m := small("llama", quant.F16, true)
	want := model.Rope{Base: 5e5, Factors: slices.Repeat([]float32{4}, m.HeadDim/2)}
	newer := object{"rope_type": "linear", "factor": 4, "rope_theta": 5e5}
	for _, changes := range []object{
		{"rope_theta": 500000, "rope_scaling": object{"type": "linear", "factor": 4}},
		{"rope_theta": 500000, "rope_scaling": object{"rope_type": "linear", "factor": 4}},
		{"rope_theta": nil, "rope_parameters": newer},
		{"rope_theta": nil, "rope_parameters": object{"full_attention": newer}},
	} {
		c, err := parse(t, m, changes)
		require.NoError(t, err)
		require.Equal(t, want, c.Rope, changes)
	}
	m.Rope.Base = 5e5
	for _, changes := range []object{
		{"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": float32(4)},
		{"llama.rope.scale_linear": float32(4)},
	} {
		require.Equal(t, want, open(t, writeGGUF(t, m, changes, unchanged), "").Rope, changes)
	}
}

func TestEverySpellingOfLongRopeAgrees(t *testing.T) {
	m := small("llama", quant.F16, true)
	short, long := slices.Repeat([]float32{2}, 8), slices.Repeat([]float32{3}, 8)
	for _, kind := range []string{"longrope", "su", "yarn"} {
		for original, want := range map[int]model.Rope{
			128:  {Base: 1e4, Factors: long, Amplitude: float32(math.Sqrt(1 + 4.0/7))},
			2048: {Base: 1e4, Factors: short},
		} {
			c, err := parse(t, m, object{
				"model_type": "phi3", "original_max_position_embeddings": original,
				"rope_scaling": object{"type": kind, "short_factor": short, "long_factor": long},
			})
			require.NoError(t, err)
			require.Equal(t, want, c.Rope)
		}
	}
}

func TestYaRNLengthensTheContext(t *testing.T) {
	c, err := parse(t, small("qwen3", quant.F16, true), object{"rope_scaling": object{"type": "yarn", "factor": 4, "original_max_position_embeddings": 1024}})
	require.NoError(t, err)
	require.Equal(t, 4096, c.Context)
}

func TestMinistralsQueriesGrowBeyondItsOriginalContext(t *testing.T) {
	m := small("mistral3", quant.F16, true)
	for _, path := range []string{
		writeFolder(t, m, object{"rope_parameters": object{"rope_type": "yarn", "original_max_position_embeddings": 128, "llama_4_scaling_beta": 0.1}}, unchanged, 1),
		writeGGUF(t, m, object{"mistral3.rope.scaling.original_context_length": uint32(128), "mistral3.attention.temperature_scale": float32(0.1)}, unchanged),
	} {
		f := open(t, path, "")
		require.Equal(t, 2048, f.Context)
		require.Equal(t, model.QueryScale{Growth: 0.1, Period: 128}, f.QueryScale)
	}
}

func TestWhichLayersHaveTheWindow(t *testing.T) {
	windows := func(path string) (all []int) {
		for _, state := range open(t, path, "").States() {
			all = append(all, state.Window)
		}
		return all
	}
	for _, c := range []struct {
		architecture string
		keys         object
		want         []int
	}{
		{"llama", object{"model_type": "mistral", "sliding_window": 128}, []int{128, 128}},
		{"llama", object{"model_type": "mistral", "sliding_window": 2048}, []int{0, 0}},
		{"phi3", object{"sliding_window": 2047}, []int{2047, 2047}},
		{"qwen2", object{"sliding_window": 64, "use_sliding_window": true, "max_window_layers": 1}, []int{0, 64}},
		{"qwen2", object{"sliding_window": 64, "use_sliding_window": true}, []int{0, 0}},
		{"qwen3", object{"sliding_window": 64, "layer_types": []string{"sliding_attention", "full_attention"}}, []int{64, 0}},
		{"smollm3", object{"sliding_window": 32, "use_sliding_window": true, "no_rope_layers": []int{0, 1}}, []int{32, 0}},
	} {
		require.Equal(t, c.want, windows(writeFolder(t, small(c.architecture, quant.F16, true), c.keys, unchanged, 1)), c.keys)
	}
	key := object{"phi3.attention.sliding_window": uint32(100)}
	require.Equal(t, []int{100, 100}, windows(writeGGUF(t, small("phi3", quant.F16, true), key, unchanged)))
}

// The converter lists head_count_kv by layer in the dense Granite 4.0 models.
func TestASizeMayBeListedForEachLayer(t *testing.T) {
	for _, architecture := range []string{"granite", "llama", "gemma3"} {
		m, lists := small(architecture, quant.F16, true), object{}
		for key, size := range map[string]int{"attention.head_count_kv": m.KVHeads, "attention.head_count": m.Heads, "feed_forward_length": m.FeedForward} {
			lists[architecture+"."+key] = slices.Repeat([]int32{int32(size)}, m.Layers)
		}
		lists[architecture+".attention.key_length"] = slices.Repeat([]uint8{uint8(m.HeadDim)}, m.Layers)
		lists[architecture+".attention.layer_norm_rms_epsilon"] = slices.Repeat([]float32{m.Epsilon}, m.Layers)
		for _, key := range []string{".residual_scale", ".attention.sliding_window", ".rope.freq_base"} {
			switch value := synth.Metadata(m)[architecture+key].(type) {
			case float32:
				lists[architecture+key] = slices.Repeat([]float32{value}, m.Layers)
			case uint32:
				lists[architecture+key] = slices.Repeat([]uint64{uint64(value)}, m.Layers)
			}
		}
		requireSame(t, m, open(t, writeGGUF(t, m, lists, unchanged), "").Model)
	}
}

func TestSmolLM3GoesWithoutRopeInEveryFourthLayer(t *testing.T) {
	c := synth.Tiny("smollm3")
	c.Layers, c.NoRope = 9, nil
	m := synth.New(c, synth.Options{})
	require.Equal(t, []int{3, 7}, open(t, writeGGUF(t, m, nil, unchanged), "").NoRope)
	require.Equal(t, []int{3, 7}, open(t, writeFolder(t, m, nil, unchanged, 1), "").NoRope)
	require.Equal(t, []int{2, 5, 8}, open(t, writeFolder(t, m, object{"no_rope_layer_interval": 3}, unchanged, 1), "").NoRope)
}

func TestATextConfigMayLeaveOutLlamasSizes(t *testing.T) {
	c, err := model.ParseConfig("config.json", `{"model_type": "llava", "text_config": {"model_type": "llama", "vocab_size": 32064}}`)
	require.NoError(t, err)
	require.Equal(t, []int{32064, 4096, 11008, 32, 32}, []int{c.Vocabulary, c.Width, c.FeedForward, c.Layers, c.Heads})
}

func TestOnlyATextConfigGetsMistralsDefaults(t *testing.T) {
	sizes := func(text string) []int {
		c, err := model.ParseConfig("config.json", text)
		require.NoError(t, err)
		return []int{c.Vocabulary, c.Width, c.FeedForward, c.Layers, c.Heads, c.KVHeads, c.HeadDim, c.Context, c.Layer(0).Window}
	}
	const nested = `{"model_type": "llava", "text_config": {"model_type": "mistral"`
	require.Equal(t, []int{32000, 4096, 14336, 32, 32, 8, 128, 131072, 4096}, sizes(nested+`}}`))
	require.Equal(t, []int{32000, 4096, 14336, 32, 32, 32, 128, 131072, 0}, sizes(nested+`, "sliding_window": null, "num_key_value_heads": null}}`))
	require.Equal(t, []int{131072, 5120, 14336, 40, 32, 8, 128, 1024000, 0}, sizes(nested+`, "vocab_size": 131072, "hidden_size": 5120,
		"head_dim": 128, "num_hidden_layers": 40, "max_position_embeddings": 1024000, "sliding_window": null}}`), "Pixtral")
	require.Equal(t, []int{99, 64, 96, 2, 16, 16, 4, 2048, 0}, sizes(`{"model_type": "mistral", "vocab_size": 99, "hidden_size": 64,
		"intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 16}`))
}

func TestSettingsThatChangeNothingAreAccepted(t *testing.T) {
	for architecture, changes := range map[string]object{
		"llama": {"model_type": "mistral", "sliding_window": nil, "rope_scaling": nil, "rope_theta": nil, "quantization_config": nil},
		"qwen2": {"sliding_window": 128, "use_sliding_window": false, "partial_rotary_factor": 1, "hidden_act": "silu"},
		"qwen3": {"sliding_window": 128, "layer_types": []string{"full_attention", "full_attention"}, "rope_parameters": object{"rope_type": "default"}},
	} {
		m := small(architecture, quant.F16, true)
		c, err := parse(t, m, changes)
		require.NoError(t, err)
		require.Equal(t, m.Config, c)
	}
}

func TestTheOldestLlamaFilesLoad(t *testing.T) {
	c, err := parse(t, small("llama", quant.F16, true), object{
		"model_type": nil, "architectures": []string{"LLaMAForCausalLM"}, "num_attention_heads": 2,
		"num_key_value_heads": nil, "head_dim": nil, "max_position_embeddings": nil, "max_sequence_length": 512,
	})
	require.NoError(t, err)
	require.Equal(t, []int{2, 32, 512}, []int{c.KVHeads, c.HeadDim, c.Context})
}

func TestAConfigSavedOnWindowsLoads(t *testing.T) {
	m := small("llama", quant.F16, true)
	folder := writeFolder(t, m, nil, with("model.layers.0.self_attn.rotary_emb.inv_freq", "F32", 0, 8), 1)
	text := bytes.ReplaceAll(configJSON(t, m, nil), []byte(","), []byte(",\r\n"))
	write(t, filepath.Join(folder, "config.json"), append([]byte("\uFEFF"), text...))
	requireSame(t, m, open(t, folder, "").Model)
}

func TestImpossibleSettingsAreRefused(t *testing.T) {
	for says, changes := range map[string]object{
		"hidden_size is missing":       {"hidden_size": nil},
		"vocab_size":                   {"vocab_size": "many"},
		"number of layers is 99999999": {"num_hidden_layers": 99999999},
		"attention heads is -1":        {"num_attention_heads": -1},
		"cannot share 4":               {"num_key_value_heads": 4},
		"needs an even one":            {"head_dim": 15},
		"head size is 2000000000":      {"head_dim": 2000000000, "rope_scaling": object{"type": "llama3"}},
		"epsilon is -1":                {"rms_norm_eps": -1},
		"RoPE base is -5":              {"rope_theta": -5},
		"has 1 entries for 2 layers":   {"model_type": "smollm3", "no_rope_layers": []int{1}},
		"no_rope_layers cannot be":     {"model_type": "smollm3", "no_rope_layers": []int{1, 7}},
		"no_rope_layer_interval is 0":  {"model_type": "smollm3", "no_rope_layer_interval": 0},
		"no llama_4_scaling_beta":      {"model_type": "ministral3"},
		"no whole number of pairs":     {"model_type": "phi3", "partial_rotary_factor": 0.2},
		"a factor of -2":               {"rope_scaling": object{"type": "yarn", "factor": -2}},
		"beta_fast 1 and beta_slow 2":  {"rope_scaling": object{"type": "yarn", "beta_fast": 1, "beta_slow": 2}},
		"attention factor is 0":        {"rope_scaling": object{"type": "yarn", "attention_factor": 0}},
		"attention factor is 1000":     {"rope_scaling": object{"type": "yarn", "attention_factor": 1000}},
		"1 and 0 entries, for 8 pairs": {"rope_scaling": object{"type": "longrope", "short_factor": []int{1}}},
		"scaling factor is 0":          {"rope_scaling": object{"type": "linear"}},
	} {
		_, err := parse(t, small("llama", quant.F16, true), changes)
		require.ErrorContains(t, err, "config.json")
		require.ErrorContains(t, err, says)
	}
}

func FuzzParseConfig(f *testing.F) {
	text, err := os.ReadFile("testdata/llama3.json")
	require.NoError(f, err)
	f.Add(string(text))
	f.Add(string(configJSON(f, small("qwen3", quant.F16, true), object{"rope_scaling": object{"type": "linear", "factor": 2}})))
	f.Add(string(configJSON(f, small("smollm3", quant.F16, true), object{"rope_scaling": object{"type": "yarn", "factor": 2, "beta_fast": 8}})))
	f.Add(`{"model_type": "llava", "text_config": ` + string(configJSON(f, small("phi3", quant.F16, true), nil)) + "}")
	f.Add(string(configJSON(f, small("gemma3", quant.F16, true), nil)))
	f.Add(string(configJSON(f, small("gemma4", quant.F16, true), nil)))
	for _, architecture := range mixtures {
		f.Add(string(configJSON(f, mixed(architecture, quant.F16), nil)))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := model.ParseConfig("config.json", text); err != nil {
			require.ErrorContains(t, err, "config.json")
		} else {
			require.NoError(t, c.Check())
			require.Contains(t, []int{0, c.Rope.Turning(c.HeadDim)}, len(c.Rope.Factors))
		}
	})
}

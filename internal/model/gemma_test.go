package model_test

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// gemmaConfig is the keys of a family's example, in their older spellings where there are two.
func gemmaConfig(m *model.Model) object {
	local, global := m.Layer(0), m.Layer(1)
	config := object{
		"sliding_window": local.Window, "sliding_window_pattern": 2, "rope_local_base_freq": local.Rope.Base, "hidden_act": "gelu_pytorch_tanh",
		"query_pre_attn_scalar": m.HeadDim, "attn_logit_softcapping": m.ScoreCap, "final_logit_softcapping": m.LogitCap,
	}
	if m.Architecture == "gemma4" {
		config["rope_parameters"] = object{"full_attention": object{"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": global.Rope.Base}}
		config["global_head_dim"], config["num_global_key_value_heads"], config["attention_k_eq_v"] = global.HeadDim, global.KVHeads, true
		config["hidden_size_per_layer_input"], config["num_kv_shared_layers"], config["use_double_wide_mlp"] = m.LayerEmbeddingWidth, 2, true
	}
	return config
}

// The multimodal models were published with a text_config that leaves out every default.
func TestGemma3sDefaults(t *testing.T) {
	c, err := model.ParseConfig("config.json", `{"model_type": "gemma3", "text_config": {
		"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34,
		"rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024}}`)
	require.NoError(t, err)
	require.Equal(t, []int{262208, 131072, 8}, []int{c.Vocabulary, c.Context, c.Heads})
	require.Zero(t, c.QueryScale)
	local, global := c.Layer(33), c.Layer(29)
	require.Equal(t, model.State{KVHeads: 4, HeadDim: 256, Window: 1024}, local.State)
	require.Equal(t, model.Rope{Base: 1e4}, local.Rope)
	require.Equal(t, []float64{0, 1e6, 8}, []float64{float64(global.Window), global.Rope.Base, float64(global.Rope.Factors[0])})
}

func TestTheLargestGemmasScaleTheirScoresByTheirWidth(t *testing.T) {
	for architecture, layers := range map[string]int{"gemma2": 46, "gemma3": 62} {
		c := synth.Tiny(architecture)
		c.Width, c.FeedForward, c.HeadDim, c.Layers = 12, 2, 2, layers
		f := open(t, writeGGUF(t, synth.New(synth.Example(c), synth.Options{}), nil, unchanged), "")
		require.Equal(t, float32(1/math.Sqrt(3)), f.QueryScale.Factor)
	}
}

func TestKeysThatASharingLayerKeepsAreIgnored(t *testing.T) {
	m := small("gemma4", quant.F16, true)
	requireSame(t, m, open(t, writeGGUF(t, m, nil, with("blk.2.attn_k.weight", "F16", 0, 32, m.Width)), "").Model)
	requireSame(t, m, open(t, writeFolder(t, m, nil, with("model.layers.3.self_attn.k_norm.weight", "F32", 0, 32), 1), "").Model)
}

func TestSuppressedTokensAreBannedOrNoted(t *testing.T) {
	for architecture, banned := range map[string]bool{"gemma4": true, "granite": true, "llama": false, "qwen2": false, "qwen3": false} {
		m := small(architecture, quant.F16, true)
		folder := writeFolder(t, m, nil, unchanged, 1)
		require.Empty(t, open(t, folder, "").Notes)
		write(t, filepath.Join(folder, "generation_config.json"), []byte(`{"suppress_tokens": [7, -1, 99999]}`))
		for _, path := range []string{folder, writeGGUF(t, m, object{"tokenizer.ggml.suppress_tokens": []int32{7}}, unchanged)} {
			if f := open(t, path, ""); banned {
				require.Equal(t, []int32{7}, f.Suppressed)
				require.Empty(t, f.Notes)
			} else {
				require.Empty(t, f.Suppressed)
				require.Contains(t, f.Notes[0], "suppress_tokens is not applied")
			}
		}
	}
	requireRefusal(t, writeGGUF(t, small("gemma4", quant.F16, true), object{"tokenizer.ggml.suppress_tokens": "7"}, unchanged), "suppress_tokens")
}

func TestGemmaRefusals(t *testing.T) {
	for says, changes := range map[string]object{
		`hidden_activation is silu`:           {"hidden_activation": "silu"},
		"use_bidirectional_attention is true": {"use_bidirectional_attention": true},
		"attn_logit_softcapping is 50":        {"attn_logit_softcapping": 50},
		"sliding_attention is yarn":           {"rope_parameters": object{"sliding_attention": object{"rope_type": "yarn"}}},
		"the types of 0 layers":               {"sliding_window_pattern": 0},
		"the types of 1 layers":               {"layer_types": []string{"full_attention"}},
		"attention's scale is +Inf":           {"query_pre_attn_scalar": 0},
		"the cap on the logits is -1":         {"final_logit_softcapping": -1},
		"the sliding window is -1":            {"sliding_window": -1},
	} {
		requireRefusal(t, writeFolder(t, small("gemma3", quant.F16, true), changes, unchanged, 1), says)
	}
	m := small("gemma4", quant.F16, true)
	for says, changes := range map[string]object{
		"number of experts is missing":       {"enable_moe_block": true},
		"that a token uses is 0":             {"enable_moe_block": true, "num_experts": 128},
		"use_bidirectional_attention is all": {"use_bidirectional_attention": "all"},
		"vocab_size_per_layer_input is 7":    {"vocab_size_per_layer_input": 7},
		`"sliding_window" in per_layer`:      {"per_layer_config": object{"1": object{"sliding_window": 8}}},
		"full_attention is yarn":             {"rope_parameters": object{"full_attention": object{"rope_type": "yarn"}}},
		"num_kv_shared_layers is 4":          {"num_kv_shared_layers": 4},
		"layer 1 shares the keys":            {"num_kv_shared_layers": 3},
		"a layer's embedding is -1":          {"hidden_size_per_layer_input": -1},
	} {
		requireRefusal(t, writeFolder(t, m, changes, unchanged, 1), says)
	}
	for says, changes := range map[string]object{
		"that a token uses is 0":           {"gemma4.expert_count": uint32(128)},
		"has 2 entries for 4 layers":       {"gemma4.feed_forward_length": []int32{96, 96}},
		"key_length_swa is missing":        {"gemma4.attention.key_length_swa": nil},
		"dimension_count_swa is 8":         {"gemma4.rope.dimension_count_swa": uint32(8)},
		"gemma4.rope.scaling is set":       {"gemma4.rope.scaling.factor": float32(2)},
		"cannot share 4 key-value heads e": {"gemma4.attention.head_count_kv": []int32{2, 4, 2, 4}},
	} {
		requireRefusal(t, writeGGUF(t, m, changes, unchanged), says)
	}
	requireRefusal(t, writeGGUF(t, m, nil, with("rope_freqs.weight", "F32", 0, 16)), "a factor in rope_freqs.weight is 0")
	requireRefusal(t, writeGGUF(t, m, nil, without("rope_freqs.weight")), "rope_freqs.weight is missing")
}

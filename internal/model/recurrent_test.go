package model_test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

func recurrentConfig(m *model.Model) object {
	var types []string
	for _, state := range m.States() {
		if types = append(types, "full_attention"); state.Kind == model.Recurrent {
			types[len(types)-1] = model.Families[m.Architecture].RecurrentType
		}
	}
	r := m.Recurrence
	if m.Architecture == "lfm2" {
		return object{"layer_types": types, "conv_L_cache": r.Taps, "norm_eps": m.Epsilon}
	}
	return object{
		"layer_types": types, "linear_conv_kernel_dim": r.Taps, "shared_expert_intermediate_size": m.Mixture.Shared,
		"linear_num_key_heads": r.KeyHeads, "linear_key_head_dim": r.KeyDim, "linear_num_value_heads": r.ValueHeads, "linear_value_head_dim": r.ValueDim,
		"partial_rotary_factor": float64(2*m.Rope.Turning(m.HeadDim)) / float64(m.HeadDim),
	}
}

func edits(all ...edit) edit {
	return func(tensors []tensor.Tensor) []tensor.Tensor {
		for _, each := range all {
			tensors = each(tensors)
		}
		return tensors
	}
}

func renamed(from, to string) edit {
	return func(tensors []tensor.Tensor) []tensor.Tensor {
		for i := range tensors {
			tensors[i].Name = strings.Replace(tensors[i].Name, from, to, 1)
		}
		return tensors
	}
}

func TestEverySpellingOfADeltaNetGivesTheSameModel(t *testing.T) {
	for _, architecture := range []string{"qwen35", "qwen35moe"} {
		c := small(architecture, quant.BF16, true).Config
		c.Rope.Still, c.Recurrence.ValueHeads = 6, 6
		m := synth.New(c, synth.Options{Formats: synth.Uniform(quant.BF16)})
		require.True(t, slices.ContainsFunc(synth.Respelled(m, true, 1), func(each tensor.Tensor) bool { return each.Name == "blk.0.attn_qkv_gate.weight" }))
		eachSpelling(t, m, func(path string) { requireSame(t, m, open(t, path, "").Model) })
	}
}

func TestAHybridIsQuantizedAlikeFromBothKindsOfFile(t *testing.T) {
	for _, architecture := range []string{"qwen35moe", "lfm2"} {
		m := small(architecture, quant.BF16, true)
		f := open(t, writeFolder(t, m, nil, unchanged, 1), "Q8_0")
		requireSame(t, f.Model, open(t, writeGGUF(t, m, nil, unchanged), "Q8_0").Model)
		require.Equal(t, quant.Q8_0, f.Blocks[0].Out.Matrix.Format)
		if gate := f.Blocks[0].SharedGate.Matrix; gate != nil {
			require.Equal(t, quant.F32, gate.Format)
		}
	}
}

func TestHybridsLoadAsPublishedFilesHaveThem(t *testing.T) {
	dense, mixture, lfm2 := small("qwen35", quant.F16, true), small("qwen35moe", quant.F16, false), small("lfm2", quant.F16, true)
	flat := func(tensors []tensor.Tensor) []tensor.Tensor {
		for i, each := range tensors {
			if strings.Contains(each.Name, "ffn_gate_inp_shexp") {
				tensors[i].Shape = each.Shape[1:]
			}
		}
		return tensors
	}
	nested, wrapped := renamed("model.", "model.language_model."), object{"model_type": "qwen3_5", "text_config": json.RawMessage(configJSON(t, dense, nil))}
	for m, paths := range map[*model.Model][]string{
		dense: {
			writeGGUF(t, dense, object{"qwen35.attention.recurrent_layers": nil}, unchanged),
			writeFolder(t, dense, object{"layer_types": nil, "full_attention_interval": 2}, unchanged, 1),
			writeFolder(t, dense, nil, nested, 1),
			writeFolder(t, dense, wrapped, unchanged, 1),
			writeFolder(t, dense, wrapped, edits(nested, with("model.visual.pos_embed.weight", "F32", 0, 2)), 1),
		},
		mixture: {writeGGUF(t, mixture, object{"qwen35moe.feed_forward_length": nil}, flat)},
		lfm2: {
			writeGGUF(t, lfm2, object{"lfm2.feed_forward_length": uint32(144)}, unchanged),
			writeFolder(t, lfm2, object{"layer_types": nil, "full_attn_idxs": []int{1}, "intermediate_size": nil, "block_ff_dim": 144}, unchanged, 1),
		},
	} {
		for _, path := range paths {
			requireSame(t, m, open(t, path, "").Model)
		}
	}
}

func TestAnMTPLayerIsCountedAndIsNoPartOfTheModel(t *testing.T) {
	m := small("qwen35", quant.F16, true)
	keys := object{"qwen35.block_count": uint32(3), "qwen35.nextn_predict_layers": uint32(1), "qwen35.attention.recurrent_layers": []bool{true, false, false}}
	inGGUF := edits(with("blk.2.attn_norm.weight", "F32", 0, m.Width), with("blk.2.nextn.enorm.weight", "F32", 0, m.Width))
	inFolder := edits(with("mtp.layers.0.input_layernorm.weight", "F32", 0, m.Width), with("mtp.norm.weight", "F32", 0, m.Width))
	for path, want := range map[string]int{
		writeGGUF(t, m, keys, inGGUF): 1, writeFolder(t, m, nil, inFolder, 1): 1,
		writeGGUF(t, m, keys, unchanged): 0, writeFolder(t, m, object{"mtp_num_hidden_layers": 1}, unchanged, 1): 0,
	} {
		f := open(t, path, "")
		requireSame(t, m, f.Model)
		require.Equal(t, want, f.MTPLayers)
	}
	requireRefusal(t, writeGGUF(t, m, nil, inGGUF), "blk.2.attn_norm.weight has no place")
	requireRefusal(t, writeFolder(t, small("qwen3", quant.F16, true), nil, inFolder, 1), "has no place")
}

func TestBadHybridsAreRefused(t *testing.T) {
	qwen, lfm2 := small("qwen35", quant.F16, true), small("lfm2", quant.F16, true)
	inGGUF := func(m *model.Model, key string, value any) string {
		return writeGGUF(t, m, object{m.Architecture + "." + key: value}, unchanged)
	}
	inFolder := func(m *model.Model, key string, value any) string {
		return writeFolder(t, m, object{key: value}, unchanged, 1)
	}
	folded := writeFolder(t, qwen, nil, unchanged, 1)
	write(t, filepath.Join(folded, "hadamard_packing.json"), []byte("{}"))
	for path, says := range map[string]string{
		folded: "Hadamard transform",
		writeGGUF(t, qwen, object{"prism.hadamard.version": uint32(1)}, unchanged): "Hadamard transform",

		inGGUF(qwen, "nextn_predict_layers", uint32(2)):                                        "nextn_predict_layers is 2, of 2 blocks",
		inGGUF(qwen, "attention.recurrent_layers", []bool{true}):                               "has 1 entries for 2 layers",
		inGGUF(qwen, "attention.recurrent_layers", []bool{true, true}):                         "every layer is recurrent",
		inGGUF(qwen, "full_attention_interval", uint32(0)):                                     "full_attention_interval is 0",
		inGGUF(qwen, "ssm.group_count", uint32(3)):                                             "cannot share 3 key heads",
		inGGUF(qwen, "ssm.time_step_rank", uint32(0)):                                          "value heads is 0",
		inGGUF(lfm2, "attention.head_count_kv", []int32{0, 2, 2}):                              "has 3 entries for 2 layers",
		inGGUF(lfm2, "shortconv.l_cache", uint32(9)):                                           "9 taps",
		inFolder(qwen, "linear_key_head_dim", 24):                                              "multiples of 16",
		inFolder(qwen, "layer_types", []string{"conv", "full_attention"}):                      `"conv" are not supported`,
		inFolder(qwen, "output_gate_type", "sigmoid"):                                          "output_gate_type is sigmoid",
		inFolder(qwen, "attn_output_gate", false):                                              "attn_output_gate is false",
		inFolder(lfm2, "layer_types", []string{"conv"}):                                        "has 1 entries for 2 layers",
		inFolder(lfm2, "layer_types", []string{"conv", "sliding_attention"}):                   "is sliding_attention",
		inFolder(lfm2, "conv_bias", true):                                                      "conv_bias is true",
		writeGGUF(t, qwen, nil, with("blk.0.ssm_a", "F32", 0x3f, 4)):                           "no rate of decay",
		writeGGUF(t, lfm2, nil, without("blk.0.ffn_gate.weight")):                              "ffn_gate.weight is missing",
		writeFolder(t, qwen, nil, with("model.layers.0.linear_attn.A_log", "F32", 0x43, 4), 1): "no rate of decay",
	} {
		requireRefusal(t, path, says)
	}
}

package model_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// load reads a whole model, as a backend would.
func load(path, suffix string) error {
	f, err := model.Open(path, suffix)
	if err != nil {
		return err
	}
	defer f.Close()
	matrices := []*model.Matrix{f.Embedding, f.Output}
	for _, w := range f.Weights() {
		for _, part := range w.Parts {
			matrices = append(matrices, part.Matrix)
		}
	}
	for _, m := range matrices {
		if err := m.Read(make([]byte, m.Bytes()), 0); err != nil {
			return err
		}
	}
	return nil
}

// requireRefusal checks that loading path fails, naming it and saying all of says.
func requireRefusal(t *testing.T, path string, says ...string) {
	t.Helper()
	err := load(path, "")
	for _, words := range append(says, path) {
		require.ErrorContains(t, err, words)
	}
}

func TestNotAWholeModel(t *testing.T) {
	m := small("qwen2", quant.F16, false)
	files := func() []string {
		folder := func() string { return writeFolder(t, m, nil, unchanged, 1) }
		return []string{writeGGUF(t, m, nil, unchanged), filepath.Join(folder(), "model.safetensors"), filepath.Join(folder(), "config.json")}
	}

	t.Run("cut anywhere", func(t *testing.T) {
		for _, path := range files() {
			info, err := os.Stat(path)
			require.NoError(t, err)
			for length := info.Size() - 1; length > 0; length -= 1 + length/32 {
				require.NoError(t, os.Truncate(path, length))
				if filepath.Ext(path) == ".json" {
					requireRefusal(t, path, "JSON")
				} else {
					requireRefusal(t, path, "cut short")
				}
			}
		}
	})
	t.Run("something else in its place", func(t *testing.T) {
		for content, says := range map[string]string{
			"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n": "Git LFS pointer",
			"\n<!DOCTYPE html>\n<html><body>Sign in to go on</body></html>":       "HTML page",
			"": "empty",
		} {
			for _, path := range append(files(), filepath.Join(t.TempDir(), "pytorch_model.bin")) {
				requireRefusal(t, write(t, path, []byte(content)), says)
			}
		}
	})
	t.Run("a missing file", func(t *testing.T) {
		shards, err := synth.WriteGGUF(filepath.Join(t.TempDir(), "m.gguf"), m, 3)
		require.NoError(t, err)
		folder := writeFolder(t, m, nil, unchanged, 3)
		for _, path := range []string{shards[0], filepath.Join(folder, "config.json"), filepath.Join(folder, "model-00003-of-00003.safetensors")} {
			require.NoError(t, os.Remove(path))
			requireRefusal(t, filepath.Dir(path), path, "missing")
		}
		require.ErrorContains(t, load(shards[2], ""), shards[0]+": shard 1 of 3 is missing")
		requireRefusal(t, t.TempDir(), "holds no weights")
		requireRefusal(t, writeGGUF(t, m, nil, func([]tensor.Tensor) []tensor.Tensor { return nil }), "no weights")
	})
	t.Run("a missing or misshapen tensor", func(t *testing.T) {
		for _, each := range synth.Tensors(m) {
			if each.Name != "output.weight" { // without which a GGUF file is a tied model
				requireRefusal(t, writeGGUF(t, m, nil, without(each.Name)), each.Name, "missing")
			}
			requireRefusal(t, writeGGUF(t, m, nil, with(each.Name, "F32", 0, 3, 5)), each.Name, "shape [3 5]")
		}
		for _, each := range synth.FolderTensors(m) {
			requireRefusal(t, writeFolder(t, m, nil, without(each.Name), 1), each.Name, "missing")
		}
		requireRefusal(t, writeGGUF(t, m, object{"qwen2.block_count": nil}, unchanged), "qwen2.block_count is missing")
		requireRefusal(t, writeGGUF(t, m, object{"qwen2.block_count": uint32(1)}, unchanged), "blk.1.", "no place")
	})
	t.Run("NaN in weights", func(t *testing.T) {
		requireRefusal(t, writeGGUF(t, m, nil, with("blk.1.ffn_norm.weight", "F32", 0xff, m.Width)), "blk.1.ffn_norm.weight", "NaN")
		for _, typ := range []string{"F32", "F16", "BF16", "Q8_0"} {
			path := writeGGUF(t, m, nil, with("blk.1.ffn_up.weight", typ, 0xff, m.FeedForward, m.Width))
			requireRefusal(t, path, "blk.1.ffn_up.weight", "NaN")
			require.ErrorIs(t, load(path, "Q4_0"), quant.ErrNotFinite, "quantizing must not hide it")
		}
	})
	t.Run("an index that leads outside", func(t *testing.T) {
		folder := writeFolder(t, m, nil, unchanged, 2)
		write(t, filepath.Join(folder, "model.safetensors.index.json"), []byte(`{"weight_map": {"w": "../other.safetensors"}}`))
		requireRefusal(t, folder, "outside its folder")
	})
}

func TestUnknownThings(t *testing.T) {
	m := small("llama", quant.F16, false)
	for says, changes := range map[string]object{
		`architecture "mamba"`:                 {"general.architecture": "mamba"},
		`RoPE scaling "ntk"`:                   {"llama.rope.scaling.type": "ntk"},
		"yarn_ext_factor":                      {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.yarn_ext_factor": float32(0.5)},
		"rope_factors_short.weight is missing": {"llama.rope.scaling.type": "longrope"},
		"partial rotary":                       {"llama.rope.dimension_count": uint32(8)},
		"value heads of 8":                     {"llama.attention.value_length": uint32(8)},
		"embedding model":                      {"llama.attention.causal": false},
		"head_count_kv differs by layer":       {"llama.attention.head_count_kv": []int32{2, 1}},
		"head_count has 3 entries for 2":       {"llama.attention.head_count": []int32{6, 6, 6}},
	} {
		requireRefusal(t, writeGGUF(t, m, changes, unchanged), says)
	}
	for says, changes := range map[string]object{
		`architecture "gemma3n"`:              {"model_type": "gemma3n", "hidden_size": []int{1}},
		`architecture "olmoe"`:                {"model_type": nil, "architectures": []string{"OlmoeForCausalLM"}},
		"logits_scaling is 0":                 {"model_type": "granite", "logits_scaling": 0},
		`architecture "paligemma"`:            {"model_type": "paligemma", "text_config": object{"model_type": "llama"}},
		`architecture "gemma"`:                {"model_type": "llava", "text_config": object{"model_type": "gemma"}},
		"quantization_config (fp8)":           {"model_type": "mistral3", "text_config": object{"model_type": "ministral3"}, "quantization_config": object{"quant_method": "fp8"}},
		"is_causal":                           {"is_causal": false},
		"per_layer_config":                    {"per_layer_config": object{"1": object{"head_dim": 8}}},
		"no model_type":                       {"model_type": nil},
		`RoPE scaling "dynamic"`:              {"rope_scaling": object{"type": "dynamic", "factor": 2}},
		`"llama_4_scaling_beta" of yarn`:      {"rope_parameters": object{"rope_type": "yarn", "llama_4_scaling_beta": 0.1}},
		"partial_rotary_factor 0.5":           {"partial_rotary_factor": 0.5},
		"partial_rotary_factor 0.25":          {"rope_parameters": object{"partial_rotary_factor": 0.25}},
		`activation "gelu"`:                   {"hidden_act": "gelu"},
		"experts is not supported in a llama": {"num_local_experts": 8},
		"quantization_config (awq)":           {"quantization_config": object{"quant_method": "awq"}},
		"sliding_window 128":                  {"sliding_window": 128},
		"layer_types has 1 entries":           {"model_type": "mistral", "sliding_window": 128, "layer_types": []string{"sliding_attention"}},
		`"linear_attention"`:                  {"layer_types": []string{"full_attention", "linear_attention"}},
	} {
		requireRefusal(t, writeFolder(t, m, changes, unchanged, 1), "config.json", says)
	}

	requireRefusal(t, writeGGUF(t, small("qwen2", quant.F16, false), object{"qwen2.attention.sliding_window": uint32(128)}, unchanged), "sliding-window")
	requireRefusal(t, writeGGUF(t, m, nil, with("blk.0.ffn_up.weight", "IQ1_M", 0, m.FeedForward, m.Width)), "type IQ1_M")
	requireRefusal(t, writeFolder(t, m, nil, with("lm_head.weight", "F8_E4M3", 0, m.Vocabulary, m.Width), 1), "type F8_E4M3")
	requireRefusal(t, writeGGUF(t, m, nil, with("blk.0.attn_sinks.weight", "F32", 0, m.Heads)), "blk.0.attn_sinks.weight")
}

// FuzzGGUF goes beyond the parser, to what the loader makes of the keys and shapes.
func FuzzGGUF(f *testing.F) {
	for architecture := range model.Families {
		c := model.Config{
			Architecture: architecture, Vocabulary: 4, Width: 2, FeedForward: 2, Layers: 1, Heads: 2, KVHeads: 1, HeadDim: 2,
			Context: 8, Epsilon: 1e-5, Rope: model.Rope{Base: 100, Factors: []float32{2}},
		}
		if synth.Tiny(architecture).Mixture.Experts > 0 {
			c = synth.Example(c)
		}
		data, err := os.ReadFile(writeGGUF(f, synth.New(c, synth.Options{}), object{"tokenizer.chat_template": nil}, unchanged))
		require.NoError(f, err)
		f.Add(data)
		f.Add(bytes.Replace(data, []byte("rope.dimension_count"), []byte("rope.scaling.factor."), 1))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		path := write(t, filepath.Join(t.TempDir(), "m.gguf"), data)
		if err := load(path, "F16"); err != nil {
			require.ErrorContains(t, err, path)
		}
	})
}

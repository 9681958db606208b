package model_test

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

var mixtures = []string{"granitemoe", "qwen3moe", "gpt-oss", "gemma4", "llama"}

// mixed is like small, and gives experts to the families that may go without.
func mixed(architecture string, format quant.Format) *model.Model {
	c := small(architecture, format, false).Config
	if c.Mixture.Experts == 0 {
		c.ExampleMixture()
	}
	if architecture == "llama" {
		c.FeedForward = c.Mixture.FeedForward
	}
	return synth.New(c, synth.Options{Formats: synth.Uniform(format)})
}

func mixtureConfig(m *model.Model) object {
	config := object{"num_local_experts": m.Mixture.Experts, "num_experts_per_tok": m.Mixture.Used, "moe_intermediate_size": m.Mixture.FeedForward}
	switch m.Architecture {
	case "granitemoe":
		config["model_type"], config["shared_intermediate_size"] = "granitemoeshared", m.Mixture.Shared
	case "qwen3moe":
		config["norm_topk_prob"], config["mlp_only_layers"] = !m.Mixture.OverAll, m.DenseLayers
	case "gpt-oss":
		config["sliding_window"], config["rope_parameters"] = m.Layer(0).Window, object{"rope_type": "default"}
	case "gemma4":
		config["enable_moe_block"], config["top_k_experts"] = true, m.Mixture.Used
	case "llama":
		config["model_type"] = "mixtral"
	}
	return config
}

func replacedBy(tensors []tensor.Tensor) edit {
	return func([]tensor.Tensor) []tensor.Tensor { return slices.Clone(tensors) }
}

// eachSpelling writes m in every way that GGUF files and folders have.
func eachSpelling(t *testing.T, m *model.Model, use func(path string)) {
	for n := range 4 {
		use(writeGGUF(t, m, nil, replacedBy(synth.Respelled(m, true, n))))
		use(writeFolder(t, m, nil, replacedBy(synth.Respelled(m, false, n)), 2))
		if m.Mixture.Clamped && n == 2 { // no file has both biases and a tensor for each expert
			return
		}
	}
}

func TestEverySpellingOfExpertsGivesTheSameModel(t *testing.T) {
	for _, architecture := range mixtures {
		for _, format := range []quant.Format{quant.BF16, quant.F32} {
			m := mixed(architecture, format)
			eachSpelling(t, m, func(path string) { requireSame(t, m, open(t, path, "").Model) })
		}
	}
}

func TestASuffixQuantizesExpertsAndLeavesRouters(t *testing.T) {
	for _, architecture := range mixtures {
		m := mixed(architecture, quant.BF16)
		want := m.Blocks[1].Experts
		eachSpelling(t, m, func(path string) {
			got := open(t, path, "Q4_0").Blocks[1].Experts
			require.Equal(t, quant.F32, got.Router.Matrix.Format)
			for from, to := range map[*model.Matrix]*model.Matrix{want.Up.Matrix: got.Up.Matrix, want.Down.Matrix: got.Down.Matrix} {
				require.True(t, bytes.Equal(rowsOf(t, model.Converted(from, quant.Q4_0), 0, from.Rows), rowsOf(t, to, 0, to.Rows)), to.Name)
				calls := 0
				rowsOf(t, model.WithQuantizers(to, map[quant.Format]func(dst, src []byte){quant.Q4_0: func(_, _ []byte) { calls++ }}), 0, to.Rows)
				require.Equal(t, to.Rows, calls, "a backend's quantizer does the work")
			}
		})
	}
}

func rowsOf(t require.TestingT, m *model.Matrix, first, rows int) []byte {
	data := make([]byte, rows*m.RowBytes())
	require.NoError(t, m.Read(data, first))
	return data
}

// wideGPTOSS has experts with more rows than are read at once.
func wideGPTOSS(formats synth.Formats) *model.Model {
	c := small("gpt-oss", quant.BF16, false).Config
	c.FeedForward, c.Mixture.FeedForward = 608, 608
	return synth.New(c, synth.Options{Formats: formats})
}

func packedExperts(_ model.Config, s synth.Slot) quant.Format {
	if strings.HasSuffix(s.Kind, "_exps") {
		return quant.MXFP4
	}
	return quant.BF16
}

var mxfp4 = object{"quantization_config": object{"quant_method": "mxfp4"}}

// packedTensors are those of gpt-oss's own folders, with infix in the names of the MXFP4 ones.
func packedTensors(t testing.TB, m *model.Model, infix string) []tensor.Tensor {
	tensors := slices.DeleteFunc(synth.FolderTensors(m), func(each tensor.Tensor) bool { return each.Type == "MXFP4" })
	for layer, b := range m.Blocks {
		for name, parts := range map[string][]*model.Matrix{"gate_up": {b.Experts.Gate.Matrix, b.Experts.Up.Matrix}, "down": {b.Experts.Down.Matrix}} {
			var codes, exponents []byte
			for row := range len(parts) * parts[0].Rows {
				for block := range slices.Chunk(rowsOf(t, parts[row%len(parts)], row/len(parts), 1), 17) {
					exponents = append(exponents, block[0])
					code := func(i int) byte { return block[1+i%16] >> (i / 16 * 4) & 15 }
					for i := 0; i < 32; i += 2 {
						codes = append(codes, code(i)|code(i+1)<<4)
					}
				}
			}
			add := func(suffix string, data []byte, shape ...int) {
				tensors = append(tensors, tensor.Tensor{
					Name: fmt.Sprintf("model.layers.%d.mlp.experts.%s_proj%s%s", layer, name, infix, suffix), Type: "U8", Shape: shape,
					Data: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))),
				})
			}
			experts, rows, blocks := m.Mixture.Experts, len(parts)*parts[0].Rows/m.Mixture.Experts, parts[0].Cols/32
			add("_blocks", codes, experts, rows, blocks, 16)
			add("_scales", exponents, experts, rows, blocks)
		}
	}
	return tensors
}

func TestMXFP4ExpertsLoadFromAFolder(t *testing.T) {
	m := wideGPTOSS(packedExperts)
	for _, infix := range []string{"", "_blocks"} {
		folder := writeFolder(t, m, mxfp4, replacedBy(packedTensors(t, m, infix)), 2)
		requireSame(t, m, open(t, folder, "").Model)
		b := open(t, folder, "Q8_0").Blocks[1]
		require.Equal(t, []quant.Format{quant.Q8_0, quant.F32, quant.MXFP4}, []quant.Format{b.Query.Matrix.Format, b.Experts.Router.Matrix.Format, b.Experts.Up.Matrix.Format})
	}
	const scales = "model.layers.1.mlp.experts.down_proj_scales"
	tensors := packedTensors(t, m, "")
	for says, change := range map[string]edit{
		"is missing": without(scales), "has shape [5 64]": with(scales, "U8", 120, 5, 64), "has type BF16, not U8": with(scales, "BF16", 0, 5, 64, 19),
	} {
		requireRefusal(t, writeFolder(t, m, mxfp4, replacedBy(change(slices.Clone(tensors))), 1), scales, says)
	}
	require.ErrorIs(t, load(writeFolder(t, m, mxfp4, replacedBy(with(scales, "U8", 255, 5, 64, 19)(tensors)), 1), ""), quant.ErrNotFinite)
}

func TestTransposedExpertsMustBeFloats(t *testing.T) {
	const name = "model.layers.1.mlp.experts.down_proj"
	m := wideGPTOSS(synth.Uniform(quant.BF16))
	requireRefusal(t, writeFolder(t, m, nil, with(name, "Q8_0", 0, 5, m.Mixture.FeedForward, m.Width), 1), name, "must be floats")
}

func TestExpertsRowsDoNotDependOnHowTheyAreRead(t *testing.T) {
	floats, packed, qwen := wideGPTOSS(synth.Uniform(quant.BF16)), wideGPTOSS(packedExperts), mixed("qwen3moe", quant.F16)
	var pairs [][2]*model.Matrix
	add := func(m *model.Model, path string) {
		want, got := m.Blocks[1].Experts, open(t, path, "").Blocks[1].Experts
		pairs = append(pairs, [][2]*model.Matrix{{want.Gate.Matrix, got.Gate.Matrix}, {want.Up.Matrix, got.Up.Matrix}, {want.Down.Matrix, got.Down.Matrix}}...)
	}
	add(floats, writeFolder(t, floats, nil, unchanged, 1))
	add(packed, writeFolder(t, packed, mxfp4, replacedBy(packedTensors(t, packed, "")), 1))
	eachSpelling(t, qwen, func(path string) { add(qwen, path) })
	rapid.Check(t, func(t *rapid.T) {
		for _, pair := range pairs {
			first := rapid.IntRange(0, pair[0].Rows-1).Draw(t, "first")
			rows := rapid.IntRange(1, pair[0].Rows-first).Draw(t, "rows")
			require.True(t, bytes.Equal(rowsOf(t, pair[0], first, rows), rowsOf(t, pair[1], first, rows)), pair[1].Name)
		}
	})
}

func TestWhichLayersOfQwen3MoEHaveExpertsAndAWindow(t *testing.T) {
	m := mixed("qwen3moe", quant.F16)
	c, err := parse(t, m, object{"num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": []int{3}, "sliding_window": 9})
	require.NoError(t, err)
	require.Equal(t, []int{0, 2, 3, 4}, c.DenseLayers)
	require.Nil(t, c.PerLayer)
	c, err = parse(t, m, object{"use_sliding_window": true, "sliding_window": 9, "max_window_layers": 1})
	require.NoError(t, err)
	require.Equal(t, []int{9, 9}, []int{c.Layer(0).Window, c.Layer(1).Window})
}

// The first spelling is that of the published files, and the second that of transformers 5.
func TestEitherKeyGivesTheNumberOfExperts(t *testing.T) {
	m := mixed("qwen3moe", quant.F16)
	for _, changes := range []object{{"num_experts": 5, "num_local_experts": nil, "shared_expert_intermediate_size": 0}, {"num_local_experts": 5}} {
		c, err := parse(t, m, changes)
		require.NoError(t, err)
		require.Equal(t, m.Config, c)
	}
}

func TestGPTOSSHasItsYaRNWhereAFileLeavesKeysOut(t *testing.T) {
	m := mixed("gpt-oss", quant.F16)
	rope := func(truncate bool) model.Rope {
		c, err := parse(t, m, object{"rope_parameters": object{"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": truncate}})
		require.NoError(t, err)
		return c.Rope
	}
	require.NotEqual(t, rope(true), rope(false))
	require.Equal(t, rope(false), open(t, writeFolder(t, m, object{"rope_parameters": nil}, unchanged, 1), "").Rope)
	published := object{"gpt-oss.rope.scaling.type": "yarn", "gpt-oss.rope.scaling.factor": float32(32), "gpt-oss.rope.scaling.original_context_length": uint32(4096)}
	require.Equal(t, rope(false), open(t, writeGGUF(t, m, published, unchanged), "").Rope)
	published["gpt-oss.rope.scaling.yarn_truncate"] = true
	require.Equal(t, rope(true), open(t, writeGGUF(t, m, published, unchanged), "").Rope)
}

func TestOtherMixturesAreRefused(t *testing.T) {
	qwen, oss := mixed("qwen3moe", quant.F16), mixed("gpt-oss", quant.F16)
	for says, changes := range map[string]object{
		"expert_group_count is 4":        {"qwen3moe.expert_group_count": uint32(4)},
		"expert_gating_func is 2":        {"qwen3moe.expert_gating_func": uint32(2)},
		"expert_weights_scale is 2.5":    {"qwen3moe.expert_weights_scale": float32(2.5)},
		"expert_shared_count is 1":       {"qwen3moe.expert_shared_count": uint32(1)},
		"expert_count is missing":        {"qwen3moe.expert_count": nil},
		"expert_used_count cannot be":    {"qwen3moe.expert_used_count": []int32{1, 2}},
		"that a token uses is 0":         {"qwen3moe.expert_used_count": nil},
		"shape [5 64], but":              {"qwen3moe.expert_count": uint32(4)},
		`architecture "deepseek2" is no`: {"general.architecture": "deepseek2"},
	} {
		requireRefusal(t, writeGGUF(t, qwen, changes, unchanged), says)
	}
	requireRefusal(t, writeGGUF(t, small("qwen3", quant.F16, true), object{"qwen3.expert_count": uint32(8)}, unchanged), "not supported in a qwen3 model")
	for m, cases := range map[*model.Model]map[string]object{
		qwen: {
			"scoring_func is sigmoid":          {"scoring_func": "sigmoid"},
			"n_group is [8]":                   {"n_group": []int{8}},
			"that a token uses is 6":           {"num_experts_per_tok": 6},
			"number of experts is 100000":      {"num_local_experts": 100000},
			"both are multiples of 32":         {"moe_intermediate_size": 40},
			"decoder_sparse_step is 0":         {"decoder_sparse_step": 0},
			"quantization_config (mxfp4)":      mxfp4,
			`architecture "qwen2_moe" is not `: {"model_type": "qwen2_moe"},
		},
		oss: {
			"swiglu_limit is 10":                 {"swiglu_limit": 10},
			"swiglu_alpha is 1":                  {"swiglu_alpha": 1},
			"attention_bias is false":            {"attention_bias": false},
			"quantization_config (bitsandbytes)": {"quantization_config": object{"quant_method": "bitsandbytes"}},
		},
		mixed("granitemoe", quant.F16): {"shared expert is -1": {"shared_intermediate_size": -1}},
	} {
		for says, changes := range cases {
			requireRefusal(t, writeFolder(t, m, changes, unchanged, 1), "config.json", says)
		}
	}
}

func TestAMissingOrMisshapenExpertIsNamed(t *testing.T) {
	for _, architecture := range []string{"gpt-oss", "granitemoe"} {
		m := mixed(architecture, quant.F16)
		for _, each := range synth.FolderTensors(m) {
			if strings.Contains(each.Name, "layers.1.") {
				requireRefusal(t, writeFolder(t, m, nil, without(each.Name), 1), each.Name, "missing")
				requireRefusal(t, writeFolder(t, m, nil, with(each.Name, "F16", 0, 3, 5), 1), each.Name, "shape [3 5]")
			}
		}
	}
	m := mixed("qwen3moe", quant.F16)
	const up = "model.layers.1.mlp.experts.%d.up_proj.weight"
	for says, change := range map[string]edit{
		"3.up_proj.weight is missing":   without(fmt.Sprintf(up, 3)),
		"3.up_proj.weight has type F32": with(fmt.Sprintf(up, 3), "F32", 0, 32, 64),
		"5.up_proj.weight has no place": with(fmt.Sprintf(up, 5), "F16", 0, 32, 64),
	} {
		requireRefusal(t, writeFolder(t, m, nil, replacedBy(change(synth.Respelled(m, false, 2))), 1), says)
	}
}

// BenchmarkOpenManyExperts opens a folder with as many tensors as Qwen3-30B-A3B's.
func BenchmarkOpenManyExperts(b *testing.B) {
	c := synth.Tiny("qwen3moe")
	c.Width, c.Layers, c.Mixture.Experts, c.DenseLayers = 32, 48, 128, nil
	m := synth.New(c, synth.Options{Formats: synth.Uniform(quant.BF16)})
	folder := writeFolder(b, m, nil, replacedBy(synth.Respelled(m, false, 2)), 16)
	for b.Loop() {
		f, err := model.Open(filepath.Join(folder, "config.json"), "")
		require.NoError(b, err)
		f.Close()
	}
}

// BenchmarkReadExperts gives the rate at which a backend gets experts of gpt-oss's size from a folder in the page cache.
func BenchmarkReadExperts(b *testing.B) {
	c := synth.Tiny("gpt-oss")
	c.Width, c.FeedForward, c.Layers, c.Mixture.Experts, c.Mixture.FeedForward = 2880, 2880, 1, 2, 2880
	floats, packed := synth.New(c, synth.Options{Formats: synth.Uniform(quant.BF16)}), synth.New(c, synth.Options{Formats: packedExperts})
	for name, folder := range map[string]string{
		"BF16": writeFolder(b, floats, nil, unchanged, 1), "MXFP4": writeFolder(b, packed, mxfp4, replacedBy(packedTensors(b, packed, "")), 1),
	} {
		f, err := model.Open(folder, "")
		require.NoError(b, err)
		e := f.Blocks[0].Experts
		b.Run(name, func(b *testing.B) {
			rows := make([]byte, 64*e.Up.Matrix.RowBytes())
			b.SetBytes(3 * e.Up.Matrix.Bytes())
			for b.Loop() {
				for _, m := range []*model.Matrix{e.Gate.Matrix, e.Up.Matrix, e.Down.Matrix} {
					for row := 0; row < m.Rows && err == nil; row += 64 {
						err = m.Read(rows, row)
					}
				}
			}
			require.NoError(b, err)
		})
		f.Close()
	}
}

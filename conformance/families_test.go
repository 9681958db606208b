package conformance

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
)

// medianLimit bounds the median error of a log-probability, in F32.
const medianLimit = 0.01

// familyCase is a checkpoint as scripts/families.py saved it.
type familyCase struct {
	randomCheckpoint
	GGUF *converted // nil if llama.cpp's converter cannot write it
}

// converted is the file that the converter made, less the weights.
type converted struct {
	Str         map[string]string
	Int         map[string]uint32
	Float       map[string]float32
	Bool        map[string]bool
	List        map[string][]bool
	Ints        map[string][]int32
	RopeTensors map[string][]float32
	Rates       map[string][]float32 // of decay, before a loader rounds them
	Digest      string               // of every tensor's name and bytes
}

func readFamilyCase(t *testing.T, name string) familyCase {
	return readRecord[familyCase](t, filepath.Join("testdata", "families", name+".json"))
}

func (want truth) medianError(t *testing.T, m *model.Model) float64 {
	errors := want.errors(t, m)
	slices.Sort(errors)
	t.Logf("a median error of %.5f", errors[len(errors)/2])
	return errors[len(errors)/2]
}

// file writes the converter's file again, with m's weights. Our writer and our
// loader could share a mistake, so the tensors are held to the converter's digest.
func (c converted) file(t *testing.T, m *model.Model) string {
	spelling := 0
	if m.Architecture == "qwen35" { // the converter fuses its delta nets' matrices
		spelling = 1
	}
	tensors := slices.DeleteFunc(synth.Respelled(m, true, spelling), func(each tensor.Tensor) bool {
		return strings.HasPrefix(each.Name, "rope_") || c.Rates[each.Name] != nil
	})
	recorded := map[string][]float32{}
	maps.Copy(recorded, c.RopeTensors)
	maps.Copy(recorded, c.Rates)
	for name, values := range recorded {
		data, err := binary.Append(nil, binary.LittleEndian, values)
		require.NoError(t, err)
		tensors = append(tensors, tensor.Tensor{
			Name: name, Type: "F32", Shape: []int{len(values)}, Data: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))),
		})
	}
	slices.SortFunc(tensors, func(a, b tensor.Tensor) int { return strings.Compare(a.Name, b.Name) })
	hash := sha256.New()
	for _, each := range tensors {
		_, err := io.Copy(hash, io.MultiReader(strings.NewReader(each.Name), io.NewSectionReader(each.Data, 0, each.Data.Size())))
		require.NoError(t, err)
	}
	require.Equal(t, c.Digest, hex.EncodeToString(hash.Sum(nil)))

	metadata := gguf.Metadata{}
	addKeys(metadata, c.Str)
	addKeys(metadata, c.Int)
	addKeys(metadata, c.Float)
	addKeys(metadata, c.Bool)
	addKeys(metadata, c.List)
	addKeys(metadata, c.Ints)
	paths, err := gguf.WriteFile(filepath.Join(t.TempDir(), "converted.gguf"), metadata, tensors, 1)
	require.NoError(t, err)
	return paths[0]
}

func addKeys[T any](metadata gguf.Metadata, values map[string]T) {
	for key, value := range values {
		metadata[key] = value
	}
}

func TestFamiliesAgreeWithTransformers(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join("testdata", "families", "*.json"))
	require.NoError(t, err)
	unproven := maps.Clone(model.Families)
	// These keep each family's bits from drifting. Changing one means raising ref.ArithmeticVersion.
	pinned := readRecord[map[string]string](t, filepath.Join("testdata", "family_digests.json"))
	for _, path := range paths {
		c := readRecord[familyCase](t, path)
		if c.GGUF != nil {
			delete(unproven, c.GGUF.Str["general.architecture"])
		}
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		t.Run(name, func(t *testing.T) {
			m := openModel(t, c.folder(t), "F32")
			require.Less(t, c.medianError(t, m), medianLimit)
			digest := logitsDigest(t, "", m, c.Texts)
			require.Equal(t, pinned[name], digest)
			if c.GGUF != nil {
				fromGGUF := openModel(t, c.GGUF.file(t, m), "")
				require.Equal(t, digest, logitsDigest(t, "", fromGGUF, c.Texts))
			}
		})
	}
	require.Empty(t, unproven, "every family needs a case in scripts/families.py")
}

// Each row changes one setting in config.json, or takes it out.
func TestFamiliesDisagreeWithASettingOff(t *testing.T) {
	for _, off := range []struct{ checkpoint, from, to string }{
		{"smollm3", `\[1,1,1,0\]`, "[1,1,1,1]"},
		{"smollm3-listed", `"no_rope_layers":\[0,1\],`, ""},
		{"smollm3-listed", `"yarn"`, `"default"`},
		{"granite", `"embedding_multiplier":3.0,`, ""},
		{"granite", `"attention_multiplier":0.25`, `"attention_multiplier":0.1767767`}, // 1/√d
		{"granite", `"residual_multiplier":0.6,`, ""},
		{"granite", `"logits_scaling":1.7,`, ""},
		{"qwen3-yarn", `"yarn"`, `"linear"`},
		{"qwen3-yarn", `"factor"`, `"attention_factor":1,"factor"`},
		{"qwen2-yarn-tuned", `"attention_factor":1.5,`, ""},
		{"qwen2-yarn-tuned", `"beta_fast":4.0,`, ""},
		{"qwen2-yarn-tuned", `"beta_slow":2.0,`, ""},
		{"qwen2-yarn-tuned", `"truncate":false`, `"truncate":true`},
		{"ministral3", `"mscale_all_dim":0.25,`, ""},
		{"llama-longrope", `"factor":32.0,`, ""},
		{"llama-longrope", `"max_position_embeddings":512`, `"max_position_embeddings":64`}, // the short list
		{"phi3-longrope", `"long_factor"`, `"attention_factor":1,"long_factor"`},
		{"phi4", `"partial_rotary_factor":1.0`, `"partial_rotary_factor":0.75`},
		{"phi4", `"rms_norm_eps":0.0003,`, ""},
		{"ministral3", `"llama_4_scaling_beta":0.3`, `"llama_4_scaling_beta":0`},
		{"mistral", `"sliding_window":24`, `"sliding_window":25`},
		{"mistral", `"sliding_window":24`, `"sliding_window":null`},
		{"phi3-window", `"sliding_window":24`, `"sliding_window":23`},
		{"qwen2-window", `"full_attention"`, `"sliding_attention"`},
		{"phi4-mini", `"longrope"`, `"default"`},
		{"llava", `"rope_theta":3000.0`, `"rope_theta":10000`},
		{"gemma2", `"attn_logit_softcapping":2.0`, `"attn_logit_softcapping":null`},
		{"gemma2", `"final_logit_softcapping":6.0,`, ""},
		{"gemma2", `"sliding_window":24`, `"sliding_window":25`},
		{"gemma2-scaled", `"query_pre_attn_scalar":24`, `"query_pre_attn_scalar":64`},
		{"gemma2-scaled", `"layer_types":\[.*?\],`, ""},
		{"gemma3", `"final_logit_softcapping":6.0,`, ""},
		{"gemma3", `"linear"`, `"default"`},
		{"gemma3", `"rope_theta":200.0,`, ""},
		{"gemma3", `"sliding_window":24`, `"sliding_window":23`},
		{"gemma3-vision", `"query_pre_attn_scalar":64,`, ""},
		{"gemma4", `"final_logit_softcapping":6.0,`, ""},
		{"gemma4", `"partial_rotary_factor":0.25,`, ""},
		{"gemma4", `"rope_theta":200.0,`, ""},
		{"gemma4-unified", `"rope_theta":3000.0,`, ""},
		{"gemma4-edge", `"sliding_window":24,`, ""},
		{"gemma4-moe", `"top_k_experts":3`, `"top_k_experts":4`},
		{"granitemoe", `"num_experts_per_tok":3,`, ""},
		{"granitemoe", `"residual_multiplier":0.6,`, ""},
		{"mixtral", `"num_experts_per_tok":3,`, ""},
		{"mixtral-stacked", `"sliding_window":24,`, ""},
		{"qwen3moe", `"norm_topk_prob":true,`, ""},
		{"qwen3moe", `"num_experts_per_tok":2`, `"num_experts_per_tok":3`},
		{"qwen3moe-sparse", `"norm_topk_prob":false`, `"norm_topk_prob":true`},
		{"qwen3moe-sparse", `"use_sliding_window":true,`, ""},
		{"gpt-oss", `"num_experts_per_tok":3,`, ""},
		{"gpt-oss", `"sliding_window":24,`, ""},
		{"gpt-oss", `"sliding_attention","full_attention"`, `"full_attention","sliding_attention"`},
		{"gpt-oss", `"truncate":false`, `"truncate":true`},
		{"qwen35", `"partial_rotary_factor":0.5`, `"partial_rotary_factor":0.25`},
		{"qwen35", `"rope_theta":3000.0`, `"rope_theta":10000`},
		{"qwen35", `"rms_norm_eps":0.0003,`, ""},
		{"qwen35-yarn", `"yarn"`, `"default"`},
		{"qwen35moe", `"num_experts_per_tok":2`, `"num_experts_per_tok":3`},
		{"lfm2", `"norm_eps":0.003,`, ""},
		{"lfm2", `"rope_theta":3000.0,`, ""},
	} {
		t.Run(off.checkpoint+" "+off.from, func(t *testing.T) {
			c := readFamilyCase(t, off.checkpoint)
			c.Config = regexp.MustCompile(off.from).ReplaceAll(c.Config, []byte(off.to))
			require.Greater(t, c.medianError(t, openModel(t, c.folder(t), "F32")), medianLimit)
		})
	}
}

// These settings decide which tensors there are.
func TestFamiliesAreRefusedWithASettingOff(t *testing.T) {
	for _, off := range []struct{ checkpoint, key string }{
		{"granitemoe-shared", "shared_intermediate_size"}, {"granitemoe", "num_local_experts"}, {"gemma4-moe", "enable_moe_block"},
		{"qwen3moe", "moe_intermediate_size"}, {"qwen3moe-sparse", "mlp_only_layers"}, {"qwen3moe-sparse", "decoder_sparse_step"},
		{"qwen35", "layer_types"}, {"qwen35", "linear_num_value_heads"}, {"qwen35-yarn", "linear_conv_kernel_dim"},
		{"qwen35moe", "shared_expert_intermediate_size"}, {"lfm2", "layer_types"}, {"lfm2", "conv_L_cache"},
	} {
		c := readFamilyCase(t, off.checkpoint)
		c.Config = bytes.Replace(c.Config, []byte(off.key), []byte("other"), 1)
		_, err := model.Open(c.folder(t), "")
		require.Regexp(t, `tensor model\.|every layer is recurrent`, err, off)
	}
}

// A mistake in a block is made in the last one alone.
func TestFamiliesDisagreeWithAPlantedMistake(t *testing.T) {
	type plants = map[string]func(m *model.Model, b *model.Block)
	for checkpoint, mistakes := range map[string]plants{
		"phi4-mini": {
			"keys and values swapped": func(_ *model.Model, b *model.Block) { b.Key, b.Value = b.Value, b.Key },
			"gate and up swapped":     func(_ *model.Model, b *model.Block) { b.Gate, b.Up = b.Up, b.Gate },
			"the whole head rotated": func(m *model.Model, _ *model.Block) {
				m.Rope.Factors, m.Rope.Still = append(m.Rope.Factors, slices.Repeat([]float32{1}, m.Rope.Still)...), 0
			},
		},
		"gemma2": {
			"SiLU":                    func(m *model.Model, _ *model.Block) { m.GELU = false },
			"no embedding scale":      func(m *model.Model, _ *model.Block) { m.EmbeddingScale = 0 },
			"no norm after attention": func(_ *model.Model, b *model.Block) { b.PostAttentionNorm = nil },
			"no norm after the MLP":   func(_ *model.Model, b *model.Block) { b.PostFeedForwardNorm = nil },
		},
		"gemma3": {"head norms swapped": func(_ *model.Model, b *model.Block) { b.QueryNorm, b.KeyNorm = b.KeyNorm, b.QueryNorm }},
		"gemma4": {
			"scaled scores":    func(m *model.Model, _ *model.Block) { m.QueryScale.Factor = 0 },
			"no value norm":    func(m *model.Model, _ *model.Block) { m.NormValues = false },
			"no output scale":  func(m *model.Model, _ *model.Block) { m.Blocks[1].OutputScale = nil },
			"not proportional": func(m *model.Model, b *model.Block) { m.PerLayer[b.Index].Rope.Proportional = false },
		},
		"gemma4-moe": {
			"no scale on each expert":      func(_ *model.Model, b *model.Block) { b.Experts.Scales = nil },
			"routed by the experts' norm":  func(_ *model.Model, b *model.Block) { b.Experts.RouterNorm = b.Experts.Norm },
			"experts under the MLP's norm": func(_ *model.Model, b *model.Block) { b.Experts.Norm = b.FeedForwardNorm },
			"the two results' norms swapped": func(_ *model.Model, b *model.Block) {
				b.Experts.PostNorm, b.Experts.PostMLPNorm = b.Experts.PostMLPNorm, b.Experts.PostNorm
			},
		},
		"granitemoe-shared": {
			"no shared MLP":                func(_ *model.Model, b *model.Block) { b.Down = model.Linear{} },
			"experts' gate and up swapped": func(_ *model.Model, b *model.Block) { b.Experts.Gate, b.Experts.Up = b.Experts.Up, b.Experts.Gate },
		},
		"gpt-oss": {
			"no sinks":       func(_ *model.Model, b *model.Block) { b.Sinks = nil },
			"no clamps":      func(m *model.Model, _ *model.Block) { m.Mixture.Clamped = false },
			"no router bias": func(_ *model.Model, b *model.Block) { b.Experts.Router.Bias = nil },
			"no gate bias":   func(_ *model.Model, b *model.Block) { b.Experts.Gate.Bias = nil },
			"no up bias":     func(_ *model.Model, b *model.Block) { b.Experts.Up.Bias = nil },
			"no down bias":   func(_ *model.Model, b *model.Block) { b.Experts.Down.Bias = nil },
		},
		"qwen35": {
			"beta and decay swapped": func(_ *model.Model, b *model.Block) { b.Mixer.Beta, b.Mixer.Decay = b.Mixer.Decay, b.Mixer.Beta },
			"no decay":               func(_ *model.Model, b *model.Block) { clear(b.Mixer.DecayRate) },
			"no decay bias":          func(_ *model.Model, b *model.Block) { clear(b.Mixer.DecayBias) },
			"no gate on attention":   func(m *model.Model, _ *model.Block) { m.Blocks[1].AttentionGate = model.Linear{} },
			"a delta net's gain plus one": func(_ *model.Model, b *model.Block) {
				for i := range b.Mixer.Norm {
					b.Mixer.Norm[i]++
				}
			},
		},
		"qwen35moe": {"no gate on the shared expert": func(_ *model.Model, b *model.Block) { b.SharedGate = model.Linear{} }},
		"lfm2": {
			"the two gates swapped": func(_ *model.Model, b *model.Block) {
				b.Mixer.InGate, b.Mixer.OutGate = b.Mixer.OutGate, b.Mixer.InGate
			},
			"taps reversed": func(m *model.Model, b *model.Block) {
				for taps := range slices.Chunk(b.Mixer.Convolution, m.Recurrence.Taps) {
					slices.Reverse(taps)
				}
			},
		},
		"gemma4-edge": {
			"an earlier cache shared": func(m *model.Model, b *model.Block) { m.PerLayer[b.Index].From = 1 },
			"no layer embeddings":     func(m *model.Model, _ *model.Block) { m.LayerEmbeddingWidth = 0 },
			"no projection in them":   func(m *model.Model, _ *model.Block) { clear(m.LayerEmbeddings.Norm) },
			"no norm after them":      func(_ *model.Model, b *model.Block) { b.PostEmbeddingNorm = nil },
		},
	} {
		for name, plant := range mistakes {
			t.Run(name, func(t *testing.T) {
				c := readFamilyCase(t, checkpoint)
				m := openModel(t, c.folder(t), "F32")
				plant(m, &m.Blocks[m.Layers-1])
				require.Greater(t, c.medianError(t, m), medianLimit)
			})
		}
	}
}

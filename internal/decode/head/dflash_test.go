package head

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const blocks = "../blocks/"

// unreadable is a tensor's data that fails the test if it is read.
type unreadable struct{ t *testing.T }

func (u unreadable) ReadAt([]byte, int64) (int, error) {
	u.t.Error("a weight was read")
	return 0, errors.ErrUnsupported
}

func TestNoWeightOfAMisfitIsRead(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(published, "[em][ae]*"))
	require.NoError(t, err)
	more, err := filepath.Glob(filepath.Join(published, blocks, "d*"))
	require.NoError(t, err)
	paths = append(paths, more...)
	require.Greater(t, len(paths), 20)
	for _, path := range paths {
		c := open(t, path)
		for i := range c.Tensors {
			c.Tensors[i].Data = io.NewSectionReader(unreadable{t}, 0, 1<<20)
		}
		_, err := Load(c, Detect(c), "", target(64, 48, 8))
		assert.ErrorContains(t, err, "they differ in hidden size, so", path)
	}
}

func TestAMisfitBlockSaysWhatDiffers(t *testing.T) {
	_, err := load(t, filepath.Join(published, blocks+"dflash"), target(32, 320, 12))
	assert.Regexp(t, `a model with 8 layers, hidden size 32 and 48 tokens.* 320 tokens and 12 layers; they differ in vocabulary and number of layers`, err)
	_, err = load(t, filepath.Join(published, blocks+"dspark-gguf"), target(32, 320, 6))
	assert.Regexp(t, `48 tokens, and reads the inputs of layers \[1 4 7\].* they differ in vocabulary and number of layers`, err)
}

func TestABlockSharesTheTargetsMatrices(t *testing.T) {
	m := target(32, 48, 8)
	for _, name := range []string{"dflash", "dflash2-gguf", "dflash2-speculators", "dspark-deepspec"} {
		h, err := load(t, filepath.Join(published, blocks+name), m)
		require.NoError(t, err)
		assert.Same(t, m.Output, h.(*DFlash).output, name)
		assert.Equal(t, name != "dspark-deepspec", m.Embedding == h.(*DFlash).embedding, "%s: only DeepSpec's has an embedding, which is never resident", name)
	}
}

// inner is a change to a key of dflash_config in the drafters of z-lab's form.
func inner(key string, value any) map[string]any {
	return map[string]any{"dflash_config": map[string]any{
		"mask_token_id": 47, "target_layer_ids": []int{0, 3, 5}, "block_size": 5,
		"conv_kernel_size": 3, "conv_group_size": 8, "selector_rank": 8, "selector_top_k": 12, key: value,
	}}
}

func TestWhichLayersOfABlockAreCausal(t *testing.T) {
	for _, c := range []struct {
		name    string
		changes map[string]any
		causal  []bool
		windows []int
	}{
		{"dflash-window", nil, []bool{true, false}, []int{7, 0}},
		{"dflash-window", map[string]any{"sliding_window": 4096}, []bool{true, false}, []int{0, 0}},
		{"dflash-window", map[string]any{"is_causal": true}, []bool{true, true}, []int{7, 0}},
		{"dflash2", inner("use_swa", true), []bool{false, false}, []int{7, 7}},
		{"dflash2", inner("swa_window_size", 9), []bool{false, false}, []int{9, 0}},
		{"dflash-speculators", map[string]any{"sliding_window_non_causal": true}, []bool{false, false}, []int{100, 0}},
	} {
		h, err := load(t, edited(t, blocks+c.name, c.changes), target(32, 48, 8))
		require.NoError(t, err)
		d := h.(*DFlash)
		assert.Equal(t, c.causal, []bool{d.layers[0].causal, d.layers[1].causal}, c)
		assert.Equal(t, c.windows, []int{d.Config.Layer(0).Window, d.Config.Layer(1).Window}, c)
	}
}

func TestBlockRefusals(t *testing.T) {
	for _, c := range []struct {
		name    string
		changes map[string]any
		want    string
	}{
		{"dflash2", inner("block_size", 1), "block_size is 1, and must be from 2 to 64"},
		{"dflash2", inner("block_size", 65), "block_size is 65"},
		{"dflash2", inner("block_size", "five"), "config.json.*block_size"},
		{"dflash2", inner("mask_token_id", nil), "mask_token_id is missing"},
		{"dflash2", inner("mask_token_id", 48), "outside the vocabulary of 48"},
		{"dflash2", inner("target_layer_ids", []int{0}), `fc.weight has shape \[32 96\]`},
		{"dflash2", inner("conv_kernel_size", 6), "conv_kernel_size is 6, in a block of 5"},
		{"dflash2", inner("conv_kernel_size", nil), "has no place"},
		{"dflash2", inner("conv_group_size", 0), "does not divide"},
		{"dflash2", inner("selector_top_k", -1), "must be positive"},
		{"dflash2", inner("output_multiplier", -1), "out of range"},
		{"dflash2", inner("attention_value_scale", 0.5), "attention_value_scale is not supported"},
		{"dflash", map[string]any{"num_target_layers": nil}, "names none of the target's layers"},
		{"dflash", map[string]any{"rope_is_neox_style": false}, "convert the drafter to GGUF"},
		{"dspark-speculators", map[string]any{"markov_head_type": "rnn"}, `markov_head_type "rnn"`},
		{"dspark-speculators", map[string]any{"speculators_model_type": "peagle"}, `"peagle" is not supported`},
	} {
		_, err := load(t, edited(t, blocks+c.name, c.changes), target(32, 48, 8))
		assert.Regexp(t, c.want, err)
	}

	folder := edited(t, blocks+"dflash", nil)
	require.NoError(t, os.WriteFile(filepath.Join(folder, "mask_embedding.pt"), nil, 0o600))
	_, err := load(t, filepath.Join(folder, "model.safetensors"), target(32, 48, 8))
	assert.ErrorContains(t, err, "mask_embedding.pt beside it")

	for key, value := range map[string]any{"attention.value_scale": float32(2), "block_size": "five", "attention.causal": uint8(1)} {
		c := open(t, filepath.Join(published, blocks+"dflash-gguf"))
		c.GGUF.Metadata["dflash."+key] = value
		_, err := Load(c, KindDFlash, "", target(32, 48, 8))
		assert.ErrorContains(t, err, key)
	}
}

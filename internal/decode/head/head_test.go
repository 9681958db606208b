package head

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/safetensors"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// What the heads compute is tested in package conformance, on the same files.
const published = "../../../conformance/testdata/heads"

func target(width, vocabulary, layers int) *model.Model {
	c := synth.Tiny("llama")
	c.Width, c.Vocabulary, c.Layers = width, vocabulary, layers
	return synth.New(c, synth.Options{})
}

func open(t *testing.T, path string) *model.Checkpoint {
	c, err := model.OpenCheckpoint(path)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func load(t *testing.T, path string, target *model.Model) (Head, error) {
	c := open(t, path)
	return Load(c, Detect(c), "", target)
}

// edited returns a copy of a head, with other values in its config.json.
func edited(t *testing.T, name string, changes map[string]any) string {
	folder := t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS(filepath.Join(published, name))))
	path := filepath.Join(folder, "config.json")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var config map[string]any
	require.NoError(t, json.Unmarshal(text, &config))
	maps.Copy(config, changes)
	text, err = json.Marshal(config)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return folder
}

func TestTheKindIsReadFromTheTensors(t *testing.T) {
	for name, want := range map[string]Kind{
		"target": "", "medusa": KindMedusa, "medusa/medusa_lm_head.pt": KindMedusa, "medusa-vllm": KindMedusa,
		"eagle": KindEagle, "eagle3-safeailab": KindEagle3, "eagle3-deep": KindEagle3, "eagle3-gguf/head.gguf": KindEagle3,
		"../blocks/dflash": KindDFlash, "../blocks/dflash2-speculators": KindDFlash, "../blocks/dspark-gguf": KindDFlash,
	} {
		assert.Equal(t, want, Detect(open(t, filepath.Join(published, name))), name)
	}
}

func TestAMisfitNamesBothShapes(t *testing.T) {
	for _, name := range []string{"medusa", "medusa-vllm", "eagle", "eagle3-specforge", "eagle3-speculators", "eagle3-gguf"} {
		_, err := load(t, filepath.Join(published, name), target(64, 48, 8))
		assert.Regexp(t, name+`.* hidden size 32 and 48 tokens.*the target has hidden size 64, 48 tokens`, err)
		_, err = load(t, filepath.Join(published, name), target(32, 320, 8))
		assert.Regexp(t, `hidden size 32 and 48 tokens.*the target has hidden size 32, 320 tokens`, err, name)
	}
	_, err := load(t, filepath.Join(published, "eagle3-speculators"), target(32, 48, 6))
	assert.Regexp(t, `layers \[1 3 6\], but the target .* 6 layers`, err)
	_, err = load(t, filepath.Join(published, "eagle3-safeailab"), target(32, 48, 2))
	assert.Regexp(t, `layers \[2 1 -1\], but the target .* 2 layers`, err)
}

func TestAVocabularyMayBePadded(t *testing.T) {
	for _, rows := range []int{1000, 1016} {
		h, err := load(t, edited(t, "eagle3-angelslim", map[string]any{"vocab_size": 1008}), target(32, rows, 8))
		require.NoError(t, err)
		assert.Len(t, h.Link().Columns, rows)
	}
}

func TestTapsAreCountedAsEachTrainerDoes(t *testing.T) {
	const key = "eagle_aux_hidden_state_layer_ids"
	for _, c := range []struct {
		changes map[string]any
		want    []int
	}{
		{nil, []int{2, 14, 25}},
		{map[string]any{key: nil, "eagle_config": nil}, []int{2, 14, 25}},
		{map[string]any{key: []int{3, 9, 20}}, []int{3, 9, 20}},
		{map[string]any{"eagle_config": map[string]any{key: []int{3, 9, 20}}}, []int{4, 10, 21}},
	} {
		h, err := load(t, edited(t, "eagle3-safeailab", c.changes), target(32, 48, 28))
		require.NoError(t, err)
		assert.Equal(t, c.want, h.Link().Taps)
	}
}

func TestNormOutputMeansWhatItsTrainerMeant(t *testing.T) {
	for _, c := range []struct {
		name                string
		normOutput          bool
		normedState, normed bool // what the next step takes, and what the output matrix does
	}{
		{"eagle3-specforge", true, false, true},
		{"eagle3-specforge", false, false, false},
		{"eagle3-speculators", true, true, true},
		{"eagle3-speculators", false, false, true},
		{"eagle3-angelslim", true, true, true},
		{"eagle3-angelslim", false, false, true},
	} {
		h, err := load(t, edited(t, c.name, map[string]any{"norm_output": c.normOutput}), target(32, 48, 8))
		require.NoError(t, err)
		p := &ref.Program{}
		x := p.Input(ref.Shape{Width: 32})
		state, final := h.(*Eagle).leave(p, x)
		assert.Equal(t, []bool{c.normedState, c.normed}, []bool{state != x, final != x}, c)
	}
}

func TestLegacyMedusaSharesTheTargetsOutputMatrix(t *testing.T) {
	m := target(32, 48, 8)
	h, err := load(t, filepath.Join(published, "medusa-legacy"), m)
	require.NoError(t, err)
	require.Equal(t, 3, h.(*Medusa).Heads(), "its config.json says 2")
	for _, head := range h.(*Medusa).heads {
		assert.Same(t, m.Output, head.output)
	}
}

func TestOneCheckpointMayHoldTargetAndMedusa(t *testing.T) {
	whole := open(t, filepath.Join(published, "target"))
	require.NoError(t, whole.Add(filepath.Join(published, "medusa-whole", "model.safetensors"), safetensors.Parse))
	m, err := model.Load(whole, "")
	require.NoError(t, err)
	h, err := Load(whole, Detect(whole), "", m)
	require.NoError(t, err)
	assert.Equal(t, 3, h.(*Medusa).Heads())
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		name    string
		changes map[string]any
		want    string
	}{
		{"eagle", map[string]any{"intermediate_size": 64}, `gate_proj.weight has shape \[32 32\], but .* \[64 32\]`},
		{"eagle", map[string]any{"num_hidden_layers": 1000}, `layers.1.* is missing`},
		{"eagle", map[string]any{"hidden_size": "wide"}, `config.json.*hidden_size`},
		{"eagle3-speculators", map[string]any{"norm_before_fc": false}, `input_norm.weight has no place`},
		{"eagle3-speculators", map[string]any{"fc_norm": true}, `fc_norm.0.weight is missing`},
		{"eagle3-speculators", map[string]any{"speculators_model_type": "dflash"}, `"dflash" is not supported`},
		{"eagle3-speculators", map[string]any{"eagle_aux_hidden_state_layer_ids": []int{1}}, `fc.weight has shape \[32 96\]`},
		{"eagle3-speculators", map[string]any{"target_hidden_size": 4096}, `hidden size 4096 and`},
	} {
		_, err := load(t, edited(t, c.name, c.changes), target(32, 48, 8))
		assert.Regexp(t, c.want, err)
	}

	_, err := load(t, edited(t, "eagle3-angelslim", map[string]any{"vocab_size": 20}), target(32, 20, 8))
	assert.ErrorContains(t, err, "outside the vocabulary of 20")

	bare := edited(t, "eagle", nil)
	require.NoError(t, os.Remove(filepath.Join(bare, "config.json")))
	_, err = load(t, bare, target(32, 48, 8))
	assert.ErrorContains(t, err, "put the head's config.json beside its weights")
}

func TestAHeadWithAWindowIsRefusedInEitherForm(t *testing.T) {
	const want = "a draft head with a sliding window (sliding_window 8) is not supported"
	for _, name := range []string{"eagle", "eagle3-specforge"} {
		_, err := load(t, edited(t, name, map[string]any{"sliding_window": 8}), target(32, 48, 8))
		assert.ErrorContains(t, err, want)
	}
	c := open(t, filepath.Join(published, "eagle3-gguf"))
	c.GGUF.Metadata["eagle3.attention.sliding_window"] = uint32(8)
	_, err := Load(c, KindEagle3, "", target(32, 48, 8))
	assert.ErrorContains(t, err, want)
}

func TestNoHeadLoadsAsAnotherKind(t *testing.T) {
	for _, name := range []string{"target", "medusa", "eagle", "eagle3-specforge", "eagle3-deep", "eagle3-gguf", "../blocks/dflash", "../blocks/dflash-gguf"} {
		c := open(t, filepath.Join(published, name))
		for _, kind := range []Kind{KindMedusa, KindEagle, KindEagle3, KindDFlash} {
			_, err := Load(c, kind, "", target(32, 48, 8))
			assert.Equal(t, kind == Detect(c), err == nil, "%s as %s: %v", name, kind, err)
		}
	}
}

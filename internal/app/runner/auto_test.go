package runner

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/file/hub/hubtest"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

const qwensDraft = "z-lab/Qwen3-4B-DFlash-b16"

// serveDraft puts a small DFlash on a mock hub, as the one known for Qwen3-4B.
func serveDraft(t *testing.T) *hubtest.Mock {
	files := map[string]string{}
	for _, name := range []string{"config.json", "model.safetensors"} {
		data, err := os.ReadFile(filepath.Join("../../../conformance/testdata/blocks/dflash", name))
		require.NoError(t, err)
		files[name] = string(data)
	}
	return hubtest.New(t, qwensDraft, files)
}

// writeTarget writes a model that the draft fits if it has 8 layers.
func writeTarget(t *testing.T, name string, layers int) string {
	c := synth.Tiny("qwen3")
	c.Width, c.Vocabulary, c.Layers = 32, 48, layers
	paths, err := synth.WriteGGUF(filepath.Join(t.TempDir(), name), synth.New(c, synth.Options{}), 1)
	require.NoError(t, err)
	return paths[0]
}

// openAuto returns the kind of the draft that -md auto gives, and the notices.
func openAuto(t *testing.T, config Config) (draft.Kind, string) {
	var notices []string
	config.Draft, config.Notice = "auto", func(line string) { notices = append(notices, line) }
	r, err := Open(t.Context(), config)
	require.NoError(t, err)
	defer r.Close()
	return r.DraftKind(), strings.Join(notices, "\n")
}

func TestAutoFetchesTheKnownDraftOnce(t *testing.T) {
	mock, config := serveDraft(t), Config{Model: writeTarget(t, "Qwen3-4B-Q4_K_M.gguf", 8)}
	kind, notices := openAuto(t, config)
	assert.Equal(t, draft.DFlash, kind)
	assert.Equal(t, "-md auto: using "+qwensDraft+":Q8_0", notices)
	assert.Len(t, mock.Downloads(), 2)

	config.Offline = true
	kind, _ = openAuto(t, config)
	assert.Equal(t, draft.DFlash, kind)
}

// cramped is a backend that has no room for a draft.
type cramped struct{ ref.Scalar }

func (c cramped) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	if len(w.Draft) > 0 {
		return nil, errors.New("out of memory")
	}
	return c.Scalar.Load(ctx, w)
}

func TestAutoGoesOnWithout(t *testing.T) {
	known, unknown := writeTarget(t, "Qwen3-4B.gguf", 8), writeTarget(t, "mine.gguf", 8)
	only := func(kinds ...draft.Kind) draft.Settings { return draft.Settings{Kinds: kinds} }
	for _, c := range []struct {
		config    Config
		reason    string
		downloads int
	}{
		{Config{Model: unknown}, "no drafter is known for mine", 0},
		{Config{Model: unknown, Speculation: only(draft.DFlash)}, "no drafter is known for mine", 0},
		{Config{Model: known, Speculation: only(draft.Eagle3, draft.Ngram)}, "the known drafter, .* is of the kind dflash", 0},
		{Config{Model: known, Offline: true}, qwensDraft + ".* no whole copy in the cache", 0},
		{Config{Model: writeTarget(t, "Qwen3-8B.gguf", 8)}, "z-lab/Qwen3-8B-DFlash-b16", 0},
		{Config{Model: writeTarget(t, "Qwen3-4B.gguf", 9)}, ".* they differ in number of layers", 2},
		{Config{Model: known, Open: func(device.Settings) (ref.Backend, error) { return cramped{}, nil }}, "out of memory", 2},
	} {
		mock := serveDraft(t)
		kind, notices := openAuto(t, c.config)
		assert.Empty(t, kind)
		assert.Regexp(t, "-md auto: going on without a draft: "+c.reason, notices)
		assert.Len(t, mock.Downloads(), c.downloads)
	}
}

func TestAutoReadsTheModelsOwnFiles(t *testing.T) {
	serveDraft(t)
	l := newLoader(Config{Model: writeTarget(t, "model.gguf", 8)})
	defer l.close()
	c, err := l.load(t.Context())
	require.NoError(t, err)
	l.target.GGUF.Metadata["general.name"] = "Qwen3 4B"
	require.NoError(t, l.addKnownDraft(t.Context(), &c))
	assert.NotNil(t, c.Draft)

	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "config.json"), []byte(`{"_name_or_path": "Qwen/Qwen3-8B"}`), 0o600))
	l = &loader{target: &model.File{Checkpoint: &model.Checkpoint{Folder: folder}}}
	assert.Contains(t, l.targetNames(), "Qwen/Qwen3-8B")
}

package runner

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/ref"
	"github.com/lockstep/lockstep/ref/cpu"
)

func seeded(architecture string, seed uint64) *model.Model {
	return synth.New(synth.Tiny(architecture), synth.Options{Seed: seed, Formats: synth.Uniform(quant.BF16), Tied: architecture == "llama"})
}

const ownTemplate = "{% for m in messages %}{{ m.content }}{% endfor %}"

// stored writes a file that is older than any clock's tick.
func stored(t *testing.T, m *model.Model, shards int, change func(gguf.Metadata)) string {
	metadata := synth.Metadata(m)
	if metadata["tokenizer.chat_template"] = ownTemplate; change != nil {
		change(metadata)
	}
	paths, err := gguf.WriteFile(filepath.Join(t.TempDir(), "m.gguf"), metadata, synth.Tensors(m), shards)
	require.NoError(t, err)
	require.NoError(t, os.Chtimes(paths[0], longAgo, longAgo))
	return paths[0]
}

var longAgo = time.Unix(1e9, 0)

func identityOf(t *testing.T, c Config) Identity {
	r, err := Open(t.Context(), c)
	require.NoError(t, err)
	require.NoError(t, r.Close())
	require.Regexp(t, `^lockstep-a\d+-`+r.Identity.Hash()[:16]+"$", r.Fingerprint())
	return r.Identity
}

func TestTheIdentityFollowsTheModelAndNothingElse(t *testing.T) {
	m := seeded("llama", 1)
	path := stored(t, m, 1, nil)
	want := identityOf(t, Config{Model: path})
	// Receipts hold these, so they never change.
	assert.Equal(t, Identity{
		Weights:   "cfcb6604fdc3463041fbbee8a36107bd0493559d10d880b4975248d42ed97c46",
		Tokenizer: "21fa60b66ee45fb2b8d769f8451331a82466886bbfcad74b36a1603acaaef540",
		Template:  "c4798c28bafeb00de7f06b496f09573ae79381732bd7fa50ea6e9936310978e5",
	}, want)
	assert.Equal(t, "827dbaefb04800ab29cb1b8b6070d4a4424f88a50da204be26147bad98009470", want.Hash())

	templateFile := func(text string) string {
		path := filepath.Join(t.TempDir(), "t.jinja")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	same := []Config{
		{Model: stored(t, m, 3, func(m gguf.Metadata) { m["general.name"] = "another" })},
		{Model: path, Context: 128, Batch: 7, Parallel: 3},
		{Model: path, Draft: stored(t, seeded("llama", 2), 1, nil)},
		{Model: path, TemplateFile: templateFile(ownTemplate + "\n")},
	}
	narrow := identityOf(t, Config{Model: path + ":Q8_0"})
	for i, tier := range cpu.Tiers() {
		on := device.Settings{Device: "cpu:" + tier, Threads: 1 + i}
		same = append(same, Config{Model: path, Device: on})
		require.Equal(t, narrow, identityOf(t, Config{Model: path + ":Q8_0", Device: on}), tier)
	}
	for _, c := range same {
		require.Equal(t, want, identityOf(t, c), "%+v", c)
	}

	other := seeded("llama", 1)
	for _, b := range other.Blocks {
		down := b.Down.Matrix
		data := make([]byte, down.Bytes())
		require.NoError(t, down.Read(data, 0))
		clear(data[:down.Rows*100/256*down.RowBytes()])
		*down = *model.InMemory(down.Name, down.Format, down.Rows, down.Cols, data)
	}
	withKey := func(key string, value any) string { return stored(t, m, 1, func(m gguf.Metadata) { m[key] = value }) }
	weights, tokenizer, template := [3]bool{true}, [3]bool{1: true}, [3]bool{2: true}
	hashes := map[string]bool{want.Hash(): true}
	for name, c := range map[string]struct {
		Config
		changes [3]bool
	}{
		"some rows":      {Config{Model: stored(t, other, 1, nil)}, weights},
		"quantized":      {Config{Model: path + ":Q8_0"}, weights},
		"a setting":      {Config{Model: withKey("llama.rope.freq_base", float32(5e5))}, weights},
		"a merge":        {Config{Model: withKey("tokenizer.ggml.merges", synth.Metadata(m)["tokenizer.ggml.merges"].([]string)[1:])}, tokenizer},
		"its template":   {Config{Model: withKey("tokenizer.chat_template", ownTemplate+":")}, template},
		"one for tools":  {Config{Model: withKey("tokenizer.chat_template.tool_use", ownTemplate+":")}, template},
		"a user's":       {Config{Model: path, TemplateFile: templateFile(chat.ChatML)}, template},
		"none, when raw": {Config{Model: path, NoTemplate: true}, template},
	} {
		got := identityOf(t, c.Config)
		require.Equal(t, c.changes, [3]bool{got.Weights != want.Weights, got.Tokenizer != want.Tokenizer, got.Template != want.Template}, name)
		require.Equal(t, c.NoTemplate, got.Template == "", name)
		require.False(t, hashes[got.Hash()], name)
		hashes[got.Hash()] = true
	}
}

func replyOf(t *testing.T, r *Runner) (engine.Result, error) {
	r.ForgetPrompts()
	stream, err := r.Submit(t.Context(), engine.Request{
		Prompt: []int32{1, 2, 3}, MaxTokens: 4, Sampling: sample.Defaults(), Digest: true, Speculation: &draft.Settings{Kinds: []draft.Kind{draft.None}},
	})
	require.NoError(t, err)
	return stream.Result()
}

func copyOver(t *testing.T, from, to string) {
	data, err := os.ReadFile(from)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(to, data, 0o600))
}

func TestAChangedFileGivesTheSameReplyOrSaysSo(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file shrink or go")
	}
	for _, architecture := range []string{"llama", "gemma4"} {
		original, other := stored(t, seeded(architecture, 1), 1, nil), stored(t, seeded(architecture, 2), 1, nil)
		for _, c := range []Config{{}, {Device: device.Settings{Device: "cpu:scalar"}}, {Anonymous: true}} {
			for name, change := range map[string]struct {
				do    func(path string)
				fails bool
			}{
				"overwritten": {func(path string) { copyOver(t, other, path) }, true},
				"truncated":   {func(path string) { require.NoError(t, os.Truncate(path, 0)) }, true},
				"rewritten":   {func(path string) { copyOver(t, original, path) }, c.Anonymous},
				"replaced": {func(path string) {
					copyOver(t, other, path+".new")
					require.NoError(t, os.Rename(path+".new", path))
				}, false},
				"backdated": {func(path string) {
					if copyOver(t, other, path); !c.Anonymous {
						require.NoError(t, os.Chtimes(path, longAgo, longAgo))
					}
				}, true},
			} {
				c.Model = filepath.Join(t.TempDir(), "m.gguf")
				copyOver(t, original, c.Model)
				require.NoError(t, os.Chtimes(c.Model, longAgo, longAgo))
				r, err := Open(t.Context(), c)
				require.NoError(t, err)
				before, err := replyOf(t, r)
				require.NoError(t, err)

				change.do(c.Model)
				if after, err := replyOf(t, r); change.fails {
					require.ErrorIs(t, err, mapped.ErrChanged, name)
					require.ErrorContains(t, err, c.Model, name)
					require.ErrorIs(t, r.Health(), mapped.ErrChanged, name)
				} else {
					require.NoError(t, err, name)
					require.Equal(t, before.Digest, after.Digest, name)
				}
				require.NoError(t, r.Close())
			}
		}
	}
}

// interrupted does something after the headers are read, and before the weights are.
type interrupted struct {
	ref.Scalar
	do func()
}

func (i interrupted) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	i.do()
	return i.Scalar.Load(ctx, w)
}

func TestAFileThatChangesDuringTheLoadIsRefused(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file shrink")
	}
	other := stored(t, seeded("llama", 2), 1, nil)
	for _, change := range []func(path string){
		func(path string) { copyOver(t, other, path) },
		func(path string) { require.NoError(t, os.Truncate(path, 1<<16)) },
	} {
		path := stored(t, seeded("llama", 1), 1, nil)
		_, err := Open(t.Context(), Config{Model: path, Open: func(device.Settings) (ref.Backend, error) {
			return interrupted{do: func() { change(path) }}, nil
		}})
		require.ErrorIs(t, err, mapped.ErrChanged)
	}
}

package runner

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

const mtpFiles = "../../../conformance/testdata/mtp/"

// rewrite writes one of the small targets as a GGUF file, which has a tokenizer. Unless change is nil, it gets an MTP layer.
func rewrite(t *testing.T, name string, change func(*model.MTP)) string {
	target, err := model.Open(mtpFiles+name, "")
	require.NoError(t, err)
	defer target.Close()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if change == nil {
		_, err = synth.WriteGGUF(path, target.Model, 1)
	} else {
		layer := synth.NewMTP(target.Config, synth.Options{})
		change(layer)
		err = synth.WriteWithMTP(path, target.Model, layer)
	}
	require.NoError(t, err)
	return path
}

func TestWhenAnMTPDrafts(t *testing.T) {
	whole, bare := rewrite(t, "qwen35", func(*model.MTP) {}), rewrite(t, "qwen35moe", nil)
	cut := rewrite(t, "qwen35", func(m *model.MTP) { m.StateNorm = nil })
	poisoned := rewrite(t, "qwen35", func(m *model.MTP) {
		f := m.Fusion.Matrix
		data := make([]byte, f.Bytes())
		f.Format.Quantize(data, slices.Repeat([]float32{float32(math.NaN())}, f.Rows*f.Cols))
		m.Fusion.Matrix = model.InMemory(f.Name, f.Format, f.Rows, f.Cols, data)
	})
	const without = "going on without the model's MTP layer: "
	for about, c := range map[string]struct {
		Config
		list            string
		kind            draft.Kind
		notice, refusal string
	}{
		"by default":        {Config: Config{Model: whole}, kind: draft.MTP},
		"by name":           {Config: Config{Model: whole}, list: "draft-mtp,ngram", kind: draft.MTP},
		"none":              {Config: Config{Model: cut}, list: "none"},
		"another list":      {Config: Config{Model: cut}, list: "ngram"},
		"another draft":     {Config: Config{Model: cut, Draft: whole}, kind: draft.Model},
		"another's layer":   {Config: Config{Model: cut, Draft: whole}, list: "mtp", kind: draft.MTP},
		"auto":              {Config: Config{Model: whole, Draft: "auto"}, kind: draft.MTP, notice: "its own MTP layer"},
		"auto and damaged":  {Config: Config{Model: cut, Draft: "auto"}, notice: "^" + without + ".*\n.*no drafter is known"},
		"named in vain":     {Config: Config{Model: whole, Draft: whole}, list: "mtp,draft", kind: draft.Model, notice: "mtp has no effect"},
		"a file of its own": {Config: Config{Model: bare, Draft: mtpFiles + "mtp-qwen35moe.gguf"}, kind: draft.MTP},
		"an assistant":      {Config: Config{Model: rewrite(t, "gemma4", nil), Draft: mtpFiles + "assistant:Q8_0"}, kind: draft.MTP},
		"no layer":          {Config: Config{Model: bare, Device: device.Settings{DraftLayers: new(1)}}, notice: "^-ngld has no effect without a draft$"},
		"its own devices":   {Config: Config{Model: whole, Device: device.Settings{DraftLayers: new(1)}}, kind: draft.MTP, notice: "^-ngld .* one CPU backend$"},
		"a missing tensor":  {Config: Config{Model: cut}, notice: without + ".*nextn.hnorm"},
		"a damaged matrix":  {Config: Config{Model: poisoned}, notice: without + ".*nextn.eh_proj"},
		"no memory":         {Config: Config{Model: whole, Open: func(device.Settings) (ref.Backend, error) { return cramped{}, nil }}, notice: without + "out of memory"},

		"named and damaged":       {Config: Config{Model: cut}, list: "mtp", refusal: "nextn.hnorm"},
		"named and absent":        {Config: Config{Model: bare}, list: "mtp", refusal: "has no MTP layer"},
		"for another target":      {Config: Config{Model: whole, Draft: mtpFiles + "assistant.gguf"}, refusal: "differ in architecture"},
		"a layer as a model":      {Config: Config{Model: mtpFiles + "mtp-qwen35moe.gguf"}, refusal: "give it with -md"},
		"an assistant as a model": {Config: Config{Model: mtpFiles + "assistant"}, refusal: "give it with -md"},
	} {
		t.Run(about, func(t *testing.T) {
			var notices []string
			var err error
			c.Speculation.Kinds, err = draft.ParseKinds(c.list)
			require.NoError(t, err)
			c.Offline, c.Notice = true, func(line string) { notices = append(notices, line) }
			r, err := Open(t.Context(), c.Config)
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			defer r.Close()
			assert.Equal(t, c.kind, r.DraftKind())
			assert.Regexp(t, cmp.Or(c.notice, "^$"), strings.Join(notices, "\n"))
		})
	}
}

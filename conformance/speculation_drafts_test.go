package conformance

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// withVocabulary returns m with its first so many tokens.
func withVocabulary(m *model.Model, size int) *model.Model {
	return relabelled(m, size, func(id int) int { return id })
}

// relabelled returns m with so many tokens, each of which is the old one that source names.
func relabelled(m *model.Model, size int, source func(id int) int) *model.Model {
	pick := func(matrix *model.Matrix) *model.Matrix {
		data := make([]byte, size*matrix.RowBytes())
		for id := range size {
			must(matrix.Read(data[id*matrix.RowBytes():][:matrix.RowBytes()], source(id)))
		}
		return model.InMemory(matrix.Name, matrix.Format, size, matrix.Cols, data)
	}
	result := *m
	result.Vocabulary, result.Embedding, result.Output = size, pick(m.Embedding), pick(m.Output)
	return &result
}

func requireAllAccepted(t require.TestingT, got reply) {
	require.Positive(t, got.Stats.Drafted)
	require.Equal(t, got.Stats.Drafted, got.Stats.Accepted)
}

func TestSelfDraftIsAlwaysAccepted(t *testing.T) {
	config := quickConfig(50)
	config.Draft = draftFor(config, config.Target)
	e := startEngine(t, config)
	rapid.Check(t, func(t *rapid.T) {
		e.t = t
		r := drawRequest(t, 50)
		r.Sampling.IgnoreEOS = true
		requireAllAccepted(t, e.equalsPlain(r, fixedDraft(rapid.IntRange(1, 9).Draw(t, "depth"), 1)))
	})
}

func TestStaleDrafter(t *testing.T) {
	config := quickConfig(50)
	config.Draft, config.Speculation, config.Parallel = draftFor(config, config.Target), fixedDraft(6, 1), 2
	e := startEngine(t, config)
	long := somePrompt(200, 50)
	for _, prompt := range [][]int32{long, somePrompt(3, 50), long, long[:130], long} {
		requireAllAccepted(t, e.reply(request(prompt, 40)))
	}

	// A prompt that fills the batch leaves no rows for drafts, which pauses them midway.
	stream, err := e.Submit(t.Context(), request(somePrompt(4, 50), 500))
	require.NoError(t, err)
	requireAllAccepted(t, e.reply(request(somePrompt(400, 50), 10)))
	paused, err := collect(stream)
	require.NoError(t, err)
	requireAllAccepted(t, paused)
}

func TestPaddedVocabulary(t *testing.T) {
	const tokens, fewer, more = 151_665, 151_936, 152_064
	large := tinyModel(more, 7)
	large, small, tok := withVocabulary(large, more), withVocabulary(large, fewer), tinyTokenizer(tokens)
	for _, pair := range [][2]*model.Model{{large, small}, {small, large}} {
		config := engine.Config{Backend: quickBackend(), Target: pair[0], Tokenizer: tok, Batch: 8}
		config.Draft = draftFor(config, pair[1])
		e := startEngine(t, config)
		r := request(somePrompt(5, tokens), 12)
		require.Positive(t, e.equalsPlain(r, fixedDraft(3, 2)).Stats.Accepted)
		e.equalsPlain(r, draft.Settings{})

		padding := int32(pair[0].Vocabulary - 1)
		r.Sampling.LogitBias = []sample.Bias{{Token: padding, Value: 100}}
		got := e.equalsPlain(r, fixedDraft(3, 2))
		require.Equal(t, slices.Repeat([]int32{padding}, 12), got.Tokens)
		require.Empty(t, got.Text)
	}
}

func TestNearlyTheSameVocabulary(t *testing.T) {
	config := quickConfig(320)
	r := request(somePrompt(5, 256), 60)
	r.Sampling.IgnoreEOS, r.Sampling.Seed = false, 1
	want := startEngine(t, config).reply(plain(r))
	require.Greater(t, len(want.Tokens), 10)

	for name, change := range map[string]func(*tokenizer.Vocabulary){
		"end token": func(v *tokenizer.Vocabulary) { v.EOS = want.Tokens[3] },
		"BOS":       func(v *tokenizer.Vocabulary) { v.AddBOS = true },
		"text":      func(v *tokenizer.Vocabulary) { v.Tokens[257] = "<|other|>" },
	} {
		vocabulary := tokenizer.Tiny(320)
		change(&vocabulary)
		tok, err := tokenizer.New(vocabulary)
		require.NoError(t, err)
		decoder, overlap, err := draft.NewDecoder(config.Target, tok, config.Target, config.Tokenizer)
		require.NoError(t, err)
		require.Empty(t, overlap, name)
		config.Draft, config.Speculation = decoder, fixedDraft(4, 1)
		got := startEngine(t, config).reply(r)
		require.NoError(t, got.differs(want), name)
		requireAllAccepted(t, got)
	}
}

// The draft is the target with the bytes in another order, and without the last merges.
func TestDraftWithAnotherTokenizer(t *testing.T) {
	config := quickConfig(320)
	vocabulary := tokenizer.Tiny(310)
	slices.Reverse(vocabulary.Tokens[:256])
	tok, err := tokenizer.New(vocabulary)
	require.NoError(t, err)
	shuffled := relabelled(config.Target, 310, func(id int) int {
		if id < 256 {
			return 255 - id
		}
		return id
	})
	decoder, overlap, err := draft.NewDecoder(shuffled, tok, config.Target, config.Tokenizer)
	require.NoError(t, err)
	require.Contains(t, overlap, "310 tokens that they share, 97%")

	config.Draft = decoder
	got := startEngine(t, config).equalsPlain(request([]int32{1, 319, 2}, 200), fixedDraft(2, 1))
	require.Greater(t, got.Stats.Accepted, got.Stats.Drafted/4)
}

func TestShortDraftContext(t *testing.T) {
	config := quickConfig(50)
	config.Context, config.DraftContext, config.Draft = 256, 32, draftFor(config, config.Target)
	e := startEngine(t, config)
	for _, length := range []int{1, 20, 30, 31, 32, 33, 100, 240} {
		got := e.equalsPlain(request(somePrompt(length, 50), 100), fixedDraft(8, 2))
		require.Positive(t, got.Stats.Accepted, "a prompt of %d tokens", length)
	}
}

func TestAFailingDraftIsSkipped(t *testing.T) {
	var notices []string
	config := quickConfig(50)
	config.Draft, config.DraftContext = draftFor(config, synth.Perturbed(config.Target, 1, 0.1)), 64
	config.Notice = func(line string) { notices = append(notices, line) }
	steps := 0
	config.Backend = planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
		if isDraft := p.Cache.Pages == 2; isDraft {
			if steps++; steps == 5 {
				return nil, errors.New("out of luck")
			}
		}
		return m.Run(p, b)
	}}
	e := startEngine(t, config)
	got := e.equalsPlain(request(somePrompt(5, 50), 40), fixedDraft(3, 1))
	require.Equal(t, "the draft failed", got.Stats.Idle)
	require.Equal(t, []string{"going on without the draft, which failed: out of luck"}, notices)
	require.NoError(t, e.Health())
}

package conformance

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
	"github.com/lockstep/lockstep/ref/cpu"
)

// quickBackend is the fastest on this machine. The suite holds it to the oracle.
func quickBackend() ref.Backend {
	backend, err := cpu.New("", 1)
	must(err)
	return backend
}

func quickConfig(vocabulary int) engine.Config {
	return tinyConfig(quickBackend(), tinyModel(vocabulary, 7))
}

// testEngine is an engine with a scripted drafter.
type testEngine struct {
	*engine.Engine
	t      require.TestingT
	script *scripted
}

type cleaner interface {
	require.TestingT
	Cleanup(func())
}

func startEngine(t cleaner, config engine.Config) testEngine {
	script := new(scripted)
	config.Guessers = []draft.Guesser{script}
	e, err := engine.New(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return testEngine{e, t, script}
}

func (e testEngine) reply(r engine.Request) reply {
	stream, err := e.Submit(context.Background(), r)
	require.NoError(e.t, err)
	got, err := collect(stream)
	require.NoError(e.t, err)
	return got
}

// equalsPlain runs a request plainly, scripts that reply, and runs it again with drafts.
func (e testEngine) equalsPlain(r engine.Request, settings draft.Settings) reply {
	want := e.reply(plain(r))
	e.script.texts = nil
	e.script.add(r, want)
	r.Speculation = &settings
	got := e.reply(r)
	require.NoError(e.t, got.differs(want))
	return got
}

func fixedDraft(depth, width int, kinds ...draft.Kind) draft.Settings {
	return draft.Settings{Kinds: kinds, Depth: depth, Width: width, Fixed: true}
}

func somePrompt(length, vocabulary int) []int32 {
	return newNoise(uint64(length)).tokens(length, vocabulary)
}

func constraint(c engine.Config, form grammar.Form) sample.Constraint {
	tok := c.Tokenizer
	state, err := grammar.Compile(form, grammar.NewVocabulary(c.Target.Vocabulary, tok.Piece, tok.IsControl, tok.Ends()))
	must(err)
	return state
}

func TestSpeculationEqualsPlain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		require.NoError(t, drawSpeculation(t, rapid.SampledFrom(families).Draw(t, "family")).compare(quickBackend()))
	})
}

func TestSuiteCatchesOneCacheRowNotRolledBack(t *testing.T) {
	failures := 0
	for seed := range speculationCases {
		dropped := false
		keepsARejectedRow := planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
			faulty := *b
			if !dropped && len(b.Moves) > 0 {
				dropped, faulty.Moves = true, b.Moves[1:]
			}
			return m.Run(p, &faulty)
		}}
		if seededSpeculation(seed).compare(keepsARejectedRow) != nil {
			failures++
		}
	}
	require.GreaterOrEqual(t, failures, 3)
}

func TestSamplerCopy(t *testing.T) {
	config := quickConfig(300)
	config.Batch = 24
	// The draft has fewer rows, so its lists of candidates have other lengths than the target's.
	config.Draft = draftFor(config, withVocabulary(synth.Perturbed(config.Target, 1, 0.1), 280))
	e := startEngine(t, config)
	rapid.Check(t, func(t *rapid.T) {
		e.t = t
		r := drawRequest(t, 300)
		r.Sampling.DRYMultiplier = 0.8
		e.equalsPlain(r, fixedDraft(16, 3, draft.Model, draft.Recycle, draft.Ngram))
	})
}

func TestOutputDrifts(t *testing.T) {
	config := quickConfig(50)
	r := request(somePrompt(70, 50), 400)
	want := startEngine(t, config).reply(plain(r))
	require.Len(t, want.Tokens, 400)

	for batch := 1; batch <= 17; batch++ {
		config.Batch, config.Parallel, config.Speculation = batch, 3, fixedDraft(2, 2)
		config.Draft = draftFor(config, synth.Perturbed(config.Target, 1, 0.2))
		e := startEngine(t, config)
		cold := e.reply(r)
		require.NoError(t, cold.differs(want), "batch %d, cold", batch)
		require.Equal(t, batch > 1, cold.Stats.Accepted > 0)

		for other := range 2 {
			_, err := e.Submit(t.Context(), request(somePrompt(20+other, 50), 100))
			require.NoError(t, err)
		}
		warm := e.reply(r)
		require.NoError(t, warm.differs(want), "batch %d, warm and among others", batch)
		require.Equal(t, 69, warm.Stats.CachedTokens)
	}
}

// The second and third tokens of a reply are the first that can be drafted.
// Their joint frequencies must fit the product of the target's own probabilities.
func TestBiasedSampling(t *testing.T) {
	const vocabulary, seeds = 6, 1000
	config := quickConfig(vocabulary)
	config.Draft = draftFor(config, synth.Perturbed(config.Target, 1, 0.7))
	e := startEngine(t, config)
	r := request([]int32{0, 1}, 4)
	r.Sampling.Temperature, r.Sampling.TopP, r.Sampling.MinP, r.TopLogprobs = 2, 1, 0, vocabulary
	for token := int32(3); token < vocabulary; token++ {
		r.Sampling.LogitBias = append(r.Sampling.LogitBias, sample.Bias{Token: token, Value: math.Inf(-1)})
	}

	expected := map[[3]int32]float64{}
	var expand func(path []int32, probability float64)
	expand = func(path []int32, probability float64) {
		if len(path) == 3 {
			expected[[3]int32(path)] = probability * seeds
			return
		}
		next := r
		next.Prompt = append([]int32{0, 1}, path...)
		var weights [vocabulary]float64
		for _, top := range e.reply(plain(next)).streamed[0].Top {
			weights[top.Token] = math.Exp(top.Value / r.Sampling.Temperature)
		}
		for token := range int32(3) {
			expand(append(path[:len(path):len(path)], token), probability*weights[token]/(weights[0]+weights[1]+weights[2]))
		}
	}
	expand(nil, 1)

	for name, settings := range map[string]draft.Settings{"chain": fixedDraft(2, 1), "tree": fixedDraft(2, 2)} {
		counts, drafted, accepted := map[[3]int32]float64{}, 0, 0
		for seed := range uint64(seeds) {
			r.Sampling.Seed, r.Speculation = seed, &settings
			got := e.reply(r)
			counts[[3]int32(got.Tokens)]++
			drafted, accepted = drafted+got.Stats.Drafted, accepted+got.Stats.Accepted
		}
		chiSquared := 0.0
		for outcome, want := range expected {
			chiSquared += (counts[outcome] - want) * (counts[outcome] - want) / want
		}
		require.Less(t, chiSquared, 54.05, "%s: the 99.9th percentile for 26 degrees of freedom", name)
		require.True(t, 0 < accepted && accepted < drafted, name)
	}
}

func TestContextsEnd(t *testing.T) {
	config := quickConfig(50)
	config.Context = 64
	config.Draft = draftFor(config, config.Target)
	for _, pages := range []int{0, 1} { // with one page, a tree has no spare cell at the end
		config.Pages = pages
		e := startEngine(t, config)
		for length := 50; length <= 63; length++ {
			for _, width := range []int{1, 2} {
				got := e.equalsPlain(request(somePrompt(length, 50), -1), fixedDraft(8, width))
				require.Equal(t, engine.Length, got.Finish)
				require.Len(t, got.Tokens, 64-length)
			}
		}
		_, err := e.Submit(t.Context(), request(somePrompt(64, 50), 1))
		require.ErrorIs(t, err, engine.ErrContext)
	}
}

func TestDraftLargerThanTheBatch(t *testing.T) {
	config := quickConfig(50)
	r := request(somePrompt(9, 50), 80)
	want := startEngine(t, config).reply(plain(r))
	for _, batch := range []int{1, 4, 8} {
		config.Batch, config.Draft, config.Speculation = batch, draftFor(config, config.Target), fixedDraft(64, 1)
		e := startEngine(t, config)
		for _, depth := range []int{0, 1, 8, 64} {
			r.MaxDraft = &depth
			got := e.reply(r)
			require.NoError(t, got.differs(want))
			perPass := 1 + min(depth, batch-1)
			require.Equal(t, (79+perPass-1)/perPass, got.Stats.TargetPasses, "batch %d, depth %d", batch, depth)
		}
	}
}

func TestAStopInsideADraft(t *testing.T) {
	config := quickConfig(320)
	e := startEngine(t, config)
	const text = "one, two; three. four! five? six"
	base := request(somePrompt(5, 256), -1)
	base.Sampling.IgnoreEOS, base.Grammar = false, constraint(config, grammar.Literal(text))
	settings := fixedDraft(5, 1, scriptedKind)

	for offset := 1; offset < 20; offset++ {
		r := base
		r.MaxTokens = offset
		got := e.equalsPlain(r, settings)
		require.Len(t, got.Tokens, offset)
		require.Equal(t, engine.Length, got.Finish)

		r = base
		r.Grammar = constraint(config, grammar.Literal(text[:offset]))
		got = e.equalsPlain(r, settings)
		require.Equal(t, text[:offset], got.Text)
		require.True(t, config.Tokenizer.IsEnd(got.Tokens[len(got.Tokens)-1]))
		require.Equal(t, engine.Stop, got.Finish)

		r = base
		r.Stop = []string{text[offset:offset+9] + "#", text[offset : offset+10]} // longer than a round
		got = e.equalsPlain(r, settings)
		require.Equal(t, text[:offset], got.Text)
		require.Equal(t, engine.Stop, got.Finish)
		require.Positive(t, got.Stats.Accepted)

		r.Stop = []string{r.Stop[0], "six#"} // near matches are held back, and then given
		require.Equal(t, text, e.equalsPlain(r, settings).Text)
	}
}

func TestSamplerState(t *testing.T) {
	config := quickConfig(320)
	config.Draft = draftFor(config, synth.Perturbed(config.Target, 1, 0.1))
	e := startEngine(t, config)
	base := request(somePrompt(8, 256), 150)
	base.Sampling.TopK = 2
	without := e.reply(plain(base))

	for name, change := range map[string]func(*engine.Request){
		"repeat":    func(r *engine.Request) { r.Sampling.RepeatPenalty = 1.5 },
		"presence":  func(r *engine.Request) { r.Sampling.PresencePenalty = 1 },
		"frequency": func(r *engine.Request) { r.Sampling.FrequencyPenalty = 1 },
		"dry":       func(r *engine.Request) { r.Sampling.DRYMultiplier, r.Sampling.DRYAllowedLength = 5, 1 },
		"mirostat1": func(r *engine.Request) { r.Sampling.Mirostat = 1 },
		"mirostat2": func(r *engine.Request) { r.Sampling.Mirostat = 2 },
		"ban": func(r *engine.Request) {
			r.Sampling.LogitBias = []sample.Bias{{Token: without.Tokens[7], Value: math.Inf(-1)}}
		},
		"grammar": func(r *engine.Request) {
			r.Grammar = constraint(config, grammar.Schema([]byte(`{"properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "type": "object", "additionalProperties": false}`)))
		},
	} {
		r := base
		change(&r)
		got := e.equalsPlain(r, fixedDraft(7, 2, draft.Model, scriptedKind, draft.Grammar))
		require.NotEqual(t, without.Tokens, got.Tokens, name)
		require.Positive(t, got.Stats.Accepted, name)
	}
}

func TestSuppressedTokensActAsBans(t *testing.T) {
	config, r := quickConfig(320), request(somePrompt(8, 256), 30)
	e := startEngine(t, config)
	token, banning := e.reply(plain(r)).Tokens[7], r
	banning.Sampling.LogitBias = []sample.Bias{{Token: token, Value: math.Inf(-1)}}
	want := e.reply(plain(banning)).Tokens

	target := *config.Target
	target.Suppressed = []int32{token}
	config.Target = &target
	config.Draft = draftFor(config, config.Target)
	got := startEngine(t, config).equalsPlain(r, fixedDraft(4, 2, draft.Model)).Tokens
	require.Equal(t, want, got)
	require.NotContains(t, got, token)
}

func TestForcedTextIsDrafted(t *testing.T) {
	config := quickConfig(259)
	r := request(somePrompt(4, 256), -1)
	r.Grammar = constraint(config, grammar.Literal(`{"temperature_in_celsius": 21}`))
	got := startEngine(t, config).equalsPlain(r, fixedDraft(32, 1, draft.Grammar))
	require.Equal(t, 1, got.Stats.TargetPasses)
	require.Equal(t, draft.Grammar, got.streamed[5].Origin)
}

func TestLogprobs(t *testing.T) {
	e := startEngine(t, quickConfig(50))
	e.script.wrongEvery = 7 // so that rounds end with a corrected token or a bonus one
	r := request(somePrompt(6, 50), 60)
	got := e.equalsPlain(r, fixedDraft(3, 1, scriptedKind))
	require.True(t, 0 < got.Stats.Accepted && got.Stats.Accepted < got.Stats.Drafted)

	// Read back as a prompt, from a warm cache, the reply has the same logprobs.
	echo := request(append(r.Prompt, got.Tokens...), 0)
	echo.PromptLogprobs = true
	scored := e.reply(echo)
	require.Empty(t, scored.Tokens)
	require.Len(t, scored.scores, 65)
	for i, token := range got.streamed {
		require.Negative(t, token.Logprob)
		require.Equal(t, engine.Token{ID: token.ID, Logprob: token.Logprob, Top: token.Top}, scored.scores[5+i])
	}
}

func TestSplitCharacters(t *testing.T) {
	config := quickConfig(259) // one token a byte
	e := startEngine(t, config)
	const text = "a😀é😀😀z"
	r := request(somePrompt(3, 256), -1)
	r.Grammar = constraint(config, grammar.Literal(text))
	for phase := range 5 {
		e.script.wrongEvery, e.script.phase = 5, phase
		for tokens := 1; tokens <= len(text); tokens++ {
			r.MaxTokens = tokens
			var joined string
			for _, token := range e.equalsPlain(r, fixedDraft(4, 1, scriptedKind)).streamed {
				require.True(t, utf8.ValidString(token.Text))
				joined += token.Text
			}
			require.Equal(t, strings.ToValidUTF8(text[:tokens], "\uFFFD"), joined, fmt.Sprint(phase, tokens))
		}
	}
}

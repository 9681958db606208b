package engine

import (
	"context"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// What the loop does with real passes is tested in package conformance.

// instant is a backend whose passes take no time: their logits are windows on a row of noise.
type instant struct {
	pages int // to which it cuts the cache
	noise []float32
	out   [1]ref.Values
}

func (i *instant) Plan(w ref.Workload) (string, error) {
	cache := w.Target[0].Cache
	cache.Pages = max(cache.MinPages, min(cache.Pages, i.pages))
	return "", nil
}

func (i *instant) Load(_ context.Context, w ref.Workload) (ref.Machine, error) {
	_, err := i.Plan(w)
	return i, err
}

func (*instant) Device() string { return "instant" }
func (*instant) Close() error   { return nil }

func (*instant) Grow(*ref.Program, ref.Part, int) error { return nil }

func (i *instant) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	i.out[0].Data = i.noise[b.Rows[0].Position%64:]
	return i.out[:], p.Check(b)
}

func instantConfig(t testing.TB, vocabulary, pages int) Config {
	shape := synth.Tiny("llama")
	shape.Vocabulary = vocabulary
	tok, err := tokenizer.New(tokenizer.Tiny(vocabulary))
	require.NoError(t, err)
	backend := &instant{pages: pages, out: [1]ref.Values{{Width: vocabulary, Stride: 1}}}
	for random := rand.New(rand.NewPCG(1, 1)); len(backend.noise) < vocabulary+128; {
		backend.noise = append(backend.noise, 3*float32(random.NormFloat64()))
	}
	return Config{Backend: backend, Target: synth.New(shape, synth.Options{}), Tokenizer: tok}
}

func start(t testing.TB, config Config) *Engine {
	e, err := New(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e
}

func generate(t testing.TB, e *Engine, tokens int, speculation draft.Settings) {
	r := Request{Prompt: []int32{1, 2, 3}, MaxTokens: tokens, Sampling: sample.Defaults(), Speculation: &speculation}
	r.Sampling.IgnoreEOS = true
	stream, err := e.Submit(t.Context(), r)
	require.NoError(t, err)
	result, err := stream.Result()
	require.NoError(t, err)
	require.Len(t, result.Tokens, tokens)
}

func TestTheDefaultContextIsCutToWhatFits(t *testing.T) {
	config := instantConfig(t, 320, 10)
	plan, err := Plan(config)
	require.NoError(t, err)
	require.Equal(t, "context: 640 tokens\n", plan)

	var notices []string
	config.Notice = func(line string) { notices = append(notices, line) }
	require.Equal(t, 640, start(t, config).Context())
	require.Len(t, notices, 1)
	config.Context = 1000
	require.Equal(t, 1000, start(t, config).Context())
}

func TestASettingThatIsCutGetsANotice(t *testing.T) {
	config := instantConfig(t, 320, 100)
	var err error
	config.Draft, _, err = draft.NewDecoder(config.Target, config.Tokenizer, config.Target, config.Tokenizer)
	require.NoError(t, err)
	var flags []string
	config.Notice = func(line string) { flags = append(flags, strings.Fields(line)[0]) }
	config.Context, config.DraftContext, config.Batch, config.Parallel = 1<<30, 1<<30, 1<<30, 1<<30
	config.Speculation.Width = 1 << 30
	require.NoError(t, config.settle())
	require.Equal(t, []string{"-c", "-b", "-np", "-cd", "--draft-width"}, flags)
}

func TestBadRequestsNameTheirField(t *testing.T) {
	e := start(t, instantConfig(t, 320, 10))
	for field, requests := range map[string][]Request{
		"prompt":            {{}, {Prompt: []int32{320}}, {Prompt: []int32{-1}}, {Prompt: make([]int32, 641)}},
		"stop":              {{Prompt: []int32{1}, Stop: []string{""}}, {Prompt: []int32{1}, Stop: []string{"\xff"}}},
		"top_logprobs":      {{Prompt: []int32{1}, TopLogprobs: -1}},
		"speculative.n_max": {{Prompt: []int32{1}, MaxDraft: new(-1)}},
	} {
		for _, r := range requests {
			_, err := e.Submit(t.Context(), r)
			var refusal *RequestError
			require.ErrorAs(t, err, &refusal)
			require.Equal(t, field, refusal.Field)
		}
	}
}

func TestARoundAllocatesOnlyItsText(t *testing.T) {
	e := start(t, instantConfig(t, 320, 100))
	const tokens = 1000
	allocations := testing.AllocsPerRun(2, func() { generate(t, e, tokens, draft.Settings{Fixed: true, Width: 2}) })
	require.Less(t, allocations, 1.5*tokens)
}

// BenchmarkBookkeeping times all that surrounds a pass, with Qwen's vocabulary.
func BenchmarkBookkeeping(b *testing.B) {
	const tokens = 200
	e := start(b, instantConfig(b, 151_936, 100))
	for name, speculation := range map[string]draft.Settings{
		"plain": {Kinds: []draft.Kind{draft.None}}, "auto": {}, "8 rows": {Fixed: true, Depth: 7},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				e.ForgetDrafts()
				generate(b, e, tokens, speculation)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*tokens), "µs/token")
		})
	}
}

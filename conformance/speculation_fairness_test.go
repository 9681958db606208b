package conformance

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// crowded is a backend with little memory, on which requests arrive in the middle of passes.
type crowded struct {
	ref.Backend
	ref.Machine
	memory      [ref.Parts]int
	arrive      func()
	interrupted int
}

func (c *crowded) Load(ctx context.Context, w ref.Workload) (_ ref.Machine, err error) {
	c.Machine, err = c.Backend.Load(ctx, w)
	return c, err
}

func (c *crowded) Grow(p *ref.Program, part ref.Part, count int) error {
	if count > c.memory[part] {
		return ref.ErrNoMemory
	}
	return c.Machine.Grow(p, part, count)
}

func (c *crowded) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	c.arrive()
	if interrupt, ops := b.Interrupt, 0; interrupt != nil { // not before it has written to the cache
		b.Interrupt = func() bool { ops++; return ops > len(p.Ops)/2 && interrupt() }
	}
	outputs, err := c.Machine.Run(p, b)
	if errors.Is(err, ref.ErrInterrupted) {
		c.interrupted++
	}
	return outputs, err
}

// costly is a grammar that allows anything, and has every third draw made off the loop.
type costly struct {
	meter  *sample.Meter
	tokens int
}

func (costly) Metered(meter *sample.Meter) sample.Constraint { return costly{meter: meter} }
func (costly) Allows(int32) bool                             { return true }
func (costly) Forced(dst []byte) []byte                      { return dst }
func (c costly) Advance(int32) sample.Constraint             { return costly{c.meter, c.tokens + 1} }

func (c costly) Few(dst []int32) ([]int32, bool) {
	return dst, c.tokens%3 == 0 && !c.meter.Spend(1<<20)
}

// unmetered has a request's draws made on the loop, whatever they cost.
func unmetered(r engine.Request) engine.Request {
	if r.Owner = nil; r.Grammar != nil {
		r.Grammar = struct{ sample.Constraint }{r.Grammar}
	}
	return plain(r)
}

func TestGivingWayChangesNoReply(t *testing.T) {
	const vocabulary = 50
	interrupted := 0
	for seed := range 12 {
		rapid.Custom(func(draws *rapid.T) bool {
			config := tinyConfig(quickBackend(), tinyOf([]string{"llama", "gemma3", "qwen35"}[seed%3], vocabulary, 7))
			requests := []engine.Request{request(somePrompt(rapid.IntRange(150, 300).Draw(draws, "length"), vocabulary), 40)}
			requests[0].PromptLogprobs, requests[0].Owner = seed%4 == 3, new(engine.Owner)
			for choice := range rapid.IntRange(0, 3).Draw(draws, "choices") {
				requests = append(requests, requests[0])
				requests[choice+1].Sampling.Choice = choice + 1
			}
			for i := range 4 {
				r := request(somePrompt(2+i, vocabulary), rapid.SampledFrom([]int{4, 40}).Draw(draws, "tokens"))
				if r.Sampling = drawSampling(draws); i == seed%4 {
					r.Grammar = costly{}
				}
				requests = append(requests, r)
			}

			backend, busy := &crowded{Backend: quickBackend()}, config
			backend.memory = [...]int{rapid.IntRange(6, 9).Draw(draws, "pages"), 6, rapid.IntRange(1, 6).Draw(draws, "snapshots"), 5}
			busy.Backend, busy.Parallel, busy.Speculation = backend, rapid.IntRange(1, 3).Draw(draws, "parallel"), drawSettings(draws, true)
			busy.Draft = draftFor(config, synth.Perturbed(config.Target, 1, 0.2))
			e, every := startEngine(t, busy), rapid.IntRange(1, 5).Draw(draws, "every")
			streams, sent, passes := make(chan *engine.Stream, len(requests)), 0, 0
			send := func() {
				sent++
				stream, err := e.Submit(t.Context(), requests[sent-1])
				must(err)
				streams <- stream
			}
			backend.arrive = func() {
				if passes++; passes%every == 0 && sent < len(requests) {
					send()
				}
			}
			send()
			alone := startEngine(t, config)
			for i, r := range requests {
				got, err := collect(<-streams)
				require.NoError(t, err, "case %d, request %d", seed, i)
				require.NoError(t, got.differs(alone.reply(unmetered(r))), "case %d, request %d", seed, i)
			}
			require.NoError(t, e.Close())
			interrupted += backend.interrupted
			return true
		}).Example(seed)
	}
	require.Positive(t, interrupted)
}

func TestAHeavyPatternKeepsItsTokens(t *testing.T) {
	config := quickConfig(320)
	config.Parallel = 3
	e, owner, form := startEngine(t, config), new(engine.Owner), grammar.Schema([]byte(`{"type": "string", "pattern": "^(.*[a-m].{0,20}){40}$"}`))
	r := request(somePrompt(5, 320), 24)
	r.Sampling.TopK, r.Sampling.TopP, r.Sampling.MinP, r.Grammar, r.Owner = 0, 1, 0, constraint(config, form), owner
	for c := 'a'; c <= 'm'; c++ { // each of which adds to the ways of reading the text
		token, _ := config.Tokenizer.Lookup(string(c))
		r.Sampling.LogitBias = append(r.Sampling.LogitBias, sample.Bias{Token: token, Value: 5})
	}
	var streams []*engine.Stream
	for r.Sampling.Choice = range 2 {
		stream, err := e.Submit(t.Context(), r)
		require.NoError(t, err)
		streams = append(streams, stream)
	}
	for choice, stream := range streams {
		got, err := collect(stream)
		require.NoError(t, err)
		r.Sampling.Choice, r.Grammar = choice, constraint(config, form)
		require.NoError(t, got.differs(e.reply(unmetered(r))))
	}
}

func TestEveryHeadGoesOnFromADrawThatWasSetAside(t *testing.T) {
	eachHead(t, headFamilies, func(t *testing.T, name string) {
		config := newHeadRig(t, quickBackend(), name, "").Config
		r := request(somePrompt(20, headVocabulary), 8)
		r.Grammar = costly{}
		e := startEngine(t, config)
		require.NoError(t, e.reply(withSpeculation(r, fixedDraft(2, 2, config.Draft.Kind()))).differs(e.reply(unmetered(r))))
	})
}

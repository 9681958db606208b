package conformance

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/ref"
)

// A stale head leaves replies right, so most of these tests hold its logits to
// those of a request that ran alone, from a cold cache and without a pause.

func steadyRig(t *testing.T, name string) *headRig {
	r := newHeadRig(t, quickBackend(), name, "")
	r.Speculation = fixedDraft(3, 2)
	return r
}

func undisturbed(t *testing.T, name string, req engine.Request) (reply, []headGuess) {
	r := steadyRig(t, name)
	got := startEngine(t, r.Config).reply(req)
	return got, r.take()
}

func TestHeadsEqualPlain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newHeadRig(t, quickBackend(), rapid.SampledFrom(allHeads).Draw(t, "head"), "")
		r.Batch, r.Parallel = rapid.SampledFrom([]int{17, 8, 40, 4, 2, 1}).Draw(t, "batch"), 1
		r.DraftContext = rapid.SampledFrom([]int{0, 0, 1, 7, 32, 64}).Draw(t, "draftContext")
		r.Context = rapid.SampledFrom([]int{0, 75}).Draw(t, "context")
		e := startEngine(t, r.Config)
		e.script.wrongEvery = rapid.IntRange(0, 5).Draw(t, "wrongEvery")
		for range 2 {
			settings := drawSettings(t, false)
			settings.Kinds, settings.Depth = append(settings.Kinds, r.Draft.Kind()), rapid.IntRange(1, 12).Draw(t, "depth")
			e.equalsPlain(drawRequest(t, headVocabulary), settings)
		}
	})
}

func TestHeadGuessesAreTheSameForAnyBatch(t *testing.T) {
	eachHead(t, allHeads, func(t *testing.T, name string) {
		req := request(somePrompt(70, headVocabulary), 20)
		_, want := undisturbed(t, name, req)
		for _, batch := range []int{3, 9, 23} {
			r := steadyRig(t, name)
			r.Batch = batch
			startEngine(t, r.Config).reply(req)
			requireSameGuesses(t, want, r.take(), 10)
		}
	})
}

func TestHeadOnAWarmCache(t *testing.T) {
	eachHead(t, headFamilies, func(t *testing.T, name string) {
		r := steadyRig(t, name)
		e, prompt := startEngine(t, r.Config), somePrompt(100, headVocabulary)
		first := e.reply(request(prompt, 12))
		for _, c := range []struct {
			about  string
			prompt []int32
			cached int
		}{
			{"the same", prompt, 99},
			{"a next turn", slices.Concat(prompt, first.Tokens, []int32{1, 2, 3}), 111},
			{"another ending", slices.Concat(prompt[:80], []int32{prompt[80] ^ 1, 5}), 79},
			{"another first token", slices.Concat([]int32{prompt[0] ^ 1}, prompt[1:]), 0},
		} {
			r.take()
			plainReply, want := undisturbed(t, name, request(c.prompt, 12))
			got := e.reply(request(c.prompt, 12))
			require.NoError(t, got.differs(plainReply), c.about)
			assert.GreaterOrEqual(t, got.Stats.CachedTokens, c.cached, c.about)
			requireSameGuesses(t, want, r.take(), len(want))
		}
	})
}

func TestHeadDraftsWithoutTheStatesOfAPrompt(t *testing.T) {
	eachHead(t, headFamilies, func(t *testing.T, name string) {
		req := request(somePrompt(100, headVocabulary), 12)
		r := steadyRig(t, name)
		e := startEngine(t, r.Config)
		want := e.reply(plain(req))
		got := e.reply(req)
		require.NoError(t, got.differs(want))
		assert.Equal(t, 99, got.Stats.CachedTokens)
		assert.Greater(t, len(r.take()), 12)

		// What the head made of that text must not pass for the whole of it.
		e.ForgetPrompts()
		_, whole := undisturbed(t, name, req)
		e.reply(req)
		requireSameGuesses(t, whole, r.take(), len(whole))
	})
}

func TestHeadGoesOnBeyondItsContext(t *testing.T) {
	eachHead(t, allHeads, func(t *testing.T, name string) {
		r := steadyRig(t, name)
		r.DraftContext = 32
		got := startEngine(t, r.Config).reply(request(somePrompt(50, headVocabulary), 100))
		roots := slices.DeleteFunc(r.take(), func(g headGuess) bool { return len(g.path) > 0 })
		assert.GreaterOrEqual(t, len(roots), got.Stats.TargetPasses-1)
	})
}

func TestHeadAmongOtherRequests(t *testing.T) {
	eachHead(t, allHeads, func(t *testing.T, name string) {
		for _, pages := range []int{0, 4} { // so few that requests are pre-empted
			r := steadyRig(t, name)
			r.Parallel, r.Pages, r.Context = 4, pages, 128
			e := startEngine(t, r.Config)
			var requests []engine.Request
			var streams []*engine.Stream
			for i := range 5 {
				requests = append(requests, request(slices.Concat(somePrompt(30, headVocabulary), somePrompt(3+5*i, headVocabulary)), 40))
				stream, err := e.Submit(t.Context(), requests[i])
				require.NoError(t, err)
				streams = append(streams, stream)
			}
			var want []headGuess
			for i, stream := range streams {
				alone, guesses := undisturbed(t, name, requests[i])
				got, err := collect(stream)
				require.NoError(t, err)
				require.NoError(t, got.differs(alone))
				want = append(want, guesses...)
			}
			requireSameGuesses(t, want, r.take(), len(want)/2)
		}
	})
}

// pausing is a head that steps in only some stretches of a text.
type pausing struct {
	draft.Network
	draft.Head
}

func (p *pausing) Kind() draft.Kind { return p.Network.Kind() }

func (p *pausing) Start(machine ref.Machine) draft.Stepper {
	p.Head = p.Network.Start(machine).(draft.Head)
	if block, ok := p.Head.(draft.Block); ok {
		return pausingBlock{block, p}
	}
	return p
}

type pausingBlock struct {
	draft.Block
	pausing *pausing
}

func (p pausingBlock) Reaches(n *draft.Node) bool { return p.pausing.Reaches(n) }

func (p *pausing) Reaches(n *draft.Node) bool {
	length := len(n.Tree.Tokens)
	return (length%31 < 4 || length%31 == 8) && p.Head.Reaches(n)
}

func TestHeadIsCurrentAfterAPause(t *testing.T) {
	eachHead(t, allHeads, func(t *testing.T, name string) {
		req := request(somePrompt(20, headVocabulary), 150)
		_, want := undisturbed(t, name, req)
		r := steadyRig(t, name)
		r.Draft = &pausing{Network: r.Draft}
		startEngine(t, r.Config).reply(req)
		got := r.take()
		require.Less(t, len(got), len(want)/3)
		requireSameGuesses(t, want, got, 50)
	})
}

func TestAFailingHeadIsSkipped(t *testing.T) {
	eachHead(t, allHeads, func(t *testing.T, name string) {
		req := request(somePrompt(20, headVocabulary), 30)
		want, _ := undisturbed(t, name, req)
		for _, lasts := range []int{0, 1, 2, 7} {
			r, notices := steadyRig(t, name), 0
			r.Notice = func(string) { notices++ }
			r.Backend = planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
				if _, isHead := p.Ops[0].(*ref.Recall); isHead {
					if lasts--; lasts < 0 {
						return nil, errors.New("planted")
					}
				}
				return m.Run(p, b)
			}}
			require.NoError(t, startEngine(t, r.Config).reply(req).differs(want))
			assert.Equal(t, 1, notices)
		}
	})
}

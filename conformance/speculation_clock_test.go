package conformance

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// onePass is the time of a target pass of one row, on the fake clock.
const onePass = 50 * time.Millisecond

// clocked is a backend on a fake clock, which only its passes advance.
type clocked struct {
	ref.Backend
	ref.Machine
	freeRows  float64                    // up to which a pass is bound by memory
	draftCost float64                    // as a share of the target's
	share     func(*ref.Program) float64 // of that, for each of the draft's programs; nil is all
	wakes     bool                       // a pass takes the time to read its experts, and wakes more of them than the controller expects
	target    *ref.Program
	now       time.Time
}

func (c *clocked) Load(ctx context.Context, w ref.Workload) (_ ref.Machine, err error) {
	c.target = w.Target[0]
	c.Machine, err = c.Backend.Load(ctx, w)
	return c, err
}

func (c *clocked) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	rows := float64(len(b.Rows))
	cost := math.Max(1+0.02*(rows-1), rows/c.freeRows)
	if programs := []*ref.Program{p}; c.wakes {
		cost = math.Max(cost, float64(ref.BytesRead(programs, 2*len(b.Rows)-1))/float64(ref.BytesRead(programs, 1)))
	}
	if p != c.target {
		if cost *= c.draftCost; c.share != nil {
			cost *= c.share(p)
		}
	}
	c.now = c.now.Add(time.Duration(cost * float64(onePass)))
	return c.Machine.Run(p, b)
}

// onClock starts an engine whose draft, if any, is made from its target.
func onClock(t *testing.T, freeRows, draftCost float64, makeDraft func(*model.Model) *model.Model) testEngine {
	clock := &clocked{Backend: quickBackend(), freeRows: freeRows, draftCost: draftCost}
	return clock.start(t, tinyModel(320, 7), makeDraft)
}

func (c *clocked) start(t *testing.T, target *model.Model, makeDraft func(*model.Model) *model.Model) testEngine {
	config := tinyConfig(c, target)
	config.Now, config.Parallel, config.Batch = func() time.Time { return c.now }, 16, 24
	if makeDraft != nil {
		config.Draft = draftFor(config, makeDraft(config.Target))
	}
	return startEngine(t, config)
}

func itself(m *model.Model) *model.Model    { return m }
func similar(m *model.Model) *model.Model   { return synth.Perturbed(m, 1, 0.15) }
func unrelated(m *model.Model) *model.Model { return tinyModel(m.Vocabulary, 99) }

func only(kinds ...draft.Kind) draft.Settings { return draft.Settings{Kinds: kinds} }

// speedup is a reply's speed on the fake clock, as a multiple of plain decoding's.
func speedup(r reply) float64 { return r.Stats.TokensPerSecond() * onePass.Seconds() }

func TestSlowerThanPlain(t *testing.T) {
	r := request(somePrompt(100, 320), 400)

	t.Run("a drafter that is always wrong", func(t *testing.T) {
		e := onClock(t, 3, 0, nil)
		e.script.wrongEvery = 1
		require.Greater(t, speedup(e.equalsPlain(r, only(scriptedKind))), 0.95)
		require.Less(t, speedup(e.equalsPlain(r, fixedDraft(8, 1, scriptedKind))), 0.5)
	})
	t.Run("a useless draft model", func(t *testing.T) {
		e := onClock(t, 8, 0.15, unrelated)
		e.reply(plain(request(r.Prompt, 1))) // an engine's first pass is a short one, to measure the device
		e.ForgetPrompts()
		plainTime := e.reply(plain(r)).Stats.PromptTime
		e.ForgetPrompts()
		got := e.reply(withSpeculation(r, only(draft.Model)))
		require.Equal(t, plainTime, got.Stats.PromptTime)
		require.Greater(t, speedup(got), 0.95)

		warm := e.reply(withSpeculation(r, only(draft.Model)))
		require.Greater(t, speedup(warm), 0.95)
		require.Contains(t, warm.Stats.Idle, "rested")
	})
	t.Run("a right draft that costs as much as the target", func(t *testing.T) {
		got := onClock(t, 8, 1, itself).equalsPlain(r, only(draft.Model))
		require.Greater(t, speedup(got), 0.95)
		require.Contains(t, got.Stats.Idle, "a draft step costs")
	})
	t.Run("a device on which no row is free", func(t *testing.T) {
		e := onClock(t, 1, 0, nil)
		e.script.wrongEvery = 2
		require.Greater(t, speedup(e.equalsPlain(r, only(scriptedKind))), 0.95)
	})
	t.Run("the text turns predictable", func(t *testing.T) {
		e := onClock(t, 8, 0, nil)
		want := e.reply(plain(r))
		e.script.add(r, want)
		e.script.wrongEvery, e.script.rightFrom = 1, 300
		got := e.reply(withSpeculation(r, only(scriptedKind)))
		require.NoError(t, got.differs(want))
		drafted := slices.DeleteFunc(got.streamed[200:], func(token engine.Token) bool { return token.Origin == "" })
		require.Greater(t, len(drafted), 130)
	})
}

func TestSpeculationNeverLosesOnAMixture(t *testing.T) {
	shape := tinyOf("qwen3moe", 320, 7).Config
	shape.Mixture = model.Mixture{Experts: 32, Used: 4, FeedForward: 64}
	target := synth.New(shape, synth.Options{Seed: 7})
	// Each guess is right but for every so many.
	for wrongEvery, least := range map[int]float64{1: 0.97, 2: 0.97, 3: 1.1, 50: 2.5} {
		e := (&clocked{Backend: quickBackend(), freeRows: 8, wakes: true}).start(t, target, nil)
		e.script.wrongEvery = wrongEvery
		got := e.equalsPlain(request(somePrompt(30, 320), 300), only(scriptedKind))
		require.Greater(t, speedup(got), least, "wrong every %d", wrongEvery)
	}
}

func withSpeculation(r engine.Request, settings draft.Settings) engine.Request {
	r.Speculation = &settings
	return r
}

func TestControllerRivalsTheBestFixedDraft(t *testing.T) {
	for _, device := range []struct{ freeRows, draftCost float64 }{{8, 0.08}, {3, 0.05}, {32, 0.2}} {
		for _, temperature := range []float64{0, 0.8} {
			e := onClock(t, device.freeRows, device.draftCost, similar)
			r := request(somePrompt(30, 320), 200)
			r.Sampling.Temperature = temperature
			best := 0.0
			for _, depth := range []int{1, 2, 3, 4, 6} {
				for _, width := range []int{1, 2} {
					best = max(best, speedup(e.reply(withSpeculation(r, fixedDraft(depth, width)))))
				}
			}
			e.reply(withSpeculation(r, only(draft.Model))) // the draft's cost is not what its size suggests
			e.ForgetDrafts()
			got := e.reply(withSpeculation(r, only(draft.Model)))
			require.Greater(t, best, 1.2)
			require.Greater(t, speedup(got), 0.95*best, "%+v at temperature %g", device, temperature)
			require.InEpsilon(t, speedup(got), got.Stats.Gain, 0.1)
		}
	}
}

func TestLoadShrinksDrafts(t *testing.T) {
	draftedPerPass := func(clients int) float64 {
		e := onClock(t, 8, 0, nil)
		e.script.wrongEvery = 3
		requests := make([]engine.Request, clients)
		for i := range requests {
			requests[i] = withSpeculation(request(somePrompt(2+i, 320), 300), only(scriptedKind))
			e.script.add(requests[i], e.reply(plain(requests[i])))
		}
		var streams []*engine.Stream
		for _, r := range requests {
			stream, err := e.Submit(t.Context(), r)
			require.NoError(t, err)
			streams = append(streams, stream)
		}
		drafted, passes := 0, 0
		for _, stream := range streams {
			got, err := stream.Result()
			require.NoError(t, err)
			drafted, passes = drafted+got.Stats.Drafted, passes+got.Stats.TargetPasses
		}
		return float64(drafted) / float64(passes)
	}
	require.Greater(t, draftedPerPass(1), 4.0)
	require.Less(t, draftedPerPass(16), 1.0)
}

// Reading this prompt would take the draft as long as 13 of the target's passes.
func TestADraftDoesNotSlowAShortReplyToALongPrompt(t *testing.T) {
	r := request(somePrompt(400, 320), 96)
	without := speedup(onClock(t, 3, 0, nil).equalsPlain(r, only(draft.Ngram, draft.Recycle)))
	for name, makeDraft := range map[string]func(*model.Model) *model.Model{"good": similar, "useless": unrelated} {
		with := speedup(onClock(t, 3, 0.1, makeDraft).equalsPlain(r, only(draft.Ngram, draft.Recycle, draft.Model)))
		require.Greater(t, with, 0.97*without, name)
	}
}

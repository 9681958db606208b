package conformance

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// isBlock reports whether a program is a drafter's pass over blocks.
func isBlock(p *ref.Program) bool {
	return slices.ContainsFunc(p.Ops, func(op ref.Op) bool {
		attend, ok := op.(*ref.Attend)
		return ok && attend.Ahead > 0
	})
}

// inBlocks changes each row of a pass over blocks.
func inBlocks(change func(*ref.Row)) ref.Backend {
	return planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
		changed := *b
		if isBlock(p) {
			changed.Rows = slices.Clone(b.Rows)
			for i := range changed.Rows {
				change(&changed.Rows[i])
			}
		}
		return m.Run(p, &changed)
	}}
}

// counterRig has the target that counts, whose drafter is right only if it joins
// the latest token with the state before it. scripts/blocks.py says how.
func counterRig(t *testing.T, backend ref.Backend) *headRig {
	target, err := model.Load(headCheckpoint(t, "../blocks/counter"), "")
	require.NoError(t, err)
	return headRigFor(t, backend, target, "dflash-counter", "")
}

// counting asks the counter for tokens after a prompt that follows no rule.
func counting(prompt, tokens int) engine.Request {
	r := request(newNoise(uint64(prompt)).tokens(prompt, 35), tokens)
	r.Sampling.Temperature = 0.8
	return r
}

func TestABlockThatJoinsTokenAndStateIsAccepted(t *testing.T) {
	acceptance := func(backend ref.Backend) float64 {
		req := withSpeculation(counting(9, 100), fixedDraft(2, 1))
		got := startEngine(t, counterRig(t, backend).Config).reply(req)
		text := slices.Concat(req.Prompt, got.Tokens)
		for i := len(req.Prompt); i < len(text); i++ {
			require.Equal(t, (text[i-3]/7+1)%5*7+(text[i-2]+1)%7, text[i])
		}
		require.GreaterOrEqual(t, got.Stats.Drafted, 66)
		return float64(got.Stats.Accepted) / float64(got.Stats.Drafted)
	}
	assert.Equal(t, 1.0, acceptance(quickBackend()))
	assert.Less(t, acceptance(shiftedStates), 0.3)
	withoutToken := inBlocks(func(row *ref.Row) { row.Token = headVocabulary - 1 })
	assert.InDelta(t, 0.55, acceptance(withoutToken), 0.15, "only the first of the two guesses can do without it")
}

func TestABlockIsAcceptedUnderLoadAndFromCaches(t *testing.T) {
	requireAcceptedUnderLoad(t, func() *headRig { return counterRig(t, quickBackend()) })
}

func requireAcceptedUnderLoad(t *testing.T, counter func() *headRig) {
	for _, pages := range []int{0, 4} { // so few that requests are pre-empted
		r := counter()
		r.Parallel, r.Pages, r.Context, r.Batch, r.Speculation = 24, pages, 128, 96, fixedDraft(2, 1)
		if pages > 0 {
			r.Notice = func(line string) { assert.Contains(t, line, "no more recurrent states fit") }
		}
		e := startEngine(t, r.Config)
		var streams []*engine.Stream
		for i := range 30 { // more than one pass has blocks for; each prompt comes thrice, as with n
			stream, err := e.Submit(t.Context(), counting(40+i/3, 46))
			require.NoError(t, err)
			streams = append(streams, stream)
		}
		cached := 0
		for _, stream := range streams {
			got, err := stream.Result()
			require.NoError(t, err)
			assert.Equal(t, got.Stats.Drafted, got.Stats.Accepted)
			assert.Greater(t, got.Stats.Accepted, 15)
			cached += got.Stats.CachedTokens
		}
		assert.Greater(t, cached, 400)
	}
}

// blockOnClock puts a rig on the fake clock. Reading states costs an eighth of what a block's rows do, as in z-lab's drafters.
func blockOnClock(t *testing.T, r *headRig, freeRows, draftCost float64) testEngine {
	clock := &clocked{Backend: r.Backend, freeRows: freeRows, draftCost: draftCost, share: func(p *ref.Program) float64 {
		switch {
		case isBlock(p):
			return 1
		case p.Cache != nil:
			return 0.125
		}
		return 0.005
	}}
	r.Backend, r.Now = clock, func() time.Time { return clock.now }
	e := startEngine(t, r.Config)
	e.reply(plain(counting(30, 1))) // an engine's first pass is a short one, to measure the device
	e.ForgetPrompts()
	return e
}

func TestTheControllerSizesABlock(t *testing.T) {
	req := withSpeculation(counting(50, 400), only(draft.DFlash))
	t.Run("one that is right", func(t *testing.T) {
		e := blockOnClock(t, counterRig(t, quickBackend()), 8, 0.3)
		best := speedup(e.reply(withSpeculation(req, fixedDraft(2, 1))))
		require.Greater(t, best, 1.7)
		assert.Greater(t, speedup(e.reply(req)), best)
	})
	t.Run("it is short where rows are dear", func(t *testing.T) {
		for freeRows, want := range map[float64]int{4: 8, 32: 16} {
			blocks := map[int]int{} // by length
			counted := planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
				if isBlock(p) {
					blocks[len(b.Rows)]++
				}
				return m.Run(p, b)
			}}
			blockOnClock(t, counterRig(t, counted), freeRows, 0.1).reply(req)
			assert.Greater(t, blocks[want], 80, "%v free rows: %v", freeRows, blocks)
		}
	})
	t.Run("one that pays only by its depth", func(t *testing.T) {
		e := blockOnClock(t, counterRig(t, quickBackend()), 8, 1)
		assert.Greater(t, speedup(e.reply(req)), 1.15)
	})
	t.Run("one that costs more than it adds", func(t *testing.T) {
		e := blockOnClock(t, counterRig(t, quickBackend()), 8, 2.5)
		e.reply(req) // its cost is not what its size suggests
		assert.Contains(t, e.reply(req).Stats.Idle, "a draft step costs")
	})
	eachHead(t, headFamilies[4:], func(t *testing.T, useless string) {
		e := blockOnClock(t, newHeadRig(t, quickBackend(), useless, ""), 8, 0.3)
		plainTime := e.reply(plain(req)).Stats.PromptTime
		e.ForgetPrompts()
		got := e.reply(req)
		assert.Equal(t, plainTime, got.Stats.PromptTime)
		assert.Greater(t, speedup(got), 0.97)
		assert.Contains(t, got.Stats.Idle, "rested")
	})
}

func TestDSparksEstimateAgreesWithSpeculators(t *testing.T) {
	text, req := outsideText(t, "dspark")
	eachHead(t, []string{"dspark-deepspec", "dspark-gguf"}, func(t *testing.T, name string) {
		r, table := newHeadRig(t, quickBackend(), name, ""), outsideTable(t, outsideTables[name]+".confidence")
		r.withScript(t, req, headSteps)
		compared := 0
		for _, guess := range r.take() {
			if known, step := len(guess.text), len(guess.path); slices.Equal(guess.path, text[known:known+step]) {
				assert.InDelta(t, table[step*len(text)+known-2], guess.acceptance, 0.005)
				compared++
			}
		}
		assert.Greater(t, compared, 10)
	})
}

package conformance

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// ownTargets gives the target of each drafter in testdata/mtp, which scripts/mtp.py writes.
var ownTargets = map[string]string{
	"qwen35": "qwen35", "qwen35.gguf": "qwen35.gguf", "qwen35moe": "qwen35moe", "mtp-qwen35moe.gguf": "qwen35moe",
	"assistant": "gemma4", "assistant.gguf": "gemma4",
	"qwen35-counter": "qwen35-counter", "assistant-counter": "gemma4-counter",
}

var mtpFamilies, mtpCounters = []string{"qwen35moe", "assistant"}, []string{"qwen35-counter", "assistant-counter"}

// inSteps changes each row of a drafter's passes over a cache.
func inSteps(change func(*ref.Row)) ref.Backend {
	return planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
		changed := *b
		if !isTarget(p) && p.Cache != nil {
			changed.Rows = slices.Clone(b.Rows)
			for i := range changed.Rows {
				change(&changed.Rows[i])
			}
		}
		return m.Run(p, &changed)
	}}
}

func TestMTPComparisonCatchesPlantedFaults(t *testing.T) {
	faults := func(t *testing.T, name string, plants ...func(*headRig)) {
		for i, plant := range plants {
			r := newHeadRig(t, quickBackend(), name, "")
			plant(r)
			assert.Greater(t, headError(t, r, name), 10*headTolerance, "fault %d", i)
		}
	}
	eachHead(t, mtpFamilies, func(t *testing.T, name string) {
		faults(t, name,
			func(r *headRig) { r.head.Link().Taps[0]-- },
			func(r *headRig) { r.Backend = shiftedStates },
			func(r *headRig) { r.Backend = swappedJoins{r.Backend, false} },
		)
	})
	faults(t, "assistant",
		func(r *headRig) { r.Backend = inSteps(func(row *ref.Row) { row.Position-- }) },
		func(r *headRig) { r.Backend = inSteps(func(row *ref.Row) { row.Position++ }) },
	)
}

func TestAnMTPThatJoinsTokenAndStateIsAccepted(t *testing.T) {
	eachHead(t, mtpCounters, func(t *testing.T, name string) {
		acceptance := func(backend ref.Backend) float64 {
			req := withSpeculation(counting(9, 101), fixedDraft(4, 1))
			got := startEngine(t, newHeadRig(t, backend, name, "").Config).reply(req)
			text := slices.Concat(req.Prompt, got.Tokens)
			for i := len(req.Prompt); i < len(text); i++ {
				require.Equal(t, (text[i-2]/7+1)%5*7+(text[i-1]+1)%7, text[i])
			}
			require.GreaterOrEqual(t, got.Stats.Drafted, 80)
			return float64(got.Stats.Accepted) / float64(got.Stats.Drafted)
		}
		assert.Equal(t, 1.0, acceptance(quickBackend()))
		assert.Less(t, acceptance(shiftedStates), 0.3)
		assert.Less(t, acceptance(inSteps(func(row *ref.Row) { row.Token = 0 })), 0.3)
	})
}

func TestAnMTPIsAcceptedUnderLoadAndFromCaches(t *testing.T) {
	eachHead(t, mtpCounters, func(t *testing.T, name string) {
		requireAcceptedUnderLoad(t, func() *headRig { return newHeadRig(t, quickBackend(), name, "") })
	})
}

func TestAnMTPLayerKeepsAHybridsCheckpoints(t *testing.T) {
	prompt := somePrompt(100, headVocabulary)
	forked := slices.Concat(prompt[:80], []int32{prompt[80] ^ 1, 5})
	cachedTokens := func(settings draft.Settings) (counts []int, seen int) {
		r := newHeadRig(t, quickBackend(), "qwen35", "")
		r.Speculation = settings
		r.Backend = planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
			if !isTarget(p) && p.Cache != nil {
				seen = int(b.Rows[0].Position)
			}
			return m.Run(p, b)
		}}
		if settings.Off() {
			r.Draft = nil
		}
		e, text := startEngine(t, r.Config), []int32(nil)
		for _, next := range [][]int32{prompt, prompt, forked, slices.Concat(prompt[:80], []int32{prompt[80] ^ 2, 6}), nil} {
			if next == nil { // a turn after the last
				next = append(text, 1, 2, 3)
			}
			got := e.reply(request(next, 12))
			text, counts = slices.Concat(next, got.Tokens), append(counts, got.Stats.CachedTokens)
		}
		require.NoError(t, e.Close())
		return counts, seen
	}
	want, _ := cachedTokens(only(draft.None))
	got, seen := cachedTokens(fixedDraft(3, 2))
	require.GreaterOrEqual(t, want[3], 80-16, "a checkpoint near the fork")
	assert.InDeltaSlice(t, want, got, 16)
	assert.GreaterOrEqual(t, seen, 97, "the layer's own cache has the whole of the last text")
}

func TestAnMTPOnAWarmCacheGuessesAsOnACold(t *testing.T) {
	eachHead(t, mtpFamilies, func(t *testing.T, name string) {
		r, prompt := steadyRig(t, name), somePrompt(100, headVocabulary)
		e := startEngine(t, r.Config)
		first := e.reply(request(prompt, 12))
		for _, next := range [][]int32{slices.Concat(prompt, first.Tokens, []int32{1, 2, 3}), prompt} {
			r.take()
			_, want := undisturbed(t, name, request(next, 12))
			assert.Greater(t, e.reply(request(next, 12)).Stats.CachedTokens, 60)
			requireSameGuesses(t, want, r.take(), len(want))
		}
	})
}

func TestMovesAheadOfAnAssistantAreTheTargets(t *testing.T) {
	r := steadyRig(t, "assistant")
	r.Speculation, r.Notice = fixedDraft(2, 8), func(string) {}
	r.Backend = planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
		if len(b.Rows) == 0 {
			return nil, errors.New("planted")
		}
		return m.Run(p, b)
	}}
	_, err := replyOnce(r.Config, request(somePrompt(20, headVocabulary), 100))
	require.ErrorContains(t, err, "planted", "no reply may go on from a cache that missed its moves")
}

// mtpOnClock puts a rig on the fake clock, with each of the layer's passes at its share of
// what the shape qwen3.5-4b:Q4_K_M reads: a step has the cut vocabulary.
func mtpOnClock(t *testing.T, r *headRig, freeRows float64) testEngine {
	target, err := synth.Shape("qwen3.5-4b:Q4_K_M")
	require.NoError(t, err)
	layer, err := synth.ShapeMTP("qwen3.5-4b:Q4_K_M")
	require.NoError(t, err)
	pass := &ref.Program{Cache: ref.NewCache(&target.Config, 1)}
	ref.Forward(pass, target, ref.Taps{})
	programs, _ := draft.NewHead(head.NewMTP(layer, target), tinyTokenizer(target.Vocabulary), nil).Record(draft.Limits{Rows: 8, Context: 64, Requests: 1})
	share := func(p *ref.Program, skipped int64) float64 {
		return float64(ref.FootprintOf([]*ref.Program{p}).Weights-skipped) / float64(ref.FootprintOf([]*ref.Program{pass}).Weights)
	}
	const mostStep = 0.08
	require.Less(t, share(programs[0], draft.SkippedBytes(programs[0], target.Output)), mostStep)

	fill := share(programs[2], 0)
	clock := &clocked{Backend: r.Backend, freeRows: freeRows, draftCost: 1, share: func(p *ref.Program) float64 {
		if _, steps := p.Ops[len(p.Ops)-1].(*ref.Output); steps {
			return mostStep
		} else if p.Cache != nil {
			return fill
		}
		return 0.001
	}}
	r.Backend, r.Now = clock, func() time.Time { return clock.now }
	e := startEngine(t, r.Config)
	e.reply(plain(counting(30, 1))) // an engine's first pass is a short one, to measure the device
	e.ForgetPrompts()
	return e
}

func TestTheControllerSizesAnMTP(t *testing.T) {
	req := withSpeculation(counting(200, 250), only(draft.MTP))
	eachHead(t, mtpCounters, func(t *testing.T, name string) {
		e := mtpOnClock(t, newHeadRig(t, quickBackend(), name, ""), 8)
		e.reply(req) // the layer is nearly as large as its target, so its cost is not what its size suggests
		e.ForgetPrompts()
		assert.Greater(t, speedup(e.reply(req)), 4.0)
	})
	t.Run("a useless layer", func(t *testing.T) {
		for _, freeRows := range []float64{2, 8} {
			target := tinyOf("qwen35", 320, 7)
			r := &headRig{Config: tinyConfig(quickBackend(), target)}
			r.Draft = draft.NewHead(head.NewMTP(synth.NewMTP(target.Config, synth.Options{}), target), r.Tokenizer, nil)
			e := mtpOnClock(t, r, freeRows)
			plainTime := e.reply(plain(req)).Stats.PromptTime
			e.ForgetPrompts()
			got := e.reply(req)
			assert.LessOrEqual(t, got.Stats.PromptTime.Seconds(), 1.05*plainTime.Seconds())
			assert.GreaterOrEqual(t, speedup(got), 0.97)
			assert.Contains(t, got.Stats.Idle, "rested")
		}
	})
}

func TestAnMTPForAnotherTargetIsRefused(t *testing.T) {
	for _, c := range []struct {
		drafter string
		change  func(*model.Model)
		want    string
	}{
		{"mtp-qwen35moe.gguf", func(m *model.Model) { m.Width *= 2 }, "differ in hidden size"},
		{"mtp-qwen35moe.gguf", func(m *model.Model) { m.Layers *= 2 }, "differ in number of layers"},
		{"mtp-qwen35moe.gguf", func(m *model.Model) { m.Vocabulary *= 2 }, "differ in vocabulary"},
		{"mtp-qwen35moe.gguf", func(m *model.Model) { m.Architecture = "qwen35" }, "differ in architecture"},
		{"qwen35", func(m *model.Model) { m.Architecture = "qwen3" }, "differ in architecture"},
		{"qwen35", func(m *model.Model) { m.Heads *= 2 }, "differ in the shape of mtp.layers.0.self_attn.q_proj.weight"},
		{"assistant", func(m *model.Model) { m.Width *= 2 }, "differ in hidden size"},
		{"assistant", func(m *model.Model) { m.Architecture = "gemma3" }, "differ in architecture (gemma3, not gemma4)"},
		{"assistant.gguf", func(m *model.Model) { m.PerLayer[3].KVHeads = 2 }, "layer 2 reads (1 heads of 32, of which 8 turn, where the target has 2 heads"},
	} {
		target, err := model.Load(headCheckpoint(t, "../mtp/"+ownTargets[c.drafter]), "")
		require.NoError(t, err)
		c.change(target)
		files := headCheckpoint(t, c.drafter)
		for i := range files.Tensors {
			if files.Tensors[i].Name != "rope_freqs.weight" { // which is a setting
				files.Tensors[i].Data = nil
			}
		}
		_, err = head.Load(files, head.KindMTP, "", target)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAHeadDoesNotStepFromARootWithoutAState(t *testing.T) {
	eachHead(t, allHeads, func(t *testing.T, name string) {
		r := steadyRig(t, name)
		watched := &pausing{Network: r.Draft}
		r.Draft = watched
		require.NoError(t, startEngine(t, r.Config).Close())
		assert.False(t, watched.Head.Reaches(&draft.Node{Tree: &draft.Tree{}}))
	})
}

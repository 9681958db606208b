package conformance

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

const bestVocabulary = 320

// reducingConfig has a target whose rows are much wider than their best.
func reducingConfig() engine.Config {
	return tinyConfig(Reducing{Backend: quickBackend()}, tinyModel(bestVocabulary, 7))
}

func TestReducingKeepsTheContract(t *testing.T) { Best(t, Reducing{Backend: quickBackend()}) }

func TestSuiteCatchesFaultsInTheBest(t *testing.T) {
	for name, fault := range map[string]func(v ref.Values){
		"a tie in the wrong order": func(v ref.Values) {
			if v.Data[62] == v.Data[63] {
				v.Columns[62], v.Columns[63] = v.Columns[63], v.Columns[62]
			}
		},
		"one bit":            func(v ref.Values) { v.Data[5] = math.Nextafter32(v.Data[5], 0) },
		"filled up too high": func(v ref.Values) { v.Data[63] = max(v.Data[63], -ref.Ceiling) },
	} {
		faulty := Reducing{quickBackend(), func(_ *ref.Program, b *ref.Batch, outputs []ref.Values) {
			for v := outputs[0]; b.Best && len(v.Data) > 0; v.Data, v.Columns = v.Data[v.Stride:], v.Columns[v.Stride:] {
				fault(v)
			}
		}}
		for _, width := range bestWidths {
			require.ErrorContains(t, bestCase(width).compareBest(faulty), "column", "%s, in rows of %d", name, width)
		}
	}
}

// drawNearlyBest gives requests on both sides of each condition for reading only the best.
func drawNearlyBest(t *rapid.T, config engine.Config) engine.Request {
	r := tokensOnly(drawRequest(t, bestVocabulary))
	s := &r.Sampling
	if rapid.IntRange(0, 3).Draw(t, "usualOrder") < 3 {
		s.Order, s.TopNSigma, s.Mirostat = nil, 0, 0
	}
	s.TopK = rapid.SampledFrom([]int{40, 3, 60, 64, 65, 0}).Draw(t, "k")
	s.RepeatLastN, s.DRYLastN = rapid.SampledFrom([]int{4, 20, 64}).Draw(t, "window"), rapid.SampledFrom([]int{8, -1}).Draw(t, "dryWindow")
	switch rapid.IntRange(0, 15).Draw(t, "twist") {
	case 8:
		r.Digest = true
	case 9:
		r.Logprobs = true
	case 10:
		r.PromptLogprobs = true
	case 11:
		r.Grammar = constraint(config, grammar.Schema([]byte(`{"type": "string"}`)))
	case 12:
		s.PresencePenalty = -8
	case 13:
		s.LogitBias = []sample.Bias{{Token: 5, Value: 12}}
	case 14, 15:
		for token := range rapid.Int32Range(1, 250).Draw(t, "bans") {
			s.LogitBias = append(s.LogitBias, sample.Bias{Token: token, Value: math.Inf(-1)})
		}
	}
	return r
}

func TestTheBestLogitsChangeNoReply(t *testing.T) {
	whole := startEngine(t, quickConfig(bestVocabulary))
	rapid.Check(t, func(t *rapid.T) {
		whole.t = t
		config := reducingConfig()
		config.Batch, config.Parallel = rapid.SampledFrom([]int{64, 3, 17}).Draw(t, "batch"), rapid.IntRange(1, 4).Draw(t, "parallel")
		config.Draft = draftFor(config, synth.Perturbed(config.Target, 1, 0.2))
		e := startEngine(t, config)
		e.script.wrongEvery, e.script.decoys = 4, 1

		requests := make([]engine.Request, rapid.IntRange(1, 4).Draw(t, "clients"))
		wants, errs := make([]reply, len(requests)), make([]error, len(requests))
		for i := range requests {
			requests[i] = drawNearlyBest(t, config)
			requests[i].Speculation, wants[i] = new(drawSettings(t, true)), whole.reply(plain(requests[i]))
			e.script.add(requests[i], wants[i])
		}
		var group sync.WaitGroup
		for i, r := range requests {
			group.Go(func() { errs[i] = visit(e.Engine, r, wants[i], -1) })
		}
		group.Wait()
		require.NoError(t, errors.Join(errs...))
	})
}

func TestSelfDraftIsAlwaysAcceptedFromItsBest(t *testing.T) {
	config := reducingConfig()
	config.Draft = draftFor(config, config.Target)
	e := startEngine(t, config)
	rapid.Check(t, func(t *rapid.T) {
		e.t = t
		r := drawNearlyBest(t, config)
		r.Sampling.IgnoreEOS, r.Grammar = true, nil
		requireAllAccepted(t, e.equalsPlain(r, fixedDraft(rapid.IntRange(1, 9).Draw(t, "depth"), 1, draft.Model)))
	})
}

// Drafters cannot change a reply, so only their statistics show whether they read the best rightly.
func TestDraftersDoAsWellFromTheBest(t *testing.T) {
	vocabulary := tokenizer.Tiny(310)
	slices.Reverse(vocabulary.Tokens[:256])
	reversed, err := tokenizer.New(vocabulary)
	require.NoError(t, err)
	r := tokensOnly(request(somePrompt(5, 256), 200))
	r.Sampling.TopK = 3

	for _, kind := range []draft.Kind{draft.Recycle, draft.Model} {
		var accepted []int
		for _, config := range []engine.Config{quickConfig(bestVocabulary), reducingConfig()} {
			shuffled := relabelled(config.Target, 310, func(id int) int {
				if id < 256 {
					return 255 - id
				}
				return id
			})
			config.Draft, _, err = draft.NewDecoder(shuffled, reversed, config.Target, config.Tokenizer)
			require.NoError(t, err)
			accepted = append(accepted, startEngine(t, config).equalsPlain(r, fixedDraft(2, 2, kind)).Stats.Accepted)
		}
		require.Positive(t, accepted[0], kind)
		require.Equal(t, accepted[0], accepted[1], kind)
	}
}

// asking records whether the passes that want logits ask for the best.
type asking struct {
	first          *ref.Program // to run, which is the target's
	target, drafts []bool
}

func (a *asking) on(backend ref.Backend) ref.Backend {
	return Reducing{backend, func(p *ref.Program, b *ref.Batch, _ []ref.Values) {
		switch a.first = cmp.Or(a.first, p); {
		case b.Count(ref.Shape{Gathered: true}) == 0:
		case p == a.first:
			a.target = append(a.target, b.Best)
		default:
			a.drafts = append(a.drafts, b.Best)
		}
	}}
}

// take returns the record, without repeats in a row, and starts another. No request may be running.
func (a *asking) take() (target, drafts []bool) {
	target, drafts, *a = slices.Compact(a.target), slices.Compact(a.drafts), asking{}
	return target, drafts
}

func TestWhenTheBestAreAskedFor(t *testing.T) {
	asked := new(asking)
	config := tinyConfig(asked.on(quickBackend()), tinyModel(bestVocabulary, 7))
	config.Draft, config.Speculation = draftFor(config, config.Target), fixedDraft(2, 2, draft.Model)
	e := startEngine(t, config)
	yes, no := []bool{true}, []bool{false}
	for name, c := range map[string]struct {
		change        func(r *engine.Request)
		target, draft []bool
	}{
		"defaults":          {func(*engine.Request) {}, yes, yes},
		"greedy":            {func(r *engine.Request) { r.Sampling.Temperature, r.Sampling.TopK = 0, 0 }, yes, yes},
		"digest":            {func(r *engine.Request) { r.Digest = true }, no, yes},
		"logprobs":          {func(r *engine.Request) { r.Logprobs = true }, no, yes},
		"top logprobs":      {func(r *engine.Request) { r.TopLogprobs = 1 }, no, yes},
		"prompt's logprobs": {func(r *engine.Request) { r.PromptLogprobs = true }, []bool{false, true}, yes},
		"no top-k":          {func(r *engine.Request) { r.Sampling.TopK = 0 }, no, no},
		"grammar":           {func(r *engine.Request) { r.Grammar = constraint(config, grammar.Literal("a few more words")) }, no, no},
		"a filling window":  {func(r *engine.Request) { r.Sampling.PresencePenalty = 100 }, []bool{true, false}, []bool{true, false}},
	} {
		r := tokensOnly(request(somePrompt(5, 256), 40))
		c.change(&r)
		e.reply(r)
		target, drafts := asked.take()
		require.Equal(t, c.target, target, name)
		require.Equal(t, c.draft, drafts, name)
	}
}

func TestOneRequestForWholeRowsGetsThemForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked, gate := new(asking), make(chan error)
		config := tinyConfig(asked.on(gated(gate)), tinyModel(bestVocabulary, 7))
		config.Parallel = 2
		e := startEngine(t, config)
		long, err := e.Submit(t.Context(), plain(tokensOnly(request(somePrompt(5, 256), 12))))
		require.NoError(t, err)
		gate <- nil
		_, err = e.Submit(t.Context(), plain(request(somePrompt(6, 256), 3)))
		require.NoError(t, err)
		close(gate)
		_, err = long.Result()
		require.NoError(t, err)
		target, _ := asked.take()
		require.Equal(t, []bool{true, false, true}, target)
	})
}

func TestHeadsAskForTheBest(t *testing.T) {
	eachHead(t, headFamilies, func(t *testing.T, name string) {
		asked := new(asking)
		rig := newHeadRig(t, asked.on(quickBackend()), name, "")
		for topK, want := range map[int]bool{40: true, 0: false} {
			r := request(somePrompt(5, headVocabulary), 12)
			r.Sampling.TopK = topK
			rig.withScript(t, r, 2)
			_, drafts := asked.take()
			// A selector reads only a row's best, and a Markov bias may raise any logit.
			require.Equal(t, []bool{name == "dflash2" || want && name != "dspark-speculators"}, drafts)
		}
	})
}

package conformance

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/kv"
)

// coldEngine knows no timings. Its clock is bound by arithmetic after three rows, as a laptop is.
func coldEngine(t *testing.T, config engine.Config) testEngine {
	clock := &clocked{Backend: quickBackend(), freeRows: 3, draftCost: 0.1}
	config.Backend, config.Now = clock, func() time.Time { return clock.now }
	return startEngine(t, config)
}

func predicting(r engine.Request, parts ...[]int32) engine.Request {
	r.Prediction = draft.NewPredicted(slices.Concat(parts...))
	return r
}

func inScope(r engine.Request, salt string) engine.Request {
	r.Scope = kv.NewScope("", salt)
	return r
}

func acceptedFrom(r reply, kind draft.Kind) int {
	if i := slices.IndexFunc(r.Stats.ByDrafter, func(c draft.Count) bool { return c.Kind == kind }); i >= 0 {
		return r.Stats.ByDrafter[i].Accepted
	}
	return 0
}

func TestRememberedDraftsEqualPlain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const vocabulary = 12 // so few that every text partly matches every other
		config := tinyConfig(quickBackend(), tinyOf(rapid.SampledFrom(families).Draw(t, "family"), vocabulary, 7))
		config.Batch = rapid.SampledFrom([]int{64, 9}).Draw(t, "batch")
		e, r := startEngine(t, config), drawRequest(t, vocabulary)
		for range 3 {
			if rapid.Bool().Draw(t, "another seed") {
				r.Sampling.Seed++
			}
			r = inScope(r, rapid.SampledFrom([]string{"", "", "salt"}).Draw(t, "salt"))
			want := e.reply(plain(r))
			cut := rapid.IntRange(0, len(want.Tokens)).Draw(t, "cut")
			added := rapid.SliceOfN(rapid.Int32Range(-1, vocabulary), 0, 4).Draw(t, "added")
			rest := want.Tokens[rapid.IntRange(0, len(want.Tokens)).Draw(t, "rest"):]
			got := e.reply(withSpeculation(predicting(r, want.Tokens[:cut], added, rest), draft.Settings{
				Kinds: rapid.SampledFrom([][]draft.Kind{nil, {draft.Suffix}, {draft.Prediction}}).Draw(t, "drafters"),
				Fixed: rapid.Bool().Draw(t, "fixed"),
			}))
			require.NoError(t, got.differs(want))
		}
	})
}

func TestARepeatedRequestMakesEightTokensAPass(t *testing.T) {
	for _, temperature := range []float64{0, 0.8} {
		config := quickConfig(320)
		config.Draft = draftFor(config, similar(config.Target))
		e, r := coldEngine(t, config), request(somePrompt(30, 320), 40)
		r.Sampling.Temperature = temperature
		first := e.reply(r)
		require.Zero(t, acceptedFrom(first, draft.Suffix))
		for length := range 5 {
			e.reply(request(somePrompt(10+length, 320), 30))
		}
		if temperature == 0 {
			r.Sampling.Seed++
		}
		again := e.reply(r)
		require.NoError(t, again.differs(first))
		require.GreaterOrEqual(t, again.Stats.TokensPerPass(), 8.0)
		require.Equal(t, again.Stats.Drafted, acceptedFrom(again, draft.Suffix))
	}
}

func TestAPredictionMakesEightTokensAPass(t *testing.T) {
	r := request(somePrompt(30, 320), 120)
	r.Sampling.Temperature = 2 // or the text would loop
	want := coldEngine(t, quickConfig(320)).reply(plain(r))
	text, other := want.Tokens, somePrompt(200, 320)
	for name, parts := range map[string][][]int32{
		"exact":                 {text},
		"another first token":   {other[:1], text[1:]},
		"a replacement":         {text[:50], other[:2], text[52:]},
		"the reply adds":        {text[:50], text[53:]},
		"the reply leaves out":  {text[:50], other[:10], text[50:]},
		"it leaves out much":    {text[:50], other, text[50:]},
		"it swaps two halves":   {text[60:], text[:60]},
		"two changes":           {text[:40], other[:1], text[41:80], other[:3], text[80:]},
		"a passage comes twice": {text[:30], text[60:70], text[30:]},
	} {
		got := coldEngine(t, quickConfig(320)).reply(predicting(r, parts...))
		require.NoError(t, got.differs(want), name)
		require.GreaterOrEqual(t, got.Stats.TokensPerPass(), 8.0, name)
		require.Greater(t, speedup(got), 1.8, name)
	}

	e := coldEngine(t, quickConfig(320))
	onlyPrediction := withSpeculation(r, only(draft.Prediction))
	require.Greater(t, speedup(e.reply(predicting(onlyPrediction, other))), 0.97)
	require.Greater(t, speedup(e.reply(predicting(onlyPrediction, text[:1], other))), 0.9)
	require.GreaterOrEqual(t, e.reply(predicting(onlyPrediction, text)).Stats.TokensPerPass(), 8.0, "after bad ones")
}

func TestAGainIsEstimatedOnlyAgainstATimedPass(t *testing.T) {
	r := request(somePrompt(30, 320), 60)
	r.Sampling.Temperature = 2
	text := coldEngine(t, quickConfig(320)).reply(plain(r)).Tokens
	blind := coldEngine(t, quickConfig(320)).reply(predicting(r, text))
	require.Zero(t, blind.Stats.Gain)
	require.NotContains(t, blind.Stats.String(), "plain")
	half := coldEngine(t, quickConfig(320)).reply(predicting(r, text[:30]))
	require.InEpsilon(t, speedup(half), half.Stats.Gain, 0.2)
}

// Whether another scope has had the same request or a different one, a reply takes the same time and the same drafts.
func TestAScopeLearnsNothingOfAnother(t *testing.T) {
	test := func(t *testing.T, configure func() engine.Config) {
		mine := inScope(withSpeculation(request(somePrompt(70, headVocabulary), 12), fixedDraft(3, 2)), "mine")
		after := func(earlier engine.Request) engine.Stats {
			config := configure()
			config.Parallel, mine.Speculation.Kinds = 2, []draft.Kind{draft.Suffix, draft.Recycle, config.Draft.Kind()}
			e := coldEngine(t, config)
			e.reply(earlier)
			stats := e.reply(mine).Stats
			stats.Gain = 0
			return stats
		}
		other := inScope(mine, "theirs")
		same := after(other)
		other.Prompt = somePrompt(71, headVocabulary)
		require.Equal(t, after(other), same)
		require.Zero(t, same.CachedTokens)
		require.Positive(t, after(mine).CachedTokens)
	}
	for _, family := range families {
		t.Run(family, func(t *testing.T) {
			test(t, func() engine.Config {
				config := tinyConfig(nil, tinyOf(family, headVocabulary, 7))
				config.Draft = draftFor(config, similar(config.Target))
				return config
			})
		})
	}
	eachHead(t, headFamilies, func(t *testing.T, name string) {
		test(t, func() engine.Config { return newHeadRig(t, quickBackend(), name, "").Config })
	})
}

func TestScopesThatArriveTogetherShareNoPrompt(t *testing.T) {
	gate, config := make(chan error), quickConfig(50)
	config.Backend, config.Parallel = gated(gate), 3
	e := startEngine(t, config)
	var streams []*engine.Stream
	for _, salt := range []string{"a", "b", "a"} {
		stream, err := e.Submit(t.Context(), inScope(request(somePrompt(100, 50), 2), salt))
		require.NoError(t, err)
		streams = append(streams, stream)
	}
	close(gate)
	for i, cached := range []int{0, 0, 99} {
		got, err := streams[i].Result()
		require.NoError(t, err)
		require.Equal(t, cached, got.Stats.CachedTokens)
	}
}

// archive hands what one engine has learnt to the next.
type archive struct{ saved draft.Saved }

func (a *archive) Load(string, draft.Kind) draft.Saved { return a.saved }
func (a *archive) Store(saved draft.Saved)             { a.saved = saved }

func TestASecondEngineStartsWarm(t *testing.T) {
	run := func(kept *archive, freeRows float64, r engine.Request) reply {
		clock := &clocked{Backend: quickBackend(), freeRows: freeRows}
		config := tinyConfig(clock, tinyModel(320, 7))
		config.Archive, config.Now = kept, func() time.Time { return clock.now }
		e := startEngine(t, config)
		e.script.wrongEvery = 5
		got := e.equalsPlain(r, *r.Speculation)
		require.NoError(t, e.Close())
		return got
	}
	t.Run("the table", func(t *testing.T) {
		r, kept := withSpeculation(request(somePrompt(30, 320), 60), only(draft.Recycle)), new(archive)
		run(kept, 8, inScope(r, "private"))
		require.Empty(t, kept.saved.Table)
		cold := run(kept, 8, r)
		require.Greater(t, speedup(run(kept, 8, r)), 1.3*speedup(cold))
	})
	t.Run("the timings", func(t *testing.T) {
		short, long := withSpeculation(request(somePrompt(30, 320), 10), only(scriptedKind)), request(somePrompt(30, 320), 200)
		long.Speculation = short.Speculation
		kept := new(archive)
		run(kept, 1, long) // where no row is free, which a cold engine does not expect
		require.Greater(t, speedup(run(kept, 1, short)), 1.05*speedup(run(new(archive), 1, short)))

		for _, change := range [][2]float64{{1, 16}, {16, 1}} {
			stale := new(archive)
			run(stale, change[0], long)
			require.Greater(t, speedup(run(stale, change[1], long)), 0.85*speedup(run(new(archive), change[1], long)), "free rows %v", change)
		}
	})
}

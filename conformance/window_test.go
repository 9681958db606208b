package conformance

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// windowed is a tiny model whose layers have these windows, in turn.
func windowed(windows ...int) *model.Model {
	m := tinyModel(50, 7)
	m.Context = 1024
	for _, window := range windows {
		m.PerLayer = append(m.PerLayer, model.Layer{State: model.State{Window: window}})
	}
	return m
}

// keepingAll starts an engine whose batch is so large that its windows give no page back.
func keepingAll(t cleaner, m *model.Model) testEngine {
	config := tinyConfig(quickBackend(), m)
	config.Batch = m.Context
	return startEngine(t, config)
}

func TestRecyclingAWindowsPagesChangesNoReply(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		requireWavesEqualPlain(t, windowed(rapid.SampledFrom([][]int{{40, 0}, {64}, {1, 100}}).Draw(t, "windows")...))
	})
}

// requireWavesEqualPlain sends waves of requests to one engine. Each goes on from some
// part of an earlier one's prompt and reply, as forks and later turns do.
func requireWavesEqualPlain(t *rapid.T, target *model.Model) {
	alone, config := keepingAll(t, target), tinyConfig(quickBackend(), target)
	config.Batch = rapid.SampledFrom([]int{64, 7, 17, 100}).Draw(t, "batch")
	config.Parallel, config.Pages = rapid.IntRange(1, 4).Draw(t, "parallel"), rapid.SampledFrom([]int{0, 12, 20}).Draw(t, "pages")
	config.Draft = draftFor(config, synth.Perturbed(target, 1, 0.2))
	e := startEngine(t, config)
	e.script.wrongEvery, e.script.decoys = 4, 1

	texts := [][]int32{somePrompt(300, 50)}
	for range rapid.IntRange(1, 3).Draw(t, "waves") {
		var visits []func() error
		for range rapid.IntRange(1, 4).Draw(t, "clients") {
			r, settings, text := drawRequest(t, 50), drawSettings(t, true), rapid.SampledFrom(texts).Draw(t, "text")
			text = text[:min(len(text)-rapid.SampledFrom([]int{0, 20, 100, len(text)}).Draw(t, "cut")%(len(text)+1), 500)]
			if rapid.IntRange(0, 3).Draw(t, "fork") < 3 || len(text) == 0 {
				text = slices.Concat(text, r.Prompt)
			}
			r.Prompt, r.Speculation, r.MaxTokens = text, &settings, rapid.SampledFrom([]int{10, 70}).Draw(t, "length")
			r.PromptLogprobs = len(text) < 150 && rapid.IntRange(0, 5).Draw(t, "scored") == 5
			alone.ForgetPrompts()
			want, patience := alone.reply(plain(r)), rapid.SampledFrom([]int{-1, -1, -1, 3}).Draw(t, "patience")
			e.script.add(r, want)
			texts = append(texts, text, slices.Concat(text, want.Tokens))
			visits = append(visits, func() error { return visit(e.Engine, r, want, patience) })
		}
		var group sync.WaitGroup
		errs := make([]error, len(visits))
		for i, visit := range visits {
			group.Go(func() { errs[i] = visit() })
		}
		group.Wait()
		require.NoError(t, errors.Join(errs...))
	}
}

// requireTurnsResume holds a chat, with trees, on a model that has layers of both kinds.
func requireTurnsResume(t *testing.T, backend ref.Backend) {
	target := windowed(40, 0)
	alone, config := keepingAll(t, target), tinyConfig(backend, target)
	config.Speculation = fixedDraft(4, 2, scriptedKind)
	e := startEngine(t, config)
	defer e.Close() // before its backend
	e.script.wrongEvery, e.script.decoys = 4, 1
	turn := func(prompt []int32, cached int) []int32 {
		r := request(prompt, 40)
		want := alone.reply(plain(r))
		e.script.add(r, want)
		got := e.reply(r)
		require.NoError(t, got.differs(want))
		require.Equal(t, cached, got.Stats.CachedTokens)
		return slices.Concat(prompt, got.Tokens)
	}
	first := somePrompt(600, 50)
	turn(append(turn(first, 0), 1, 2, 3), 639)
	turn(first, 599)
}

func TestASecondTurnResumesBeyondTheWindow(t *testing.T) { requireTurnsResume(t, quickBackend()) }

func TestDeviceWindows(t *testing.T) {
	skipIfShort(t)
	eachAPI(t, func(t *testing.T, api string) {
		for _, layers := range []int{3, 2} { // then with the window's layer alone on the CPU
			rig := newGPURig(t, "").alter(soil)
			rig.use(t, device.Settings{Device: api, Layers: &layers}, func(backend ref.Backend) { requireTurnsResume(t, backend) })
		}
	})
}

// The replies start short, and come to need more of the windows' pool than a plan has left it.
func TestRunningOutOfWindowsPreemptsAndLosesNothing(t *testing.T) {
	requirePreemption(t, windowed(200), 20)
}

func requirePreemption(t *testing.T, target *model.Model, pages int) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan error)
		config := tinyConfig(gated(gate), target)
		config.Parallel, config.Pages = 3, pages
		e, alone := startEngine(t, config), keepingAll(t, target)
		var streams []*engine.Stream
		for i := range 3 {
			stream, err := e.Submit(t.Context(), plain(request(somePrompt(5+i, 50), 300)))
			require.NoError(t, err)
			streams = append(streams, stream)
		}
		preempted := false
		for before := e.Gauges(); before.Running+before.Waiting > 0; before = e.Gauges() {
			gate <- nil
			synctest.Wait()
			preempted = preempted || e.Gauges().Waiting > before.Waiting
		}
		require.True(t, preempted)
		for i, stream := range streams {
			got, err := collect(stream)
			require.NoError(t, err)
			require.NoError(t, got.differs(alone.reply(plain(request(somePrompt(5+i, 50), 300)))))
		}
	})
}

func TestRequestsThatArriveTogetherShareAnOpeningBeyondTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan error)
		config := tinyConfig(gated(gate), windowed(40, 0))
		config.Parallel, config.Batch = 3, 200
		e, long := startEngine(t, config), somePrompt(900, 50)
		var streams []*engine.Stream
		for _, shared := range []int{900, 430, 900} {
			stream, err := e.Submit(t.Context(), plain(request(long[:shared], 4)))
			require.NoError(t, err)
			streams = append(streams, stream)
		}
		close(gate)
		for i, cached := range []int{0, 429, 899} {
			got, err := streams[i].Result()
			require.NoError(t, err)
			require.InDelta(t, cached, got.Stats.CachedTokens, 15, "fewer than 16 are not worth a wait")
		}
	})
}

func TestAModelWithAWindowDraftsForItselfWithoutAMiss(t *testing.T) {
	config := tinyConfig(quickBackend(), windowed(40, 0))
	config.Draft, config.Speculation = draftFor(config, config.Target), fixedDraft(3, 1, draft.Model)
	stats := startEngine(t, config).reply(request(somePrompt(300, 50), 201)).Stats
	require.Equal(t, 50, stats.TargetPasses)
}

func TestHeadsDraftForATargetWithAWindow(t *testing.T) {
	eachHead(t, headFamilies, func(t *testing.T, name string) {
		r := steadyRig(t, name)
		r.Target.Context, r.Target.PerLayer, r.Batch = 1024, windowed(20).PerLayer, 16
		e, alone, prompt := startEngine(t, r.Config), keepingAll(t, r.Target), somePrompt(250, headVocabulary)
		for turn := range 2 {
			got := e.reply(request(prompt, 20))
			require.NoError(t, got.differs(alone.reply(plain(request(prompt, 20)))))
			require.NotEmpty(t, r.take())
			require.GreaterOrEqual(t, got.Stats.CachedTokens, turn*268)
			prompt = append(slices.Concat(prompt, got.Tokens), 1)
		}
	})
}

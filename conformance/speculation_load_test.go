package conformance

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

func TestLoadChangesNoReply(t *testing.T) {
	config := quickConfig(50)
	alone := startEngine(t, config)
	rapid.Check(t, func(t *rapid.T) {
		alone.t = t
		config.Batch = rapid.SampledFrom([]int{64, 3, 17, 200}).Draw(t, "batch")
		config.Parallel, config.Pages = rapid.IntRange(1, 6).Draw(t, "parallel"), rapid.IntRange(4, 12).Draw(t, "pages")
		config.Draft, config.DraftContext = draftFor(config, synth.Perturbed(config.Target, 1, 0.2)), rapid.SampledFrom([]int{0, 40}).Draw(t, "draftContext")
		e := startEngine(t, config)
		e.script.wrongEvery, e.script.decoys = 4, 1

		type client struct {
			request  engine.Request
			want     reply
			patience int // tokens before it leaves; negative stays
		}
		common := somePrompt(140, 50)
		waves := make([][]client, rapid.IntRange(1, 2).Draw(t, "waves"))
		for w := range waves {
			for range rapid.IntRange(1, 7).Draw(t, "clients") {
				r, settings := drawRequest(t, 50), drawSettings(t, true)
				r.Prompt = slices.Concat(common[:rapid.SampledFrom([]int{0, 30, 64, 70, 140}).Draw(t, "shared")], r.Prompt)
				r.Speculation, r.PromptLogprobs = &settings, rapid.IntRange(0, 4).Draw(t, "echo") == 4
				alone.ForgetPrompts()
				c := client{r, alone.reply(plain(r)), rapid.SampledFrom([]int{-1, -1, -1, 0, 3}).Draw(t, "patience")}
				e.script.add(r, c.want)
				waves[w] = append(waves[w], c)
			}
		}

		for _, wave := range waves {
			var group sync.WaitGroup
			errs := make([]error, len(wave))
			for i, c := range wave {
				group.Go(func() { errs[i] = visit(e.Engine, c.request, c.want, c.patience) })
			}
			group.Wait()
			require.NoError(t, errors.Join(errs...))
			gauges := e.Gauges()
			require.Equal(t, engine.Gauges{Pages: config.Pages, PagesCached: gauges.PagesCached}, gauges)
		}
	})
}

// visit makes a request, perhaps leaves early, and checks what it got.
func visit(e *engine.Engine, r engine.Request, want reply, patience int) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, err := e.Submit(ctx, r)
	if err != nil {
		return err
	}
	if patience < 0 {
		got, err := collect(stream)
		return errors.Join(err, got.differs(want))
	}
	if patience > 0 {
		for range stream.Tokens() {
			if patience--; patience == 0 {
				break
			}
		}
	}
	cancel()
	got, err := stream.Result()
	if err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	if len(got.Tokens) > len(want.Tokens) || !slices.Equal(got.Tokens, want.Tokens[:len(got.Tokens)]) {
		return errors.New("a cancelled reply is not the start of the whole one")
	}
	return nil
}

// gated is a backend whose passes wait for a value on a channel, and fail with it unless it is nil.
func gated(gate <-chan error) ref.Backend {
	return planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
		if err := <-gate; err != nil {
			return nil, err
		}
		return m.Run(p, b)
	}}
}

// These tests run in a bubble, which fails if a goroutine is left behind.

func TestPreemptionLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan error)
		config := tinyConfig(gated(gate), tinyModel(12, 7))
		config.Parallel, config.Pages, config.Context = 3, 4, 160
		e := startEngine(t, config)
		var streams []*engine.Stream
		for i := range 3 {
			stream, err := e.Submit(t.Context(), plain(request(somePrompt(55+i, 12), 80)))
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

		for i, stream := range streams { // nobody has read a token yet, which held nobody up
			got, err := collect(stream)
			require.NoError(t, err)
			want, err := replyOnce(tinyConfig(ref.Scalar{}, config.Target), plain(request(somePrompt(55+i, 12), 80)))
			require.NoError(t, err)
			require.NoError(t, got.differs(want))
		}
	})
}

func TestChoicesShareOnePrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan error)
		config := tinyConfig(gated(gate), tinyModel(50, 7))
		config.Parallel = 3
		e := startEngine(t, config)
		var streams []*engine.Stream
		for choice := range 3 {
			r := request(somePrompt(100, 50), 8)
			r.Sampling.Choice = choice
			stream, err := e.Submit(t.Context(), r)
			require.NoError(t, err)
			streams = append(streams, stream)
		}
		close(gate)
		first, err := streams[0].Result()
		require.NoError(t, err)
		for _, stream := range streams[1:] {
			got, err := stream.Result()
			require.NoError(t, err)
			require.Equal(t, 99, got.Stats.CachedTokens)
			require.NotEqual(t, first.Tokens, got.Tokens)
		}
	})
}

func TestALostDeviceFailsEveryRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, lost := make(chan error), errors.New("device lost")
		e := startEngine(t, tinyConfig(gated(gate), tinyModel(12, 7)))
		r := request(somePrompt(3, 12), 50)
		running, err := e.Submit(t.Context(), r)
		require.NoError(t, err)
		waiting, err := e.Submit(t.Context(), r)
		require.NoError(t, err)
		gate <- nil
		require.NoError(t, e.Health())
		gate <- lost

		partial, err := running.Result()
		require.ErrorIs(t, err, lost)
		require.Len(t, partial.Tokens, 1)
		_, err = waiting.Result()
		require.ErrorIs(t, err, lost)
		_, err = e.Submit(t.Context(), r)
		require.ErrorIs(t, err, lost)
		require.ErrorIs(t, e.Health(), lost)
		require.Zero(t, e.Gauges().PagesInUse)
	})
}

package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/ref"
)

// watched is an instant backend that reports each pass.
type watched struct {
	*instant
	onPass func(p *ref.Program, rows int)
}

func (w watched) Load(ctx context.Context, workload ref.Workload) (ref.Machine, error) {
	_, err := w.instant.Load(ctx, workload)
	return w, err
}

func (w watched) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	w.onPass(p, len(b.Rows))
	return w.instant.Run(p, b)
}

func TestAPromptIsReadInPassesThatEndSoon(t *testing.T) {
	for perRow, want := range map[time.Duration][]int{
		time.Millisecond:      {16, 256, 128},
		20 * time.Millisecond: {16, 96, 96, 96, 96},
		time.Second:           slices.Repeat([]int{16}, 25),
	} {
		var clock atomic.Int64
		var passes []int
		config := instantConfig(t, 320, 10)
		config.Now = func() time.Time { return time.Unix(0, clock.Load()) }
		config.Backend = watched{config.Backend.(*instant), func(_ *ref.Program, rows int) {
			passes = append(passes, rows)
			clock.Add(int64(rows) * int64(perRow))
		}}
		stream, err := start(t, config).Submit(t.Context(), Request{Prompt: make([]int32, 400), Sampling: sample.Defaults()})
		require.NoError(t, err)
		_, err = stream.Result()
		require.NoError(t, err)
		require.Equal(t, want, passes, "at %v a row", perRow)
	}
}

func TestPaceFallsOnlyAfterALongPass(t *testing.T) {
	var p pace
	p.observe(256, longestPass)
	p.observe(1, longestPass/10)
	require.Equal(t, 256, p.chunk())
	p.observe(256, 4*longestPass)
	require.Equal(t, 64, p.chunk())
}

func TestACancelInterruptsAFixedDraftsReadingOfThePrompt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	config := instantConfig(t, 320, 10)
	decoder, _, err := draft.NewDecoder(config.Target, config.Tokenizer, config.Target, config.Tokenizer)
	require.NoError(t, err)
	config.Draft, config.Batch, config.Speculation = decoder, 64, draft.Settings{Fixed: true}

	var target *ref.Program
	draftPasses := 0
	config.Backend = watched{config.Backend.(*instant), func(p *ref.Program, _ int) {
		if target == nil {
			target = p
		} else if p != target {
			draftPasses++
			cancel()
		}
	}}
	r := Request{Prompt: make([]int32, 500), MaxTokens: 50, Sampling: sample.Defaults()}
	r.Sampling.IgnoreEOS = true
	stream, err := start(t, config).Submit(ctx, r)
	require.NoError(t, err)
	_, err = stream.Result()
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 1, draftPasses)
}

package kv

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

const testWindow, testRows = 512, 256

func windowedPool(requests int) *Pool {
	return NewPool(NewCache(mixed(testWindow), Load{Context: 32768, Requests: requests, Rows: testRows}))
}

// turn reads a prompt in batches and a reply by tokens, as the engine does, and returns what was cached.
func turn(t *testing.T, pool *Pool, prompt, reply []int32) (cached int) {
	s := pool.Open(Scope{}, prompt[:len(prompt)-1], len(prompt), 0)
	s.Mark(pool.Seen(Scope{}, prompt[:len(prompt)-1]))
	defer s.Close()
	cached = s.Len()
	for _, chunk := range slices.AppendSeq(slices.Collect(slices.Chunk(prompt[cached:], testRows)), slices.Chunk(reply, 1)) {
		push(t, pool, s, chunk)
	}
	return cached
}

// push commits some text, as if a pass had read it.
func push(t *testing.T, pool *Pool, s *Sequence, text []int32) {
	require.True(t, s.ReserveText(len(text)))
	var b Batch
	last := b.Extend(s, text...)
	b.Seal(pool)
	s.Commit(last)
}

func TestAWindowTakesNoMoreThanItselfAndABatch(t *testing.T) {
	for _, requests := range []int{1, 8} {
		pool := windowedPool(requests)
		turn(t, pool, repeated(1, 30000), repeated(2, 100))
		require.LessOrEqual(t, pool.frames.touched*ref.PageSize, testWindow+testRows+2*ref.PageSize)
	}
}

func TestALaterTurnResumesFromTheEndOfAPromptOrAReply(t *testing.T) {
	prompt, reply, more := repeated(1, 3000), repeated(2, 2000), repeated(3, 50)
	for _, c := range []struct {
		next   []int32
		cached int
	}{
		{slices.Concat(prompt, reply, more), 5000},
		{slices.Concat(prompt, reply[:2000-rewind], more), 5000 - rewind},
		{prompt, 2999},
		{slices.Concat(prompt[:3000-rewind], more), 3000 - rewind},
		{slices.Concat(prompt, reply[:1000], more), 47 * ref.PageSize}, // from the last page that was kept
		{slices.Concat(prompt[:1000], more), 0},
	} {
		pool := windowedPool(1)
		turn(t, pool, prompt, reply)
		require.Equal(t, c.cached, turn(t, pool, c.next, nil))
	}
}

func TestAnOpeningThatTwoTextsShareIsKeptForAThird(t *testing.T) {
	pool, opening := windowedPool(4), repeated(1, 1000)
	for i, cached := range []int{0, 0, 1000} {
		require.Equal(t, cached, turn(t, pool, slices.Concat(opening, repeated(int32(2+i), 3000)), nil))
	}
}

func TestTheWindowsPoolShrinksWithTheCacheButHoldsOneRequest(t *testing.T) {
	cache := NewCache(mixed(testWindow), Load{Context: 32768, Requests: 4, Rows: testRows, Once: true})
	for pages, want := range map[int]int{4 * 513: 4 * 14, 2 * 513: 14 + 21, 40: 14, 10: 10} {
		cache.Pages = pages
		require.Equal(t, want, cache.PagesIn(ref.WindowPool))
	}
	require.EqualValues(t, 1, NewCache(mixed(testWindow), Load{Context: 700, Requests: 4, Rows: testRows}).Pools())
}

func TestALargeModelHasAWindowForEachRequest(t *testing.T) {
	local := model.Layer{State: model.State{Window: 1024}}
	gemma27B := &model.Config{Layers: 62, KVHeads: 16, HeadDim: 128, PerLayer: []model.Layer{local, local, local, local, local, {}}}
	cache := NewCache(gemma27B, Load{Context: 131072, Least: 512, Requests: 8, Rows: 512})
	const share = 26
	require.Equal(t, 9*share, cache.PagesIn(ref.WindowPool))
	cache.Pages = cache.MinPages + share
	require.Less(t, cache.PagesIn(ref.WindowPool), 2*share, "it shrinks with the plan")
}

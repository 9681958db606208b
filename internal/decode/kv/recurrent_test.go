package kv

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// states stands in for a backend's recurrent layers. A state is a hash of its
// text, and an entry of the journal has the states before and after its row.
type states struct {
	snapshots map[int32]uint64
	journal   map[int32][2]uint64
}

func (s states) run(t require.TestingT, b *ref.Batch, texts [][]int32) {
	var state uint64
	for _, step := range slices.Concat(b.Walks...) {
		switch step.Kind {
		case ref.Load:
			state = s.snapshots[step.Place]
		case ref.Save:
			s.snapshots[step.Place] = state
		case ref.Replay:
			require.Equal(t, s.journal[step.Place][0], state, "an entry is replayed on another text")
			state = s.journal[step.Place][1]
		case ref.Advance:
			s.journal[step.Place] = [2]uint64{state, extend(state, b.Rows[step.Row].Token)}
			state = s.journal[step.Place][1]
			require.Equal(t, hashOf(texts[step.Row]), state, "row %d finds the state of another text", step.Row)
		}
	}
}

// qwen35 has the states of Qwen3.5-4B.
var qwen35 = &model.Config{
	Layers: 32, KVHeads: 4, HeadDim: 256, Recurrence: model.Recurrence{Taps: 4, KeyHeads: 16, ValueHeads: 32, KeyDim: 128, ValueDim: 128},
	PerLayer: append(slices.Repeat([]model.Layer{{State: model.State{Kind: model.Recurrent}}}, 3), model.Layer{}),
}

func hybridPool(requests int) *Pool {
	return NewPool(NewCache(qwen35, Load{Context: 32768, Requests: requests, Rows: testRows}))
}

func TestALaterTurnResumesFromACheckpoint(t *testing.T) {
	prompt, reply, more := repeated(1, 3000), repeated(2, 2000), repeated(3, 50)
	for _, c := range []struct {
		next   []int32
		cached int
	}{
		{slices.Concat(prompt, reply, more), 5000},
		{slices.Concat(prompt, reply[:1999], more), 3000 - turnTail},
		{slices.Concat(prompt[:2998], reply[1500:], more), 3000 - turnTail}, // without its reasoning
		{prompt, 3000 - turnTail},
		{slices.Concat(prompt[:2900], more), 3000 - questionTail},
		{slices.Concat(prompt[:1000], more), 0},
	} {
		pool := hybridPool(1)
		turn(t, pool, prompt, reply)
		require.Equal(t, c.cached, turn(t, pool, c.next, nil))
	}
}

func TestACheckpointIsMadeWhereTwoTextsPart(t *testing.T) {
	pool, opening := hybridPool(4), repeated(1, 1000)
	for i, cached := range []int{0, 0, 999, 999} {
		require.Equal(t, cached, turn(t, pool, slices.Concat(opening, repeated(int32(2+i), 3000)), nil))
	}
}

func TestEveryTurnOfALongChatResumesInTheLeastCheckpoints(t *testing.T) {
	pool, prompt := hybridPool(1), repeated(1, 100)
	require.Equal(t, 1+leastCheckpoints, pool.snapshots.size)
	for i, cached := int32(0), 0; i < 12; i++ {
		require.Equal(t, cached, turn(t, pool, prompt, repeated(2, 300)))
		cached, prompt = len(prompt)-turnTail, slices.Concat(prompt[:len(prompt)-2], repeated(3+i, 50+1000*int(i%2)))
	}
}

func TestAPromptsCheckpointOutlastsALongReply(t *testing.T) {
	pool, prompt := hybridPool(2), repeated(0, 100)
	s := pool.Open(Scope{}, nil, len(prompt), 0)
	push(t, pool, s, prompt)
	for other := range int32(50) {
		turn(t, pool, repeated(1+other, 100), nil)
		push(t, pool, s, prompt[:1])
	}
	require.Equal(t, 100-turnTail, pool.Cached(Scope{}, prompt))
}

func TestRecurrentStateStaysWithinItsBound(t *testing.T) {
	cache := NewCache(qwen35, Load{Context: 262144, Least: 512, Requests: 8, Rows: testRows})
	snapshot, entry := cache.RecurrentBytes()
	require.EqualValues(t, 24*4*(32*128*128+3*8192), snapshot)
	require.EqualValues(t, 8+checkpointBytes/snapshot, cache.SnapshotCount())
	require.Equal(t, int64(cache.Pages)*cache.PageBytes(ref.FullPool)+28*snapshot+mostEntries*entry, cache.Bytes())

	cache.Pages /= 2
	require.Equal(t, 28, cache.SnapshotCount(), "a long context gives way first")
	cache.Pages = cache.MinPages
	require.Equal(t, []int{4, leastEntries}, []int{cache.SnapshotCount(), cache.EntryCount()})

	pool := NewPool(cache)
	turn(t, pool, repeated(1, 100), repeated(2, 10))
	require.Equal(t, 110, turn(t, pool, slices.Concat(repeated(1, 100), repeated(2, 20)), nil), "one snapshot is enough to go on")
	require.Equal(t, 1, NewCache(qwen35, Load{Context: 4096, Requests: 1, Rows: testRows, Once: true}).SnapshotCount())
}

func TestATreeSavesOneStateAndPlainDecodingNoEntry(t *testing.T) {
	pool, b := hybridPool(1), new(Batch)
	s := pool.Open(Scope{}, nil, 5, 0)
	push(t, pool, s, repeated(1, 5))
	push(t, pool, s, repeated(1, 1))
	require.Equal(t, []int{1, 0}, []int{pool.snapshots.touched, pool.journal.touched})

	round := func() (kinds []ref.StepKind) {
		b.Reset()
		require.True(t, s.ReserveText(1))
		root := b.Extend(s, 1)
		require.True(t, s.Reserve(4))
		first, second := b.Add(s, root, 2), b.Add(s, root, 3)
		b.Add(s, first, 4)
		last := b.Add(s, second, 5)
		for _, step := range b.Seal(pool).Walks[0] {
			kinds = append(kinds, step.Kind)
		}
		s.Commit(last)
		return kinds
	}
	round()
	require.Equal(t, []ref.StepKind{
		ref.Load, ref.Replay, ref.Replay, ref.Advance, ref.Save, ref.Advance, ref.Advance, ref.Load, ref.Advance, ref.Advance,
	}, round())
	require.Equal(t, []int{1, 6}, []int{pool.snapshots.touched, pool.journal.touched})
}

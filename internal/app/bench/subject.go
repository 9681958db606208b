package bench

import (
	"context"
	"time"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// subject is a loaded model with one sequence. After a failure its methods do
// nothing, so the caller need look at err only now and then.
type subject struct {
	ctx        context.Context
	machine    ref.Machine
	program    *ref.Program
	vocabulary int
	pages      []int32
	filled     int      // cells that have been written
	journaled  [2]int32 // the entries that have been written in each half of the journal
	turn       int32    // the half that the next draft writes
	err        error
}

func load(ctx context.Context, backend ref.Backend, m *model.Model, mostRows, depth int) (*subject, error) {
	tokens := max(depth+depthTokens, prefillTokens)
	cache := kv.NewCache(&m.Config, kv.Load{Context: tokens, Least: prefillTokens, Requests: 1, Rows: prefillTokens, Once: true})
	cache.Pages, cache.Journal = kv.Pages(tokens), ref.Quota{Least: 2 * mostRows}
	s := &subject{ctx: ctx, program: &ref.Program{Cache: cache, MaxRows: prefillTokens, MaxGathered: mostRows}, vocabulary: m.Vocabulary}
	ref.Forward(s.program, m, ref.Taps{})
	s.machine, s.err = backend.Load(ctx, ref.Workload{Target: []*ref.Program{s.program}})
	for page := range int32(cache.Pages) {
		s.pages = append(s.pages, page)
	}
	return s, s.err
}

// batch is a run of tokens from a position, with logits for all or for the last.
// It asks for the best alone, as the engine does under the default samplers.
func (s *subject) batch(position, rows int, allLogits bool) *ref.Batch {
	b := &ref.Batch{Sequences: [][]int32{s.pages[:kv.Pages(position+rows)]}, Best: true}
	for i := range rows {
		token := int64(position+i) * 7919 % int64(s.vocabulary)
		b.Rows = append(b.Rows, ref.Row{Token: int32(token), Position: int32(position + i), Logits: allLogits || i == rows-1})
	}
	if kv.Ring(s.program.Cache, b); allLogits && s.filled > 0 {
		b.Walks[0] = s.round(int32(rows - 1))
	}
	s.filled = max(s.filled, position+rows)
	return b
}

// round is the walk of a root and a tree of drafts: a chain, and for every three drafts a branch off it. It follows
// a round that had as long a chain accepted, so the time of a pass through recurrent layers includes that of its commit.
func (s *subject) round(drafts int32) ref.Walk {
	half, last := int32(s.program.MaxGathered), 1-s.turn
	walk := ref.Walk{{Kind: ref.Load}}
	chain := drafts - drafts/3
	for i := range min(chain, s.journaled[last]) {
		walk = append(walk, ref.Step{Kind: ref.Replay, Place: last*half + i})
	}
	walk = append(walk, ref.Step{Kind: ref.Advance, Place: ref.Nowhere}, ref.Step{Kind: ref.Save})
	for i := range drafts {
		if i >= chain {
			walk = append(walk, ref.Step{Kind: ref.Load})
			for ancestor := range i - chain {
				walk = append(walk, ref.Step{Kind: ref.Replay, Place: s.turn*half + ancestor})
			}
		}
		walk = append(walk, ref.Step{Kind: ref.Advance, Place: s.turn*half + i, Row: 1 + i})
	}
	if drafts > 0 {
		s.journaled[s.turn], s.turn = max(s.journaled[s.turn], drafts), last
	}
	return walk
}

// run returns the seconds that a batch takes.
func (s *subject) run(b *ref.Batch) float64 {
	if s.err == nil {
		s.err = s.ctx.Err()
	}
	start := time.Now()
	if s.err == nil {
		_, s.err = s.machine.Run(s.program, b)
	}
	return max(time.Since(start), time.Nanosecond).Seconds()
}

func (s *subject) pass(position, rows int, allLogits bool) float64 {
	return s.run(s.batch(position, rows, allLogits))
}

// decode returns the tokens per second of single passes from a position.
func (s *subject) decode(position, tokens int) float64 {
	var seconds float64
	for i := range tokens {
		seconds += s.pass(position+i, 1, true)
	}
	return float64(tokens) / seconds
}

// fill brings the cache to a depth by copying the cells that it has. Attention
// costs the same whatever they hold, and a real prefill would take minutes.
func (s *subject) fill(depth int) {
	for s.filled < depth {
		var b ref.Batch
		for from := range min(s.filled, depth-s.filled, ref.PageSize) {
			b.Moves = append(b.Moves, ref.Move{From: int32(from), To: int32(s.filled + from)})
		}
		s.filled += len(b.Moves)
		kv.Ring(s.program.Cache, &b)
		s.run(&b)
	}
}

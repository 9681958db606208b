package kv

import (
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// sharedBytes bounds the pages that are asked for beyond one full context.
const sharedBytes = 2 << 30

// NewCache describes the cache for so many requests of up to context tokens. A
// plan may cut it, but to no fewer than least tokens.
func NewCache(c *model.Config, context, requests, least int) *ref.Cache {
	cache := &ref.Cache{Layers: c.States(), MinPages: Pages(min(least, context))}
	one := Pages(context) + 1 // a tree's branches take cells of their own
	cache.Pages = max(one, min(one*requests, int(sharedBytes/cache.PageBytes(ref.FullPool))))
	return cache
}

// Batch builds a pass over sequences of one pool. It keeps its memory from pass to pass.
type Batch struct {
	ref.Batch
	Gathered  int // rows that want logits
	sequences []*Sequence
}

// Reset empties the batch.
func (b *Batch) Reset() {
	clear(b.sequences)
	b.Rows, b.Stripes, b.Best, b.Gathered, b.sequences = b.Rows[:0], nil, false, 0, b.sequences[:0]
}

// Add appends the row of a new node, for which the sequence has room.
func (b *Batch) Add(s *Sequence, parent Node, token int32) Node {
	index := slices.Index(b.sequences, s)
	if index < 0 {
		index, b.sequences = len(b.sequences), append(b.sequences, s)
	}
	node, row := s.Add(parent, token)
	row.Sequence = int32(index)
	b.Rows = append(b.Rows, row)
	return node
}

// Chain adds tokens one below another, and returns the last.
func (b *Batch) Chain(s *Sequence, parent Node, tokens []int32) Node {
	for _, token := range tokens {
		parent = b.Add(s, parent, token)
	}
	return parent
}

// WantLogits asks for the logits of the latest row, and returns their index in the output.
func (b *Batch) WantLogits() int {
	b.Rows[len(b.Rows)-1].Logits = true
	b.Gathered++
	return b.Gathered - 1
}

// Seal adds the page tables and the moves that the pool owes. The batch must then run.
func (b *Batch) Seal(pool *Pool) *ref.Batch {
	b.Sequences = b.Sequences[:0]
	for _, s := range b.sequences {
		b.Sequences = append(b.Sequences, s.Table())
	}
	b.Moves = pool.TakeMoves(b.Moves[:0])
	return &b.Batch
}

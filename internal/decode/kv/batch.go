package kv

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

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
	return b.add(s, node{token: token, parent: parent, entry: s.recurrent.takeEntry()})
}

// Extend adds tokens that continue a sequence's text, and returns the last. They
// come before its other nodes, which lie below them, and they cannot be rejected.
func (b *Batch) Extend(s *Sequence, tokens ...int32) Node {
	for _, token := range tokens {
		b.add(s, node{token: token, parent: Node(s.text - 1), entry: ref.Nowhere})
		s.text++
	}
	return Node(s.text - 1)
}

func (b *Batch) add(s *Sequence, n node) Node {
	index := slices.Index(b.sequences, s)
	if index < 0 {
		index, b.sequences = len(b.sequences), append(b.sequences, s)
	}
	n.row = int32(len(b.Rows))
	added, row := s.add(n)
	row.Sequence = int32(index)
	b.Rows = append(b.Rows, row)
	return added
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

// Seal adds the page tables, the walks and the moves that the pool owes. The batch must then run.
func (b *Batch) Seal(pool *Pool) *ref.Batch {
	b.Sequences, b.Windows = b.Sequences[:0], b.Windows[:0]
	for _, s := range b.sequences {
		s.ListIn(&b.Batch)
	}
	if b.Walks = b.Walks[:0]; pool.snapshots.size > 0 {
		for _, s := range b.sequences {
			b.Walks = append(b.Walks, s.planWalk())
		}
		for _, s := range b.sequences {
			s.endWalk()
		}
	}
	b.Moves = pool.TakeMoves(b.Moves[:0])
	return &b.Batch
}

package ref

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Batch is the work of one pass. Prefill, decoding, checking a tree and serving
// several requests are all lists of rows.
type Batch struct {
	Rows []Row

	// Sequences holds a page table for each sequence: its cell c lies in the
	// cache's page Sequences[s][c/PageSize]. Sequences may share pages that no
	// row writes.
	Sequences [][]int32
	// Windows holds their tables in the WindowPool, if the cache has one. An entry
	// that lies before the windows of all the sequence's rows may name any page.
	Windows [][]int32

	// Moves are made in the cache, one after another, before the first op.
	Moves []Move

	// Walks take the rows through the recurrent layers. They are ignored if the cache has none.
	Walks []Walk

	// Inputs has a tensor for each Input op.
	Inputs []Values

	// Stripes, unless nil, says that the host will read only some columns of
	// the outputs: StripeSize·s to StripeSize·(s+1) for each s listed, in
	// rising order. A backend may leave anything in the others. This is how a
	// draft skips unlikely tokens.
	Stripes []int32

	// Best says that the host needs only the BestCount highest values in each
	// row of each output, among the columns of Stripes. Of equal values, those in
	// the lower columns count as higher. A backend may then give those alone,
	// with Values.Columns, or it may give an output whole.
	Best bool

	// Interrupt, unless nil, may be asked between ops, from any thread. If it says so, the pass may end with
	// ErrInterrupted, and leave anything in its rows' cells. Such a batch has no moves and no walks.
	Interrupt func() bool
}

// ErrInterrupted ends a pass early, and does the machine no harm.
var ErrInterrupted = errors.New("the pass was interrupted")

// BestCount is the number of values in a row that Batch.Best asks for.
const BestCount = 64

// BestColumns defines Batch.Best: it returns the columns that the host needs of
// a whole row, highest value first. The stripes may cover fewer than BestCount.
func (b *Batch) BestColumns(row []float32) (columns []int32) {
	for column := range int32(len(row)) {
		if _, listed := slices.BinarySearch(b.Stripes, column/StripeSize); listed || b.Stripes == nil {
			columns = append(columns, column)
		}
	}
	slices.SortFunc(columns, func(x, y int32) int { return cmp.Or(cmp.Compare(row[y], row[x]), cmp.Compare(x, y)) })
	return columns[:min(len(columns), BestCount)]
}

// StripeSize is the number of output columns in a stripe.
const StripeSize = 16

// Row is one token in a batch.
type Row struct {
	Token    int32
	Sequence int32 // an index into Batch.Sequences
	Position int32

	// Position p of a sequence lies in its cell p, except in a tree, whose
	// branches need cells of their own. Path gives the cells of the last
	// len(Path) positions, ending with this row's. They rise, and none is below
	// its position. The ancestors may come from this pass or an earlier one.
	Path []int32
	// Ahead is the number of later positions that the row sees too, in an Attend
	// that looks ahead: the rest of its block. Such a row has no Path.
	Ahead int32

	Logits       bool  // whether Gather keeps this row
	Recall, Keep int32 // slots of a Store; a negative Keep keeps nothing
}

// Move copies one cell of a pool to another, in every layer. Both are slots.
type Move struct {
	From, To int32
	Pool     Pool
}

// Tables returns the sequences' page tables in a pool.
func (b *Batch) Tables(pool Pool) [][]int32 {
	if pool == WindowPool {
		return b.Windows
	}
	return b.Sequences
}

// First is the first position that the row sees through a window, or 0 if that is none.
func (r *Row) First(window int) int {
	if window == 0 {
		return 0
	}
	return max(int(r.Position)+1-window, 0)
}

// End is the end of the positions that the row sees, in an Attend that looks so far ahead.
func (r *Row) End(ahead int) int { return int(r.Position) + 1 + min(int(r.Ahead), ahead) }

// Cell returns the cell of the row's sequence in which the row finds a position.
func (r *Row) Cell(position int) int {
	if i := position - r.Straight(); i >= 0 {
		return int(r.Path[i])
	}
	return position
}

// Straight is the number of positions before the row's Path, or all that it may see if it has none.
func (r *Row) Straight() int { return int(r.Position+r.Ahead) + 1 - len(r.Path) }

// Slot returns where in a whole pool a row finds a position: the page times
// PageSize, plus the offset in it.
func (b *Batch) Slot(pool Pool, r *Row, position int) int {
	cell := r.Cell(position)
	return int(b.Tables(pool)[r.Sequence][cell/PageSize])*PageSize + cell%PageSize
}

// Count is the number of rows that a tensor of this shape has in the batch.
func (b *Batch) Count(shape Shape) int {
	if !shape.Gathered {
		return len(b.Rows)
	}
	count := 0
	for i := range b.Rows {
		if b.Rows[i].Logits {
			count++
		}
	}
	return count
}

// Check refuses a batch that would take a backend outside its memory.
func (p *Program) Check(b *Batch) error {
	if gathered := b.Count(Shape{Gathered: true}); len(b.Rows) > p.MaxRows || gathered > p.MaxGathered {
		return fmt.Errorf("a batch of %d rows, %d with logits, exceeds the planned %d and %d", len(b.Rows), gathered, p.MaxRows, p.MaxGathered)
	}
	if len(b.Rows) > 0 && len(b.Inputs) != p.inputs {
		return fmt.Errorf("a batch has %d inputs, and its program takes %d", len(b.Inputs), p.inputs)
	}
	for _, op := range p.Ops {
		indexer, ok := op.(indexer)
		for i := 0; ok && i < len(b.Rows); i++ {
			if err := indexer.checkRow(i, &b.Rows[i]); err != nil {
				return err
			}
		}
	}
	if p.Cache == nil {
		return nil
	}
	return p.Cache.check(b)
}

func within(index int32, size int) bool { return index >= 0 && int(index) < size }

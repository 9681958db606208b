package ref

import (
	"context"
	"errors"
	"slices"
)

// Backend runs programs on some device, with the bits that Scalar gives.
type Backend interface {
	// Plan decides where everything goes, without reading a matrix or
	// allocating, and describes that for a person. It may lower the Pages of
	// each Cache, to no less than its MinPages. What cannot fit is an error.
	Plan(w Workload) (string, error)
	// Load plans w, and brings in its weights.
	Load(ctx context.Context, w Workload) (Machine, error)
}

// Workload is all the programs that will run together. They share a matrix, a
// Cache or a Store by pointing to the same one.
type Workload struct {
	Target []*Program // placed first
	Draft  []*Program
}

// Programs lists the target's programs, then the draft's.
func (w Workload) Programs() []*Program { return slices.Concat(w.Target, w.Draft) }

// Machine is a loaded workload. It runs one pass at a time.
type Machine interface {
	// Device names where the target runs, as --device spells it.
	Device() string
	// Run makes the batch's moves, runs one of the workload's programs, and
	// returns its outputs in order. They hold until that program runs again.
	// A batch may have moves and no rows.
	Run(p *Program, b *Batch) ([]Values, error)
	// Grow finds memory for the first count of a part of a program's cache. Run finds what a batch
	// needs by itself, but only here is a lack of it harmless: that is ErrNoMemory.
	Grow(p *Program, part Part, count int) error
	Close() error
}

// ErrNoMemory says that a cache could not grow. It holds what it held.
var ErrNoMemory = errors.New("out of memory")

// Store describes a table of hidden states that stays on the device, through
// which one pass hands states to a later one. Its slots start as zeros.
type Store struct{ Slots, Width int }

// Values is a tensor on the host.
type Values struct {
	Data          []float32
	Width, Stride int

	// Columns is nil unless the rows hold only their best values, highest
	// first. It then lies as Data does, and gives each value's column.
	Columns []int32
}

// NewValues returns rows of zeros, with no gap between them.
func NewValues(rows, width int) Values {
	return Values{Data: make([]float32, rows*width), Width: width, Stride: width}
}

// Row returns the vector of row i.
func (v Values) Row(i int) []float32 { return v.Data[i*v.Stride:][:v.Width] }

// Sparse returns the values of row i with their columns, which are nil if the
// row is whole. It leaves out what only fills up a row of the best values.
func (v Values) Sparse(i int) (columns []int32, values []float32) {
	if values = v.Row(i); v.Columns == nil {
		return nil, values
	}
	for len(values) > 0 && values[len(values)-1] < -Ceiling {
		values = values[:len(values)-1]
	}
	return v.Columns[i*v.Stride:][:len(values)], values
}

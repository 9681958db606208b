package ref

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
)

// Needs is what planning and splitting know of an op. It points into the op,
// so that a split can rename what a clone uses.
type Needs struct {
	Reads, Writes []*Tensor // None included, and apart from those of the Products

	// Products, unless nil, has the matrices that the op multiplies by. Each
	// device of a split may take some rows of each, with all of the Reads.
	Products *[]Product

	// Experts has the matrices of which each row of a batch reads only a part. They stay whole, on one device.
	Experts []*model.Matrix
	Routing *Routing // says how large a part
	Logits  Tensor   // the one of the Reads that says which

	// An op with state runs where that lies.
	Store *Store
	Layer *int // of the program's cache
}

// Tensors lists all that the op reads, None included, and all that it writes.
func (n Needs) Tensors() (reads, writes []*Tensor) {
	reads, writes = slices.Clip(n.Reads), slices.Clip(n.Writes)
	for i := range n.products() {
		product := &n.products()[i]
		reads, writes = append(reads, &product.Residual), append(writes, &product.Out)
	}
	return reads, writes
}

// Matrices lists those that the op multiplies by.
func (n Needs) Matrices() (all []*model.Matrix) {
	for _, product := range n.products() {
		all = append(all, product.Matrix)
	}
	return append(all, n.Experts...)
}

func (n Needs) products() []Product {
	if n.Products == nil {
		return nil
	}
	return *n.Products
}

func computes(out *Tensor, operands ...*Tensor) Needs {
	return Needs{Reads: operands, Writes: []*Tensor{out}}
}

func (o *Input) Needs() Needs    { return computes(&o.Out) }
func (o *Embed) Needs() Needs    { return computes(&o.Out) }
func (o *Norm) Needs() Needs     { return computes(&o.Out, &o.X, &o.Residual) }
func (o *Gate) Needs() Needs     { return computes(&o.Out, &o.X, &o.Up, &o.Residual) }
func (o *Slice) Needs() Needs    { return computes(&o.Out, &o.X) }
func (o *Gather) Needs() Needs   { return computes(&o.Out, &o.X) }
func (o *Output) Needs() Needs   { return Needs{Reads: []*Tensor{&o.X}} }
func (o *Multiply) Needs() Needs { return Needs{Reads: []*Tensor{&o.X}, Products: &o.Products} }
func (o *Recall) Needs() Needs   { return Needs{Writes: []*Tensor{&o.Out}, Store: o.Store} }
func (o *Keep) Needs() Needs     { return Needs{Reads: []*Tensor{&o.X}, Store: o.Store} }

func (o *Rotate) Needs() Needs {
	return Needs{Reads: []*Tensor{&o.Query, &o.Key, &o.Value}, Writes: []*Tensor{&o.Out}, Layer: &o.Layer}
}

func (o *Attend) Needs() Needs {
	return Needs{Reads: []*Tensor{&o.Query}, Writes: []*Tensor{&o.Out}, Layer: &o.Layer}
}

func (o *Convolve) Needs() Needs {
	return Needs{Reads: []*Tensor{&o.X}, Writes: []*Tensor{&o.Out}, Layer: &o.Layer}
}

func (o *Delta) Needs() Needs {
	return Needs{Reads: []*Tensor{&o.X, &o.Beta, &o.Decay}, Writes: []*Tensor{&o.Out}, Layer: &o.Layer}
}

func (o *Experts) Needs() Needs {
	needs := computes(&o.Out, &o.X, &o.Logits, &o.Residual)
	needs.Experts = []*model.Matrix{o.Gate.Matrix, o.Up.Matrix, o.Down.Matrix}
	needs.Routing, needs.Logits = &o.Routing, o.Logits
	return needs
}

func (o *Join) Needs() Needs {
	needs := computes(&o.Out)
	for i := range o.Parts {
		needs.Reads = append(needs.Reads, &o.Parts[i])
	}
	return needs
}

func (o *Input) Clone() Op    { return new(*o) }
func (o *Embed) Clone() Op    { return new(*o) }
func (o *Norm) Clone() Op     { return new(*o) }
func (o *Gate) Clone() Op     { return new(*o) }
func (o *Slice) Clone() Op    { return new(*o) }
func (o *Gather) Clone() Op   { return new(*o) }
func (o *Output) Clone() Op   { return new(*o) }
func (o *Recall) Clone() Op   { return new(*o) }
func (o *Keep) Clone() Op     { return new(*o) }
func (o *Rotate) Clone() Op   { return new(*o) }
func (o *Attend) Clone() Op   { return new(*o) }
func (o *Convolve) Clone() Op { return new(*o) }
func (o *Delta) Clone() Op    { return new(*o) }
func (o *Experts) Clone() Op  { return new(*o) }
func (o *Join) Clone() Op     { return &Join{o.Out, slices.Clone(o.Parts)} }
func (o *Multiply) Clone() Op { return &Multiply{o.X, slices.Clone(o.Products)} }

// indexer is an op that takes an index from each row, and refuses one that is out of its range.
type indexer interface{ checkRow(i int, row *Row) error }

func (o *Embed) checkRow(_ int, row *Row) error {
	if !within(row.Token, o.Table.Rows) {
		return fmt.Errorf("token %d is outside the vocabulary of %d", row.Token, o.Table.Rows)
	}
	return nil
}

func (o *Attend) checkRow(i int, row *Row) error {
	if o.Ahead > 0 && int(row.Ahead) > o.Ahead {
		return fmt.Errorf("row %d looks %d positions ahead, of %d", i, row.Ahead, o.Ahead)
	}
	return nil
}

func (o *Recall) checkRow(i int, row *Row) error {
	if !within(row.Recall, o.Store.Slots) {
		return fmt.Errorf("row %d recalls slot %d of %d", i, row.Recall, o.Store.Slots)
	}
	return nil
}

func (o *Keep) checkRow(i int, row *Row) error {
	if int(row.Keep) >= o.Store.Slots {
		return fmt.Errorf("row %d keeps slot %d of %d", i, row.Keep, o.Store.Slots)
	}
	return nil
}

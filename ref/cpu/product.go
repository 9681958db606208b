package cpu

import (
	"slices"
	"unsafe"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// itemBytes bounds the weights in one item of work. Every group of tokens passes over
// them while they are in the cache, and a longer run keeps memory streaming.
const itemBytes = 192 << 10

// form is an operand as some matrices need it.
type form struct {
	tile.Operand
	steps   int
	prepare tile.Prepare
	data    []byte
}

// forms is all those of one operand.
type forms []*form

// place gives the forms room for so many tokens.
func (all forms) place(scratch *[]byte, tokens int) {
	size := func(f *form) int { return padded(tokens * f.steps * f.StepBytes()) }
	total := 0
	for _, f := range all {
		total += size(f)
	}
	space := sized(scratch, total)
	for _, f := range all {
		f.data, space = space[:size(f)], space[size(f):]
	}
}

// write prepares one of so many chunks of x, as a token of a group.
func (all forms) write(x []float32, token int, group tokens, chunk, chunks int) {
	for _, f := range all {
		if from, to := split(f.steps, chunks, chunk); from < to {
			dst := f.group(group.first)[from*group.count*f.StepBytes():]
			f.prepare(dst, x[from*f.Columns:to*f.Columns], token-group.first, group.count, f.SumFactor)
		}
	}
}

// group returns the operand of the group that starts at a token.
func (f *form) group(token int) []byte { return f.data[token*f.steps*f.StepBytes():] }

// tokens is consecutive rows of an operand and of its results.
type tokens struct{ first, count int }

// group cuts the tokens into even groups, and returns one.
func (t tokens) group(group, groups int) tokens {
	first, end := split(t.count, groups, group)
	return tokens{t.first + first, end - first}
}

// product is a matrix, with what it is multiplied by and where that goes.
type product struct {
	*matrix
	form          *form
	out, residual *ref.Values
	bias          []float32
}

// product adds the form that a matrix needs to an operand's, unless it is among them.
func (s *pass) product(by model.Linear, operand *forms, out *ref.Values) product {
	x := s.matrices[by.Matrix]
	needed, prepare := s.kernels.Operand(x.layout)
	index := slices.IndexFunc(*operand, func(f *form) bool { return f.Operand == needed })
	if index < 0 {
		index = len(*operand)
		*operand = append(*operand, &form{Operand: needed, steps: x.steps, prepare: prepare})
	}
	return product{matrix: x, form: (*operand)[index], out: out, bias: paddedCopy(by.Bias)}
}

// address is where a tile starts, for prefetching. It may be past the last.
func (x *matrix) address(tile int) uintptr {
	return uintptr(unsafe.Pointer(&x.data[0])) + uintptr(tile*x.tileBytes)
}

// multiply takes count tiles times some tokens, in so many groups, and writes the results from a column on.
// Meanwhile it prefetches as many bytes as the tiles have. Each group fetches a part, which keeps memory
// busy while the later groups work from the cache.
func (p *product) multiply(w *worker, first, count, column int, t tokens, groups int, ahead uintptr) {
	work := &w.product
	work.Weights, work.Tiles, work.Steps = &p.data[first*p.tileBytes], count, p.steps
	work.Stride, work.Bias, work.Residual = 4*p.out.Stride, nil, nil
	if p.bias != nil {
		work.Bias = &p.bias[first*tile.Rows]
	}
	work.Ahead, work.AheadStep = ahead, ceilDiv(p.layout.Bytes, p.form.Pieces*groups)
	for g := range groups {
		group := t.group(g, groups)
		at := group.first*p.out.Stride + column
		work.Operand, work.Out = &p.form.group(group.first)[0], &p.out.Data[at]
		if p.residual != nil {
			work.Residual = &p.residual.Data[at]
		}
		p.kernels[group.count-1](work)
		work.Ahead += uintptr(count * p.tileBytes / groups)
	}
}

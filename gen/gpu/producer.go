package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

// producer is a kernel that computes a tensor and, in the same dispatch, makes
// it ready for the Multiply that follows. A work-group takes one span of one row.
type producer struct {
	*ir.Kernel
	scratch    ir.Buffer
	width, out ir.Int
	operands   []ir.Int
	spans      ir.Int // in a row
	firstRow   ir.Int
	row, span  ir.Int
}

func newProducer(name, doc string) producer {
	p := producer{Kernel: ir.New(name, doc+"\nIt takes a work-group for each span of each row.")}
	p.scratch = p.Writes("Scratch", "")
	p.width, p.firstRow = p.Param("Width", ""), p.Param("FirstRow", "")
	p.out = p.Param("Out", "or None")
	p.operands = p.ParamArray("Operands", int(kernel.Forms), "where each form goes, or None")
	p.spans = p.width.OverUp(ref.MatrixSpan)
	p.row, p.span = p.firstRow.Add(p.Group().Div(p.spans)), p.Group().Rem(p.spans)
	return p
}

// rowOf is where the work-group's row of a tensor starts.
func (p producer) rowOf(tensor ir.Int) ir.Int { return tensor.Add(p.row.Mul(p.width)) }

// produce ends the kernel, given the bits of the result's element in a column.
func (p producer) produce(element func(col ir.Int) ir.Int) *ir.Kernel {
	values := ir.Local[ir.Float](p.Kernel, "values", ir.I(ref.MatrixSpan))
	p.Share(ir.I(ref.MatrixSpan), func(i ir.Int) {
		col, value := p.span.Times(ref.MatrixSpan).Add(i), ir.NewVar(p.Kernel, "value", ir.I(0))
		p.If(col.Less(p.width), func() {
			value.Set(element(col))
			p.If(given(p.out), func() { p.scratch.Set(p.rowOf(p.out).Add(col), value.Get()) })
		})
		values.Set(i, value.Get().AsFloat())
		shorts := p.operands[kernel.Shorts]
		p.If(given(shorts), func() {
			p.scratch.Set(shorts.Add(p.row.Mul(p.spans).Times(ref.MatrixSpan)).Add(col), short(value.Get()))
		})
	})
	p.Barrier()
	wanted := func(form kernel.Form) ir.Bool { return given(p.operands[form]) }
	quantizer{p.Kernel, values, ir.I(1), wanted, func(form kernel.Form, _, list ir.Int, words int, word, value ir.Int) {
		span := p.row.Over(kernel.TokenTile).Mul(p.spans).Add(p.span).Times(kernel.SpanWords)
		p.scratch.Set(p.operands[form].Add(span.Add(list).Times(kernel.TokenTile)).Add(p.row.Mod(kernel.TokenTile).Times(words)).Add(word), value)
	}}.quantize()
	return p.Kernel
}

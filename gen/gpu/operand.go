package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// operand is where a kernel that multiplies finds its tokens, made ready.
type operand struct {
	tile           int // tokens that the forms in blocks interleave
	shorts, blocks func(base, offset ir.Int, count int) []ir.Int

	owners ir.Int  // of the tokens, if those are experts' seats; otherwise None
	shared ir.Bool // the first token stands for all
}

// readyOperand was left in the scratch by the kernel before.
func readyOperand(m *multiplier) operand {
	at := m.Param("Operand", "")
	words := func(base, offset ir.Int, count int) []ir.Int { return m.scratch.Words(at.Add(base), offset, count) }
	seated := m.Special("Seated", "0 if Owners is always None, which spares a few registers").Unequal(ir.I(0))
	owners := m.Param("Owners", "or None. With them, the batch's rows are seats, and a matrix has Stride rows for each expert")
	shared := m.Param("Shared", "1 if the operand has one row for all the seats").Unequal(ir.I(0))
	return operand{kernel.TokenTile, words, words, ir.Select(seated, owners, ir.I(kernel.None)), seated.And(shared)}
}

// normedOperand has each work-group norm the one token for itself, in local
// memory. The first also writes the norm's result.
func normedOperand(m *multiplier) operand {
	spans := m.Special("Spans", "at least those in a row")
	x, out := m.Param("X", ""), m.Param("Normed", "in Target, or None")
	scale := normer{m.Kernel, aheadParam(m.Kernel), m.vectors.Float(m.cols), reciprocal(m.cols.Exactly())}.scale(m.scratch, x, m.cols)
	wanted := func(form kernel.Form) ir.Bool {
		return m.formats.Mask(kernel.FormatBits(func(f quant.Format) bool { return kernel.FormOf(f) == form })).Unequal(ir.I(0))
	}
	values := ir.Local[ir.Float](m.Kernel, "values", spans.Times(ref.MatrixSpan))
	m.Unrolled(spans.Times(ref.MatrixSpan).Add(m.Threads).Plus(-1).Div(m.Threads), func(n ir.Int) {
		i := n.Mul(m.Threads).Add(m.Thread())
		col := i.Min(m.cols.Plus(-1))
		value := ir.Select(i.Less(m.cols), tame(m.scratch.Float(x.Add(col)).Mul(scale).Mul(m.vectors.Float(col))), ir.I(0))
		m.If(i.Less(spans.Times(ref.MatrixSpan)), func() { values.Set(i, value.AsFloat()) })
	})
	m.Barrier()
	m.If(given(out).And(m.Group().Equal(ir.I(0))), func() { m.Share(m.cols, func(i ir.Int) { m.target.SetFloat(out.Add(i), values.Get(i)) }) })

	blocks := ir.Local[ir.Int](m.Kernel, "blocks", spans.Times(kernel.SpanWords))
	quantizer{m.Kernel, values, spans, wanted, func(_ kernel.Form, span, list ir.Int, _ int, word, value ir.Int) {
		blocks.Set(span.Times(kernel.SpanWords).Add(list).Add(word), value)
	}}.quantize()
	m.Barrier()
	each := func(word func(at ir.Int) ir.Int) func(base, offset ir.Int, count int) []ir.Int {
		return func(base, offset ir.Int, count int) (words []ir.Int) {
			for i := range count {
				words = append(words, word(base.Add(offset).Plus(i)))
			}
			return words
		}
	}
	return operand{1, each(func(at ir.Int) ir.Int { return short(values.Get(at).Bits()) }), each(blocks.Get), ir.I(kernel.None), ir.I(0).Unequal(ir.I(0))}
}

package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

func prepare() *ir.Kernel {
	p := newProducer("Prepare", "makes a tensor, or some of its columns, ready for Multiply.")
	x := p.Param("X", "").Add(p.row.Mul(p.Param("Stride", "of X")))
	return p.produce(func(col ir.Int) ir.Int { return p.scratch.Get(x.Add(col)) })
}

func norm() *ir.Kernel {
	p := newProducer("Norm", "is ref.Norm, with a row for each slice.")
	gain, x, residual := p.Reads("Gain", ""), p.Param("X", ""), p.Param("Residual", "or None")
	scale := normParams(p.Kernel).scale(p.scratch, p.rowOf(x), p.width)
	return p.produce(func(col ir.Int) ir.Int {
		return p.tameSum(evaluate(formula.Normed(input(p.element(x, col)), input(scale), input(gain.Float(col)))).float, residual, col)
	})
}

func gate() *ir.Kernel {
	p := newProducer("Gate", "is ref.Gate.")
	x, up, residual := p.Param("X", ""), p.Param("Up", "or None"), p.Param("Residual", "or None")
	xWidth := p.Param("XWidth", "Width, or 1")
	activation, factor := p.Param("Activation", ""), p.Param("Factor", "as bits").AsFloat()
	return p.produce(func(col ir.Int) ir.Int {
		y, by := ir.NewVar(p.Kernel, "y", p.scratch.Float(x.Add(p.row.Mul(xWidth)).Add(col.Min(xWidth.Plus(-1))))), ir.NewVar(p.Kernel, "by", factor)
		p.If(given(up), func() { by.Set(p.element(up, col)) })
		for f := range ref.Activations {
			p.If(activation.Equal(ir.I(int(f))), func() { y.Set(evaluate(formula.Gated(f, input(y.Get()), input(by.Get()))).float) })
		}
		return p.tameSum(y.Get(), residual, col)
	})
}

func (p producer) element(tensor, col ir.Int) ir.Float {
	return p.scratch.Float(p.rowOf(tensor).Add(col))
}

// tameSum adds an element of the residual, if there is one, and tames.
func (p producer) tameSum(x ir.Float, residual, col ir.Int) ir.Int {
	sum := ir.NewVar(p.Kernel, "sum", x)
	p.If(given(residual), func() { sum.Set(sum.Get().Add(p.element(residual, col))) })
	return tame(sum.Get())
}

func copyRows() *ir.Kernel {
	k := ir.New("CopyRows", "copies rows, with either side's chosen by a field of the rows' records.\nIt takes a work-group for each Threads columns of each row.")
	scratch, source, target := k.Reads("Scratch", ""), k.Reads("Source", ""), k.Writes("Target", "")
	width := k.Param("Width", "")
	from, fromStride := k.Param("From", ""), k.Param("FromStride", "")
	to, toStride := k.Param("To", ""), k.Param("ToStride", "")
	field := k.Param("Field", "where the first record's index lies, or None for the row's own")
	scatter := k.Param("Scatter", "1 if the index is the target's row, 0 if the source's").Unequal(ir.I(0))
	first, count := k.Param("First", "taken from the index"), k.Param("Count", "a row whose index is then not below this is skipped")

	groups := width.Add(k.Threads).Plus(-1).Div(k.Threads)
	row, col := k.Group().Div(groups), k.Group().Rem(groups).Mul(k.Threads).Add(k.Thread())
	chosen := ir.NewVar(k, "chosen", row)
	k.If(given(field), func() { chosen.Set(scratch.Get(field.Add(row.Times(kernel.RowWords))).Sub(first)) })
	index := chosen.Get()
	k.If(col.Less(width).And(index.Less(count)), func() {
		word := source.Get(from.Add(ir.Select(scatter, row, index).Mul(fromStride)).Add(col))
		target.Set(to.Add(ir.Select(scatter, index, row).Mul(toStride)).Add(col), word)
	})
	return k
}

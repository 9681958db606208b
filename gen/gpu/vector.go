package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

func prepare() *ir.Kernel {
	p := newProducer("Prepare", "makes a tensor ready for Multiply.")
	x := p.rowOf(p.Param("X", ""))
	return p.produce(func(col ir.Int) ir.Int { return p.scratch.Get(x.Add(col)) })
}

func norm() *ir.Kernel {
	p := newProducer("Norm", "is ref.Norm.")
	gain, x := p.Reads("Gain", ""), p.rowOf(p.Param("X", ""))
	scale := normParams(p.Kernel).scale(p.scratch, x, p.width)
	return p.produce(func(col ir.Int) ir.Int { return tame(p.scratch.Float(x.Add(col)).Mul(scale).Mul(gain.Float(col))) })
}

func gate() *ir.Kernel {
	p := newProducer("Gate", "is ref.Gate.")
	x, up, residual := p.Param("X", ""), p.Param("Up", "or None"), p.Param("Residual", "or None")
	return p.produce(func(col ir.Int) ir.Int {
		element := func(tensor ir.Int) ir.Float { return p.scratch.Float(p.rowOf(tensor).Add(col)) }
		v := element(x)
		y := ir.NewVar(p.Kernel, "y", v.Mul(reciprocal(ir.F(1).Add(exp2(clamp(v.Mul(ir.F(-ref.Log2E)), ref.ExponentLimit))))))
		p.If(given(up), func() { y.Set(y.Get().Mul(element(up))) })
		p.If(given(residual), func() { y.Set(y.Get().Add(element(residual))) })
		return tame(y.Get())
	})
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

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
	row, span  ir.Int
}

func newProducer(name, doc string) producer {
	p := producer{Kernel: newKernel(name, doc+"\nIt takes a work-group for each span of each row.")}
	p.scratch = p.Writes("Scratch", "")
	p.width = p.Param("Width", "")
	p.out = p.Param("Out", "or None")
	p.operands = p.ParamArray("Operands", int(kernel.Forms), "where each form goes, or None")
	p.spans = p.width.OverUp(ref.MatrixSpan)
	p.row, p.span = p.Group().Div(p.spans), p.Group().Rem(p.spans)
	return p
}

// rowOf is where the work-group's row of a tensor starts.
func (p producer) rowOf(tensor ir.Int) ir.Int { return tensor.Add(p.row.Mul(p.width)) }

func (p producer) operand(form kernel.Form) ir.Int {
	return p.operands[form].Add(p.row.Mul(p.spans).Times(form.SpanWords()))
}

// produce ends the kernel, given the bits of the result's element in a column.
func (p producer) produce(element func(col ir.Int) ir.Int) *ir.Kernel {
	values := ir.Local[ir.Float](p.Kernel, "values", ref.MatrixSpan)
	p.For(p.Thread(), ir.I(ref.MatrixSpan), kernel.GroupSize, func(i ir.Int) {
		col, value := p.span.Times(ref.MatrixSpan).Add(i), ir.NewVar(p.Kernel, "value", ir.I(0))
		p.If(col.Less(p.width), func() {
			value.Set(element(col))
			p.If(given(p.out), func() { p.scratch.Set(p.rowOf(p.out).Add(col), value.Get()) })
		})
		values.Set(i, value.Get().AsFloat())
		p.If(given(p.operands[kernel.Shorts]), func() { p.scratch.Set(p.operand(kernel.Shorts).Add(col), short(value.Get())) })
	})
	p.Barrier()
	p.quantize(values)
	return p.Kernel
}

// quantize writes a span in both forms of blocks. A thread makes one word of codes.
func (p producer) quantize(values ir.Array[ir.Float]) {
	const chunks = ref.MatrixSpan / kernel.Chunk
	thread := p.Thread()
	own, largest := make([]ir.Float, 4), ir.I(0)
	for i := range own {
		own[i] = values.Get(thread.Times(4).Plus(i))
		largest = largest.SignedMax(magnitude(own[i]))
	}
	byThread, byChunk := ir.Local[ir.Int](p.Kernel, "byThread", kernel.GroupSize), ir.Local[ir.Int](p.Kernel, "byChunk", chunks)
	byThread.Set(thread, largest)
	p.Barrier()
	p.If(thread.Less(ir.I(chunks)), func() { byChunk.Set(thread, foldEight(byThread, thread.Times(eight), 1, ir.Int.SignedMax)) })
	p.Barrier()

	forms := []kernel.Form{kernel.SmallBlocks, kernel.LargeBlocks}
	blockLargest := []ir.Int{byChunk.Get(thread.Over(eight)), foldEight(byChunk, ir.I(0), 1, ir.Int.SignedMax)}
	scales, sums := make([]ir.Float, len(forms)), make([]ir.Array[ir.Int], len(forms))
	for f, form := range forms {
		scales[f], sums[f] = blockLargest[f].AsFloat().Mul(ir.F(ref.ScalePerLargest)), ir.Local[ir.Int](p.Kernel, "sums", kernel.GroupSize)
		p.If(given(p.operands[form]), func() {
			inverse, word, sum := reciprocal(scales[f].Max(ir.F(ref.LeastScale))), ir.I(0), ir.I(0)
			for i, v := range own {
				code := nearest(v.Mul(inverse))
				word, sum = word.Or(code.Mask(0xff).Shl(8*i)), sum.Add(code)
			}
			p.scratch.Set(p.operand(form).Add(p.span.Times(kernel.CodeWords)).Add(thread), word)
			sums[f].Set(thread, sum)
		})
	}
	p.Barrier()
	for f, form := range forms {
		p.If(given(p.operands[form]).And(thread.Mod(eight).Equal(ir.I(0))), func() {
			halves := [2]ir.Int{ir.I(0), ir.I(0)}
			for i := range eight {
				halves[i/4] = halves[i/4].Add(sums[f].Get(thread.Plus(i)))
			}
			at := p.operand(form).Add(p.spans.Times(kernel.CodeWords)).Add(p.span.Times(chunks).Add(thread.Over(eight)).Times(2))
			p.scratch.SetFloat(at, scales[f])
			p.scratch.Set(at.Plus(1), halves[0].Mask(0xffff).Or(halves[1].Shl(16)))
		})
	}
}

func prepare() *ir.Kernel {
	p := newProducer("Prepare", "makes a tensor ready for Multiply.")
	x := p.rowOf(p.Param("X", ""))
	return p.produce(func(col ir.Int) ir.Int { return p.scratch.Get(x.Add(col)) })
}

func norm() *ir.Kernel {
	p := newProducer("Norm", "is ref.Norm.")
	gain, x := p.Reads("Gain", ""), p.rowOf(p.Param("X", ""))
	scale := normParams(p.Kernel)(p.scratch, x, p.width)
	return p.produce(func(col ir.Int) ir.Int { return tame(p.scratch.Float(x.Add(col)).Mul(scale).Mul(gain.Float(col))) })
}

func gate() *ir.Kernel {
	p := newProducer("Gate", "is ref.Gate.")
	x, up, residual := p.Param("X", ""), p.Param("Up", "or None"), p.Param("Residual", "or None")
	return p.produce(func(col ir.Int) ir.Int {
		element := func(tensor ir.Int) ir.Float { return p.scratch.Float(p.rowOf(tensor).Add(col)) }
		v := element(x)
		y := ir.NewVar(p.Kernel, "y", v.Mul(reciprocal(ir.F(1).Add(exp2(clamp(v.Mul(ir.F(-ref.Log2E)), ref.GateLimit))))))
		p.If(given(up), func() { y.Set(y.Get().Mul(element(up))) })
		p.If(given(residual), func() { y.Set(y.Get().Add(element(residual))) })
		return tame(y.Get())
	})
}

func copyRows() *ir.Kernel {
	k := newKernel("CopyRows", "copies rows, with either side's chosen by a field of the rows' records.\nIt takes a work-group for each 64 columns of each row.")
	scratch, source, target := k.Reads("Scratch", ""), k.Reads("Source", ""), k.Writes("Target", "")
	width := k.Param("Width", "")
	from, fromStride := k.Param("From", ""), k.Param("FromStride", "")
	to, toStride := k.Param("To", ""), k.Param("ToStride", "")
	field := k.Param("Field", "where the first record's index lies, or None for the row's own")
	scatter := k.Param("Scatter", "1 if the index is the target's row, 0 if the source's").Unequal(ir.I(0))
	first, count := k.Param("First", "taken from the index"), k.Param("Count", "a row whose index is then not below this is skipped")

	groups := width.OverUp(kernel.GroupSize)
	row, col := k.Group().Div(groups), k.Group().Rem(groups).Times(kernel.GroupSize).Add(k.Thread())
	chosen := ir.NewVar(k, "chosen", row)
	k.If(given(field), func() { chosen.Set(scratch.Get(field.Add(row.Times(kernel.RowWords))).Sub(first)) })
	index := chosen.Get()
	k.If(col.Less(width).And(index.Less(count)), func() {
		word := source.Get(from.Add(ir.Select(scatter, row, index).Mul(fromStride)).Add(col))
		target.Set(to.Add(ir.Select(scatter, index, row).Mul(toStride)).Add(col), word)
	})
	return k
}

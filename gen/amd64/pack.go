package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// packKernels writes a kernel for each integer format, which follows its tile.Route.
func (a *assembler) packKernels() map[quant.Format]string {
	names := map[quant.Format]string{}
	for _, format := range quant.All {
		if !format.IsFloat() {
			names[format] = a.function(fmt.Sprint("pack", format), table.LoadSignature, func() { a.pack(tile.RouteOf(format)) })
		}
	}
	return names
}

// packedRows is how many rows of a tile are packed at a time: a vector's lanes.
const packedRows = 8

func (a *assembler) pack(r *tile.Route) {
	words := a.AllocLocal(r.Words * a.bytes)
	step, blocks, stride := a.base("dst"), a.base("src"), a.length("src")
	a.SHRQ(imm(4), stride)
	threeStrides := a.GP64()
	a.LEAQ(at(stride, 0).Idx(stride, 2), threeStrides)

	a.repeat("step", a.copyOf(stride), r.BlockBytes, func() {
		factors, planes, upper, lower := a.copyOf(step), a.copyOf(step), a.copyOf(blocks), a.GP64()
		a.repeat("part", a.copyOf(number(tile.Rows)), packedRows, func() {
			a.LEAQ(at(upper, 0).Idx(stride, 4), lower)
			block := func(row int) mem {
				first := at([]reg.Register{upper, lower}[row/4], 0)
				return []mem{first, first.Idx(stride, 1), first.Idx(stride, 2), first.Idx(threeStrides, 1)}[row%4]
			}
			for i, f := range r.Factors {
				a.scope(func() { a.packFactor(f, block, at(factors, i*tile.HalvesBytes)) })
			}
			for next := 0; next < r.Words; next += 4 {
				first := min(next, r.Words-4) // the last four may overlap, so as not to read past the block
				a.scope(func() { a.transposeWords(block, r.Start+4*first, words.Offset(first*a.bytes)) })
			}
			for to := range r.Words {
				a.scope(func() { a.packVector(r.Moves, to, words, at(planes, r.ScalesAt+to*tile.VectorBytes)) })
			}
			a.LEAQ(at(upper, 0).Idx(stride, packedRows), upper)
			a.advance(packedRows*r.Factors[0].Bytes, factors)
			a.advance(a.bytes, planes)
		})
		a.advance(r.Bytes, step)
		a.advance(r.BlockBytes, blocks)
	})
}

func (a *assembler) packFactor(f tile.Factor, block func(row int) mem, to mem) {
	v := a.vector()
	a.zero(v)
	insert, store := a.VPINSRW, a.VMOVUPS
	if f.Bytes == 1 {
		insert, store = a.VPINSRB, func(operands ...op) { a.VMOVQ(operands[0], operands[1]) }
	}
	for row := range packedRows {
		insert(imm(row), block(row).Offset(f.At), xmm(v), xmm(v))
	}
	if f.Invert != 0 {
		a.VXORPS(a.constant(byte(f.Invert), byte(f.Invert>>8)), v, v)
	}
	store(xmm(v), to)
}

// transposeWords turns four words of each row into four vectors.
func (a *assembler) transposeWords(block func(row int) mem, offset int, to mem) {
	rows, pairs := a.vectors(4), a.vectors(4)
	for i, v := range rows {
		a.VMOVUPS(block(i).Offset(offset), xmm(v))
		a.VINSERTI128(imm(1), block(4+i).Offset(offset), v, v)
	}
	for i := 0; i < 4; i += 2 {
		a.VPUNPCKLDQ(rows[i+1], rows[i], pairs[i/2])
		a.VPUNPCKHDQ(rows[i+1], rows[i], pairs[2+i/2])
	}
	for i := 0; i < 4; i += 2 {
		a.VPUNPCKLQDQ(pairs[i+1], pairs[i], rows[i])
		a.VPUNPCKHQDQ(pairs[i+1], pairs[i], rows[i+1])
	}
	for i, v := range rows {
		a.VMOVUPS(v, to.Offset(i*a.bytes))
	}
}

// packVector makes the moves that end in one vector.
func (a *assembler) packVector(moves []tile.Move, to int, words, place mem) {
	v, field := a.vector(), a.vector()
	var filled, invert uint32
	for _, m := range moves {
		if m.To != to {
			continue
		}
		into := field
		if filled == 0 {
			into = v
		}
		a.VMOVUPS(words.Offset(m.From*a.bytes), into)
		a.shifted(into, m.Shift, into)
		if ^m.Mask != 0 {
			a.VANDPS(a.integer(m.Mask), into, into)
		}
		if filled != 0 {
			a.VORPS(field, v, v)
		}
		filled, invert = filled|m.Mask, invert|m.Invert
	}
	if invert != 0 {
		a.VXORPS(a.integer(invert), v, v)
	}
	a.VMOVUPS(v, place)
}

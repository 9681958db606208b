package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// packKernels writes a kernel for each integer format, which follows its tile.Route, and one for 16-bit floats.
func (a *assembler) packKernels() map[quant.Format]string {
	halves := a.function("packHalves", table.LoadSignature, a.packHalves)
	names := map[quant.Format]string{quant.F16: halves, quant.BF16: halves}
	for _, format := range quant.All {
		if !format.IsFloat() {
			names[format] = a.function(fmt.Sprint("pack", format), table.LoadSignature, func() { a.pack(tile.RouteOf(format)) })
		}
	}
	return names
}

// packHalves transposes eight columns at a time, with the lower eight rows in the vectors' upper halves, and then the rest one by one.
func (a *assembler) packHalves() {
	const side = tile.Rows / 2
	dst, src, stride := a.base("dst"), a.base("src"), a.length("src")
	a.SHRQ(imm(4), stride)
	lower, squares, rest := a.copyOf(stride), a.copyOf(stride), a.copyOf(stride)
	a.SHLQ(imm(3), lower)
	a.SHRQ(imm(4), squares)
	a.ANDQ(imm(2*side-1), rest)

	a.unlessZero(squares, func() {
		a.repeat("square", squares, 1, func() {
			from, to, row := a.vectors(side), a.vectors(side), a.copyOf(src)
			for _, v := range from {
				a.VMOVUPS(at(row, 0), xmm(v))
				a.VINSERTI128(imm(1), at(row, 0).Idx(lower, 1), v, v)
				a.ADDQ(stride, row)
			}
			for range 3 { // three perfect shuffles transpose eight by eight
				for i := range side / 2 {
					a.VPUNPCKLWD(from[side/2+i], from[i], to[2*i])
					a.VPUNPCKHWD(from[side/2+i], from[i], to[2*i+1])
				}
				from, to = to, from
			}
			for i, v := range from {
				a.VMOVUPS(v, at(dst, i*a.bytes))
			}
			a.advance(side*a.bytes, dst)
			a.advance(2*side, src)
		})
	})
	a.unlessZero(rest, func() {
		a.repeat("column", rest, 2, func() {
			row, weight := a.copyOf(src), a.GP16()
			for i := range tile.Rows {
				a.MOVW(at(row, 0), weight)
				a.MOVW(weight, at(dst, 2*i))
				a.ADDQ(stride, row)
			}
			a.advance(2*tile.Rows, dst)
			a.advance(2, src)
		})
	})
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

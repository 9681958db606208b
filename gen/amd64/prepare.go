package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// prepareKernels writes a kernel for each size of operand step, and those that put the signs apart.
func (a *assembler) prepareKernels() (whole, apart map[int]string) {
	whole, apart = map[int]string{}, map[int]string{}
	write := func(names map[int]string, prefix string, o tile.Operand) {
		if names[o.Columns] == "" {
			names[o.Columns] = a.function(fmt.Sprint(prefix, o.Columns), table.PrepareSignature, func() { a.prepare(o) })
		}
	}
	for _, format := range quant.All {
		l := tile.LayoutOf(format)
		if write(whole, "prepare", l.Operand); l.Saturates() {
			write(apart, "prepareApart", l.Operand.Apart())
		}
	}
	return whole, apart
}

func (a *assembler) prepare(o tile.Operand) {
	dst, x, token, tokens := a.base("dst"), a.base("x"), a.argument("token"), a.argument("tokens")
	times := func(r reg.Register, factor int) reg.Register {
		product := a.GP64()
		a.IMUL3Q(number(factor), r, product)
		return product
	}
	pieceStride, stepStride := times(tokens, o.PieceBytes()), times(tokens, o.StepBytes())
	first, tail := times(token, o.PieceBytes()), times(token, o.TailBytes)
	a.ADDQ(dst, first)
	a.ADDQ(dst, tail)
	a.ADDQ(times(pieceStride, o.Pieces), tail)

	a.repeat("step", a.length("x"), o.Columns, func() {
		if o.TailBytes == 0 {
			v := a.loaded(at(x, 0))
			a.short(v)
			a.VMOVUPS(v, at(first, 0))
		} else {
			inverse, piece := a.blockScale(x, o.Columns, at(tail, tile.TailScale)), a.copyOf(first)
			for i := range o.Pieces {
				a.scope(func() { a.storeSums(o, a.storeCodes(o, a.quantize(at(x, 4*32*i), inverse), at(piece, 0)), tail, i) })
				a.ADDQ(pieceStride, piece)
			}
		}
		a.advance(4*o.Columns, x)
		a.ADDQ(stepStride, first)
		a.ADDQ(stepStride, tail)
	})
}

// blockScale stores a block's scale, and returns its inverse.
func (a *assembler) blockScale(x reg.Register, columns int, to mem) vector {
	largest, mask := a.vectors(4), a.loaded(a.integer(1<<31-1))
	size := a.vector()
	for i := range columns / 8 {
		if i < len(largest) {
			a.VANDPS(at(x, 32*i), mask, largest[i])
		} else {
			a.VANDPS(at(x, 32*i), mask, size)
			a.VMAXPS(size, largest[i%4], largest[i%4])
		}
	}
	a.fold(a.VMAXPS, largest...)
	scale := largest[0]
	a.VBROADCASTSS(xmm(scale), scale)
	a.VMULPS(a.float(ref.ScalePerLargest), scale, scale)
	a.VMOVSS(xmm(scale), to)
	a.VMAXPS(a.float(ref.LeastScale), scale, scale)
	return a.evaluated(1, formula.Reciprocal(input(scale)))[0].(vector)
}

// quantize returns 32 codes.
func (a *assembler) quantize(x mem, inverse vector) vector {
	v := a.vectors(4)
	for i := range v {
		a.VMULPS(x.Offset(32*i), inverse, v[i])
		a.VCVTPS2DQ(v[i], v[i])
	}
	return a.narrow(v)
}

// storeCodes stores a piece, and returns the bytes that the tail sums.
func (a *assembler) storeCodes(o tile.Operand, codes vector, to mem) vector {
	if !o.SignsApart {
		a.VMOVUPS(codes, to)
		return codes
	}
	negative := a.vector()
	a.zero(negative)
	a.VPCMPGTB(codes, negative, negative)
	a.VPABSB(codes, codes)
	a.VMOVUPS(codes, to)
	a.VPAND(negative, codes, codes)
	a.VPXOR(a.constant(0x80), negative, negative)
	a.VMOVUPS(negative, to.Offset(tile.PieceBytes))
	return codes
}

// narrow turns four vectors of integers into 32 signed bytes, in the first. It overwrites the others.
func (a *assembler) narrow(v []vector) vector {
	a.VPACKSSDW(v[1], v[0], v[0])
	a.VPACKSSDW(v[3], v[2], v[2])
	a.VPACKSSWB(v[2], v[0], v[0])
	// Packing works within each half of a vector, which shuffles the chunks.
	a.VPMOVZXBD(a.constant(0, 4, 1, 5, 2, 6, 3, 7), v[1])
	a.VPERMD(v[0], v[1], v[0])
	return v[0]
}

// storeSums writes the sums of a piece's codes to the tail.
func (a *assembler) storeSums(o tile.Operand, codes vector, tail reg.Register, piece int) {
	sums, other := a.loaded(a.constant(1)), a.vector()
	a.VPMADDUBSW(codes, sums, sums)
	a.VPMADDWD(a.constant(1, 0), sums, sums)
	for _, order := range []int{0b1110, 0b01} {
		a.VPSHUFD(imm(order), sums, other)
		a.VPADDD(other, sums, sums)
	}
	low, high := xmm(sums), xmm(other)
	a.VEXTRACTI128(imm(1), sums, high)
	if o.Pieces == 1 {
		a.VPADDD(high, low, low)
		a.VPMULLD(xmm(a.broadcastArgument("sumFactor")), low, low)
		a.VMOVSS(low, at(tail, tile.TailSum))
		return
	}
	a.VPEXTRW(imm(0), low, at(tail, tile.TailSums16+4*piece))
	a.VPEXTRW(imm(0), high, at(tail, tile.TailSums16+4*piece+2))
	a.VPADDD(high, low, low)
	a.VPEXTRW(imm(0), low, at(tail, tile.TailSums32+2*piece))
}

package main

import (
	"fmt"

	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// A piece of 32 codes comes from this many bytes of floats, or registers.
const (
	pieceFloatBytes = 4 * tile.PieceBytes
	pieceWidth      = pieceFloatBytes / vectorBytes
)

// prepareKernels writes a kernel for each size of operand step that the formats have.
func (a *assembler) prepareKernels(formats []quant.Format, set isa) map[int]string {
	names := map[int]string{}
	for _, format := range formats {
		if o := tile.LayoutOf(format).Operand; names[o.Columns] == "" {
			names[o.Columns] = a.kernel(fmt.Sprint("prepare", o.Columns, set.suffix), table.PrepareSignature, func() { a.prepare(o, set) })
		}
	}
	return names
}

func (a *assembler) prepare(o tile.Operand, set isa) {
	dst, x, token, tokens := a.base("dst"), a.base("x"), a.argument("token"), a.argument("tokens")
	times := func(r register, factor int) register {
		product := a.number(factor)
		a.emit("MUL %s, %s", r, product)
		return product
	}
	pieceStride, stepStride := times(tokens, tile.PieceBytes), times(tokens, o.StepBytes())
	first, tail := times(token, tile.PieceBytes), times(token, o.TailBytes)
	a.advanceBy(dst, first, tail)
	a.advanceBy(times(pieceStride, o.Pieces), tail)
	store := func(codes vectors, piece register) { a.store(codes, at(piece, 0)) }
	if set == i8mm {
		store = a.interleaver(o, first, token, tokens)
	}

	a.repeat("step", a.length("x"), o.Columns, func() {
		if o.TailBytes == 0 {
			v := a.loaded(tile.PieceBytes/vectorBytes, at(x, 0))
			a.short(v)
			a.store(v, at(first, 0))
		} else {
			inverse, piece := a.blockScale(x, o.Pieces, at(tail, tile.TailScale)), a.copyOf(first)
			for i := range o.Pieces {
				a.scope(func() {
					codes := a.quantize(at(x, i*pieceFloatBytes), inverse)
					store(codes, piece)
					a.storeSums(o, codes, tail, i)
				})
				a.advanceBy(pieceStride, piece)
			}
		}
		a.advance(4*o.Columns, x)
		a.advanceBy(stepStride, first, tail)
	})
}

// blockScale stores a block's scale, and returns its inverse.
func (a *assembler) blockScale(x register, pieces int, to address) vectors {
	sizes := func(piece int) vectors {
		v := a.loaded(pieceWidth, at(x, piece*pieceFloatBytes))
		a.do(fabs, v, v)
		return v
	}
	largest := sizes(0)
	for piece := 1; piece < pieces; piece++ {
		a.scope(func() { a.do(fmaxnm, largest, largest, sizes(piece)) })
	}
	scale := a.fold(fmaxnm, largest)
	a.do(fmul, scale, scale, a.float(ref.ScalePerLargest))
	a.scatter(scale, 4, to, 0)
	a.do(fmaxnm, scale, scale, a.float(ref.LeastScale))
	return a.evaluated(len(scale), formula.Reciprocal(input(scale)))
}

// interleaver moves first to where a token's first octet lies for i8mm, and returns what stores a piece from there on.
func (a *assembler) interleaver(o tile.Operand, first, token, tokens register) func(codes vectors, piece register) {
	stride, unpaired := a.number(octetBytes), a.newLabel("unpaired")
	a.scope(func() {
		a.emit("CMP $%d, %s", fewestPaired(o), tokens)
		a.emit("BLT %s", unpaired)
		a.emit("CMP %s, %s", a.computed("ORR $1, %s", token), tokens)
		a.emit("BEQ %s", unpaired)
		a.advance(octetBytes, stride)
		a.unlessZero(a.computed("AND $1, %s", token), func() { a.advance(octetBytes-tile.PieceBytes, first) })
	})
	a.mark(unpaired)
	return func(codes vectors, piece register) {
		to := a.copyOf(piece)
		for octet := range pieceOctets {
			a.emit("VST1.P V%d.D[%d], (%s)(%s)", codes[octet/2], octet%2, to, stride)
		}
	}
}

// quantize returns 32 codes.
func (a *assembler) quantize(x address, inverse vectors) vectors {
	v := a.loaded(pieceWidth, x)
	a.do(fmul, v, v, inverse)
	a.do(fcvtns, v, v)
	return a.narrow(v)
}

// narrow packs the lowest byte of each lane into the first quarter of v, and returns that.
func (a *assembler) narrow(v vectors) vectors {
	for _, evens := range []instruction{uzp1Halves, uzp1Bytes} {
		for i := range len(v) / 2 {
			a.do(evens, v.at(i), v.at(2*i), v.at(2*i+1))
		}
		v = v[:len(v)/2]
	}
	return v
}

// storeSums writes the sums of a piece's codes to the tail.
func (a *assembler) storeSums(o tile.Operand, codes vectors, tail register, piece int) {
	a.do(saddlv, codes, codes)
	low, high := a.computed("VMOV V%d.H[0]", codes[0]), a.computed("VMOV V%d.H[0]", codes[1])
	both := a.sum(low, high)
	if o.Pieces == 1 {
		a.emit("SXTH %s, %s", both, both)
		a.emit("MULW %s, %s", a.computed("MOVW %s", a.slot("sumFactor")), both)
		a.emit("MOVW %s, %s", both, at(tail, tile.TailSum))
		return
	}
	a.emit("MOVH %s, %s", low, at(tail, tile.TailSums16+4*piece))
	a.emit("MOVH %s, %s", high, at(tail, tile.TailSums16+4*piece+2))
	a.emit("MOVH %s, %s", both, at(tail, tile.TailSums32+2*piece))
}

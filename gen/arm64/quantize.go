package main

import (
	"encoding/binary"
	"fmt"

	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// quantizeKernels writes quant's Quantize for clean BF16 weights, to each format that a suffix can ask for.
func (a *assembler) quantizeKernels() map[quant.Format]string {
	return map[quant.Format]string{
		quant.Q8_0: a.quantizeBrains(quant.Q8_0, a.quantizeQ8_0),
		quant.Q4_0: a.quantizeBrains(quant.Q4_0, a.quantizeQ4_0),
	}
}

// quantizeBrains has block store a scale, and return the codes, for each 32 weights and their magnitudes.
func (a *assembler) quantizeBrains(format quant.Format, block func(dst register, weights, sizes vectors) vectors) string {
	return a.kernel(fmt.Sprint("quantize", format), table.LoadSignature, func() {
		dst, src, t := a.base("dst"), a.base("src"), format.Traits()
		a.repeat("block", a.length("src"), 2*t.Size, func() {
			weights := a.widened(shll, shll2, pieceWidth, at(src, 0))
			a.scatter(block(dst, weights, a.result(fabs, pieceWidth, weights)), vectorBytes, at(dst, 2), vectorBytes)
			a.advance(t.Bytes, dst)
			a.advance(2*t.Size, src)
		})
	})
}

func (a *assembler) quantizeQ8_0(dst register, weights, sizes vectors) vectors {
	d := a.fold(fmaxnm, sizes)
	a.do(fdiv, d, d, a.float(127))
	a.do(fmul, weights, weights, a.storeScale(dst, d))
	a.do(fcvtas, weights, weights)
	return a.narrow(weights)
}

func (a *assembler) quantizeQ4_0(dst register, weights, sizes vectors) vectors {
	// The scale takes its sign from the first weight of the greatest magnitude. A BF16 leaves a float's
	// lower half free, so each magnitude gets its place from the end there, and below that its sign.
	for i := range sizes {
		var places []byte
		for lane := range 4 {
			places = binary.LittleEndian.AppendUint32(places, uint32(31-4*i-lane)<<1)
		}
		a.do(orr, sizes.at(i), sizes.at(i), a.constant(places...))
	}
	a.do(usra.with(31), sizes, weights)
	d, sign := a.fold(umax, sizes), sizes.at(1)
	a.do(shl.with(31), sign, d)
	a.do(bit, d, sign, a.integer(0x8000ffff))
	a.do(fmul, d, d, a.float(-1.0/8))

	a.do(fmul, weights, weights, a.storeScale(dst, d))
	a.do(fadd, weights, weights, a.float(8.5))
	a.do(fcvtzs, weights, weights)
	codes := a.narrow(weights)
	a.do(uminBytes, codes, codes, a.constant(15))
	a.do(sliBytes.with(4), codes.at(0), codes.at(1))
	return codes.at(0)
}

// storeScale writes d as F16, saturating. It turns d into its inverse, or leaves a zero, and returns it.
func (a *assembler) storeScale(dst register, d vectors) vectors {
	a.scope(func() {
		v := a.result(orr, 1, d, d)
		a.clamp(v, quant.MaxHalf)
		a.do(fcvtn, v, v)
		a.emit("MOVH %s, %s", a.computed("VMOV V%d.H[0]", v[0]), at(dst, 0))
		a.do(fcmeqZero, v, d)
		a.do(fdiv, d, a.float(1), d)
		a.do(bic, d, d, v)
	})
	return d
}

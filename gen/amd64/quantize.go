package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// quantizeKernels writes quant's Quantize for clean BF16 weights, which is how
// most models are published, to each format that a suffix can ask for.
func (a *assembler) quantizeKernels() map[quant.Format]string {
	return map[quant.Format]string{
		quant.Q8_0: a.quantizeBrains(quant.Q8_0, a.quantizeQ8_0),
		quant.Q4_0: a.quantizeBrains(quant.Q4_0, a.quantizeQ4_0),
	}
}

// quantizeBrains calls block with 32 weights as floats, and their greatest magnitude in every lane.
func (a *assembler) quantizeBrains(format quant.Format, block func(dst, src reg.Register, weights []vector, largest vector)) string {
	return a.function(fmt.Sprint("quantize", format), table.LoadSignature, func() {
		dst, src := a.base("dst"), a.base("src")
		a.repeat("block", a.length("src"), 2*32, func() {
			weights, sizes := a.vectors(4), a.vectors(4)
			for i, v := range weights {
				a.VPMOVZXWD(at(src, 16*i), v)
				a.VPSLLD(imm(16), v, v)
				a.magnitude(v, sizes[i])
			}
			a.fold(a.VMAXPS, sizes...)
			a.VBROADCASTSS(xmm(sizes[0]), sizes[0])
			block(dst, src, weights, sizes[0])
			a.advance(format.Traits().Bytes, dst)
			a.advance(2*32, src)
		})
	})
}

func (a *assembler) quantizeQ8_0(dst, _ reg.Register, weights []vector, d vector) {
	a.VDIVPS(a.float(127), d, d)
	doubler, sign := a.storeScale(dst, d), a.vector()
	a.VADDPS(doubler, doubler, doubler)
	for _, v := range weights {
		a.VMULPS(doubler, v, v)
		a.VCVTTPS2DQ(v, v)
		a.VPSRAD(imm(31), v, sign)
		a.VPADDD(a.integer(1), v, v)
		a.VPADDD(sign, v, v)
		a.VPSRAD(imm(1), v, v)
	}
	a.VMOVUPS(a.narrow(weights), at(dst, 2))
}

func (a *assembler) quantizeQ4_0(dst, src reg.Register, weights []vector, d vector) {
	// The scale takes its sign from the first weight of that magnitude.
	equal, places, some := a.vector(), a.copyOf(number(0)), a.GP64()
	for i, v := range weights {
		a.magnitude(v, equal)
		a.VPCMPEQD(d, equal, equal)
		a.VMOVMSKPS(equal, some.As32())
		a.SHLQ(imm(8*i), some)
		a.ORQ(some, places)
	}
	a.BSFQ(places, places)
	a.VPBROADCASTW(at(src, 0).Idx(places, 2), d)
	a.VPSLLD(imm(16), d, d)
	a.VMULPS(a.float(-1.0/8), d, d)

	inverse := a.storeScale(dst, d)
	for _, v := range weights {
		a.VMULPS(inverse, v, v)
		a.VADDPS(a.float(8.5), v, v)
		a.VCVTTPS2DQ(v, v)
		a.VPMINSD(a.integer(15), v, v)
	}
	low, high := a.narrow(weights), xmm(equal)
	a.VEXTRACTI128(imm(1), low, high)
	a.VPSLLD(imm(4), high, high)
	a.VORPS(high, xmm(low), high)
	a.VMOVUPS(high, at(dst, 2))
}

// storeScale writes d as F16, saturating, and returns its inverse, or zero for zero.
func (a *assembler) storeScale(dst reg.Register, d vector) vector {
	v := a.loaded(d)
	a.clamp(v, quant.MaxHalf)
	a.VCVTPS2PH(imm(0), v, xmm(v))
	a.VPEXTRW(imm(0), xmm(v), at(dst, 0))
	a.VMOVUPS(a.float(1), v)
	a.VDIVPS(d, v, v)
	a.keepWhere(d, notEqual, a.float(0), v)
	return v
}

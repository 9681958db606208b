package main

import (
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/ref"
)

// The functions of ref/float.go, on a vector. As in Go's assembly, the
// destination comes last, and a subtraction takes the first from the second.

// Predicates of VCMPPS, which compares the second operand with the first.
const (
	notEqual = 4
	atLeast  = 13
	above    = 14
)

func (a *assembler) zero(vectors ...vector) {
	for _, v := range vectors {
		a.VXORPS(v, v, v)
	}
}

// loaded returns a new vector with what is in memory.
func (a *assembler) loaded(from op) vector {
	v := a.vector()
	a.VMOVUPS(from, v)
	return v
}

// keepWhere zeroes the lanes of v in which test fails a comparison with bound.
// It may overwrite test.
func (a *assembler) keepWhere(test vector, predicate int, bound op, v vector) {
	if a.wide() {
		a.VCMPPS(imm(predicate), bound, test, reg.K1)
		a.VMOVAPS_Z(v, reg.K1, v)
		return
	}
	a.VCMPPS(imm(predicate), bound, test, test)
	a.VANDPS(test, v, v)
}

func (a *assembler) magnitude(from, to vector) { a.VANDPS(a.integer(1<<31-1), from, to) }

func (a *assembler) clamp(v vector, limit float32) {
	a.VMAXPS(a.float(-limit), v, v)
	a.VMINPS(a.float(limit), v, v)
}

func (a *assembler) tame(v vector) {
	a.scope(func() {
		size := a.vector()
		a.magnitude(v, size)
		a.clamp(v, ref.Ceiling)
		a.keepWhere(size, atLeast, a.float(ref.Floor), v)
	})
}

func (a *assembler) short(v vector) {
	a.VPADDD(a.integer(0x400), v, v)
	a.VANDPS(a.integer(^uint32(0x7ff)), v, v)
}

func (a *assembler) exp2(v vector) {
	a.scope(func() {
		n, f := a.vector(), a.vector()
		a.VCVTPS2DQ(v, n)
		a.VCVTDQ2PS(n, f)
		a.VSUBPS(f, v, f)
		a.VMOVUPS(a.float(ref.Exp2Series[0]), v)
		for _, c := range ref.Exp2Series[1:] {
			a.VMULPS(f, v, v)
			a.VADDPS(a.float(c), v, v)
		}
		a.VPSLLD(imm(23), n, n)
		a.VPADDD(n, v, v)
	})
}

// reciprocal returns a new vector with 1/x.
func (a *assembler) reciprocal(x vector) vector {
	y := a.loaded(a.integer(ref.ReciprocalGuess))
	a.VPSUBD(x, y, y)
	a.scope(func() {
		two, t := a.loaded(a.float(2)), a.vector()
		for range 3 {
			a.VMULPS(x, y, t)
			a.VSUBPS(t, two, t)
			a.VMULPS(t, y, y)
		}
	})
	return y
}

// fold combines the upper half of the lanes with the lower until one is left,
// in the lowest lane of the first vector.
func (a *assembler) fold(combine func(...op), vectors ...vector) {
	for half := len(vectors) / 2; half > 0; half /= 2 {
		for i := range half {
			combine(vectors[half+i], vectors[i], vectors[i])
		}
	}
	a.scope(func() {
		v, upper := vectors[0], a.vector()
		if a.wide() {
			a.VEXTRACTF32X8(imm(1), v, ymm(upper))
			combine(ymm(upper), ymm(v), ymm(v))
		}
		a.VEXTRACTF128(imm(1), ymm(v), xmm(upper))
		combine(xmm(upper), xmm(v), xmm(v))
		for _, order := range []int{0b1110, 0b01} {
			a.VPSHUFD(imm(order), xmm(v), xmm(upper))
			combine(xmm(upper), xmm(v), xmm(v))
		}
	})
}

// withBroadcast applies an instruction to the 32 bits at from, in every lane.
// AVX-512 has a form of the instruction for that; AVX2 goes through spare.
func (a *assembler) withBroadcast(plain, broadcasting func(...op), from mem, spare vector, rest ...op) {
	if a.wide() {
		broadcasting(append([]op{from}, rest...)...)
		return
	}
	a.VBROADCASTSS(from, spare)
	plain(append([]op{spare}, rest...)...)
}

package main

import (
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/gen/formula"
)

// As in Go's assembly, the destination comes last, and a subtraction takes the
// first from the second.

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

// inRegister returns a vector, having loaded it into a new one if it is in memory.
func (a *assembler) inRegister(from op) vector {
	if v, ok := from.(vector); ok {
		return v
	}
	return a.loaded(from)
}

// keepWhere zeroes the lanes of v in which test fails a comparison with bound.
// It may overwrite test.
func (a *assembler) keepWhere(test vector, predicate int, bound op, v vector) {
	a.copyWhere(test, predicate, bound, v, v)
}

func (a *assembler) copyWhere(test vector, predicate int, bound op, from, to vector) {
	if a.wide() {
		a.VCMPPS(imm(predicate), bound, test, reg.K1)
		a.VMOVAPS_Z(from, reg.K1, to)
		return
	}
	a.VCMPPS(imm(predicate), bound, test, test)
	a.VANDPS(test, from, to)
}

func (a *assembler) magnitude(from, to vector) { a.VANDPS(a.integer(1<<31-1), from, to) }

func (a *assembler) clamp(v vector, limit float32) {
	a.update(v, func(x formula.Value) formula.Value { return formula.Clamp(x, limit) })
}

func (a *assembler) tame(v vector)  { a.update(v, formula.Tame) }
func (a *assembler) short(v vector) { a.update(v, formula.Short) }
func (a *assembler) exp2(v vector)  { a.update(v, formula.Exp2) }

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

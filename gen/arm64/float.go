package main

import "github.com/lockstep/lockstep/ref"

// The functions of ref/float.go, in place on a wide vector.

// apply sets v to v combined with what is in memory.
func (a *assembler) apply(in instruction, v vectors, from address) {
	a.scope(func() { a.do(in, v, v, a.loaded(len(v), from)) })
}

func (a *assembler) clamp(v vectors, limit float32) {
	a.do(fmaxnm, v, v, a.float(-limit))
	a.do(fminnm, v, v, a.float(limit))
}

func (a *assembler) tame(v vectors) {
	a.scope(func() {
		keep := a.result(facge, len(v), v, a.float(ref.Floor))
		a.clamp(v, ref.Ceiling)
		a.do(and, v, v, keep)
	})
}

func (a *assembler) short(v vectors) {
	a.do(add, v, v, a.integer(0x400))
	a.do(and, v, v, a.integer(^uint32(0x7ff)))
}

func (a *assembler) exp2(v vectors) {
	a.scope(func() {
		n := a.result(fcvtns, len(v), v)
		f := a.result(scvtf, len(v), n)
		a.do(fsub, f, v, f)
		power := a.float(ref.Exp2Series[0])
		for _, c := range ref.Exp2Series[1:] {
			a.do(fmul, v, power, f)
			a.do(fadd, v, v, a.float(c))
			power = v
		}
		a.do(shl.with(23), n, n)
		a.do(add, v, v, n)
	})
}

// reciprocal returns new registers with 1/x.
func (a *assembler) reciprocal(x vectors) vectors {
	y := a.result(sub, len(x), a.integer(ref.ReciprocalGuess), x)
	for range 3 {
		a.scope(func() {
			t := a.result(fmul, len(x), x, y)
			a.do(fsub, t, a.float(2), t)
			a.do(fmul, y, y, t)
		})
	}
	return y
}

// fold combines the upper half of v's lanes with the lower until one is left.
// It returns v's first register, with that in every lane.
func (a *assembler) fold(combine instruction, v vectors) vectors {
	for half := len(v) / 2; half > 0; half /= 2 {
		a.do(combine, v[:half], v, v[half:])
	}
	v = v.at(0)
	for _, bytes := range []int{8, 4} {
		a.scope(func() { a.do(combine, v, v, a.result(ext.with(bytes), 1, v, v)) })
	}
	return v
}

// widened loads 16-bit floats into an even number of new registers, by the
// instructions that convert the lower and the upper half of a vector.
func (a *assembler) widened(lower, upper instruction, count int, from address) vectors {
	var low, high vectors
	v := a.vectors(count)
	for i := 0; i < count; i += 2 {
		low, high = append(low, v[i]), append(high, v[i+1])
	}
	a.load(high, from)
	a.do(lower, low, high)
	a.do(upper, high, high)
	return v
}

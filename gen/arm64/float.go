package main

import "github.com/lockstep/lockstep/gen/formula"

// apply sets v to v combined with what is in memory.
func (a *assembler) apply(in instruction, v vectors, from address) {
	a.scope(func() { a.do(in, v, v, a.loaded(len(v), from)) })
}

func (a *assembler) clamp(v vectors, limit float32) {
	a.update(v, func(x formula.Value) formula.Value { return formula.Clamp(x, limit) })
}

func (a *assembler) tame(v vectors)  { a.update(v, formula.Tame) }
func (a *assembler) short(v vectors) { a.update(v, formula.Short) }
func (a *assembler) exp2(v vectors)  { a.update(v, formula.Exp2) }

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

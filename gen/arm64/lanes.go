package main

import (
	"slices"

	"github.com/lockstep/lockstep/gen/formula"
)

// value is a wide vector of a formula.
type value struct {
	vectors         // or nil, if it is loaded each time that it is read
	from    address // likewise
	owned   bool    // the registers are free once the value is dead
}

func input(v vectors) formula.Value     { return formula.Input(value{vectors: v}) }
func stored(from address) formula.Value { return formula.Input(value{from: from}) }

// lanes implements formula.Lanes.
type lanes struct {
	*assembler
	out  vectors
	free []vectors
}

// evaluated returns so many new registers with a formula's value.
func (a *assembler) evaluated(count int, f formula.Value) vectors {
	out := a.vectors(count)
	a.scope(func() { formula.Emit(&lanes{a, out, []vectors{out}}, f) })
	return out
}

// update applies a formula to registers, in place.
func (a *assembler) update(v vectors, f func(formula.Value) formula.Value) {
	a.scope(func() { formula.Emit(&lanes{assembler: a, out: v}, f(formula.Input(value{vectors: v, owned: true}))) })
}

func (l *lanes) take() (v vectors) {
	if len(l.free) == 0 {
		return l.vectors(len(l.out))
	}
	v, l.free = l.free[0], l.free[1:]
	return v
}

func (l *lanes) Constant(bits uint32) value { return value{vectors: l.integer(bits)} }

var instructions = map[formula.Op]instruction{
	formula.Add: fadd, formula.Sub: fsub, formula.Mul: fmul, formula.Min: fminnm, formula.Max: fmaxnm, formula.Flush: and,
	formula.Nearest: fcvtns, formula.ToFloat: scvtf,
	formula.AddBits: add, formula.SubBits: sub, formula.And: and, formula.ShiftLeft: shl, formula.ShiftRight: ushr,
}

func (l *lanes) Apply(step formula.Step[value]) value {
	var sources, dead []vectors
	for _, operand := range step.Operands {
		if operand.vectors == nil {
			operand.vectors = l.take()
			l.load(operand.vectors, operand.from)
			dead = append(dead, operand.vectors)
		}
		sources = append(sources, operand.vectors)
	}
	in := instructions[step.Op]
	if in.place != nil {
		in = in.with(step.Count)
	}
	if step.Op == formula.Flush {
		keep := l.take()
		l.do(facge, keep, sources...)
		sources[1], dead = keep, append(dead, keep)
	}
	for _, operand := range step.Dead {
		if operand.owned {
			dead = append(dead, operand.vectors)
		}
	}
	l.free = slices.Concat(dead, l.free)
	to := l.out
	if !step.Last {
		to = l.take()
	}
	l.do(in, to, sources...)
	return value{vectors: to, owned: true}
}

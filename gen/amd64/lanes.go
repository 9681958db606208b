package main

import "github.com/lockstep/lockstep/gen/formula"

// value is some vectors of a formula. An instruction goes to each in turn, which
// gives the CPU independent work to overlap. A single vector stands for them all.
type value struct {
	vectors []op // in registers or in memory
	owned   bool // the registers are free once the value is dead
}

func input(vectors ...op) formula.Value { return formula.Input(&value{vectors: vectors}) }

func (v *value) at(i int) op    { return v.vectors[i%len(v.vectors)] }
func (v *value) inMemory() bool { _, ok := v.vectors[0].(mem); return ok }

// lanes implements formula.Lanes.
type lanes struct {
	*assembler
	out  []op
	free map[int][][]op // by their number; registers stay together, so that each keeps to one lane
}

// evaluated returns so many new registers with a formula's value.
func (a *assembler) evaluated(count int, f formula.Value) []op {
	l := &lanes{assembler: a, free: map[int][][]op{}}
	l.out = l.take(count)
	l.release(l.out)
	a.scope(func() { formula.Emit(l, f) })
	return l.out
}

// update applies a formula to a register, in place.
func (a *assembler) update(v vector, f func(formula.Value) formula.Value) {
	a.scope(func() { formula.Emit(&lanes{a, []op{v}, map[int][][]op{}}, f(formula.Input(&value{[]op{v}, true}))) })
}

func (l *lanes) take(count int) (taken []op) {
	if free := l.free[count]; len(free) > 0 {
		l.free[count] = free[:len(free)-1]
		return free[len(free)-1]
	}
	for range count {
		taken = append(taken, l.vector())
	}
	return taken
}

func (l *lanes) release(vectors []op) { l.free[len(vectors)] = append(l.free[len(vectors)], vectors) }

func (l *lanes) Constant(bits uint32) *value { return &value{vectors: []op{l.integer(bits)}} }

func (l *lanes) Apply(step formula.Step[*value]) *value {
	x, y := step.Operands[0], step.Operands[len(step.Operands)-1]
	if x.inMemory() && !step.Ordered() {
		x, y = y, x
	}
	if x.inMemory() && len(x.vectors) == 1 { // as only the second operand may be
		loaded := l.take(1)
		l.VMOVUPS(x.at(0), loaded[0])
		*x = value{loaded, true}
	}
	var spare []op
	if x.inMemory() || step.Op == formula.Flush {
		spare = l.take(1)
		defer l.release(spare)
	}
	for _, dead := range step.Dead {
		if dead.owned {
			l.release(dead.vectors)
		}
	}
	to := l.out
	if !step.Last {
		to = l.take(len(l.out))
	}
	for i, d := range to {
		first := x.at(i)
		if x.inMemory() {
			if first = spare[0]; step.Op == formula.Flush { // which needs the spare one itself
				first = d
			}
			l.VMOVUPS(x.at(i), first)
		}
		l.write(step, first, y.at(i), d, spare)
	}
	return &value{to, true}
}

func (l *lanes) write(step formula.Step[*value], x, y, to op, spare []op) {
	switch step.Op {
	case formula.Flush:
		l.magnitude(x.(vector), spare[0].(vector))
		l.copyWhere(spare[0].(vector), atLeast, y, x.(vector), to.(vector))
	case formula.Nearest:
		l.VCVTPS2DQ(x, to)
	case formula.ToFloat:
		l.VCVTDQ2PS(x, to)
	case formula.ShiftLeft:
		l.VPSLLD(imm(step.Count), x, to)
	case formula.ShiftRight:
		l.VPSRLD(imm(step.Count), x, to)
	default:
		map[formula.Op]func(...op){
			formula.Add: l.VADDPS, formula.Sub: l.VSUBPS, formula.Mul: l.VMULPS, formula.Min: l.VMINPS, formula.Max: l.VMAXPS,
			formula.AddBits: l.VPADDD, formula.SubBits: l.VPSUBD, formula.And: l.VANDPS,
		}[step.Op](y, x, to)
	}
}

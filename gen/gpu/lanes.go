package main

import (
	"math"

	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/gpu/ir"
)

// lane is a thread's value of a formula, as either type. Only the one that is used gets printed.
type lane struct {
	float ir.Float
	bits  ir.Int
}

func floatLane(x ir.Float) lane { return lane{x, x.Bits()} }
func bitsLane(n ir.Int) lane    { return lane{n.AsFloat(), n} }

func input(x ir.Float) formula.Value { return formula.Input(floatLane(x)) }

func evaluate(f formula.Value) lane { return formula.Emit(lanes{}, f) }

// lanes implements formula.Lanes.
type lanes struct{}

func (lanes) Constant(bits uint32) lane {
	return lane{ir.F(math.Float32frombits(bits)), ir.I(int(bits))}
}

func (lanes) Apply(step formula.Step[lane]) lane {
	x, y := step.Operands[0], step.Operands[len(step.Operands)-1]
	switch step.Op {
	case formula.Flush: // on the bits, since Vulkan need not keep the sign of a zero
		return bitsLane(ir.Select(magnitude(x.float).Less(y.bits), ir.I(0), x.bits))
	case formula.Nearest:
		return bitsLane(nearest(x.float))
	case formula.ToFloat:
		return floatLane(x.bits.Exactly())
	case formula.AddBits:
		return bitsLane(x.bits.Add(y.bits))
	case formula.SubBits:
		return bitsLane(x.bits.Sub(y.bits))
	case formula.And:
		return bitsLane(x.bits.And(y.bits))
	case formula.ShiftLeft:
		return bitsLane(x.bits.Shl(step.Count))
	case formula.ShiftRight:
		return bitsLane(x.bits.Shr(step.Count))
	}
	return floatLane(map[formula.Op]func(x, y ir.Float) ir.Float{
		formula.Add: ir.Float.Add, formula.Sub: ir.Float.Sub, formula.Mul: ir.Float.Mul, formula.Min: ir.Float.Min, formula.Max: ir.Float.Max,
	}[step.Op](x.float, y.float))
}

// Package formula describes each elementwise formula once, for the generators
// of all backends. Package ref has the same formulas in plain Go, as a check.
//
// It is one of Lockstep's insides, with no compatibility promise.
package formula

import "math"

// Op is an operation that every backend has, on lanes of 32 bits.
type Op int

// The operations. A result does not depend on the order of the operands
// unless [Op.Ordered] says so.
const (
	Add Op = iota
	Sub
	Mul
	Min
	Max
	Flush // x, or +0 if it is smaller in size than the positive y

	Nearest // the nearest integer, ties to even, to a float of at most 2^22 in size
	ToFloat // the reverse

	AddBits // these take the lanes as unsigned integers
	SubBits
	And
	ShiftLeft
	ShiftRight
)

// Ordered reports whether the operands must keep their order.
func (o Op) Ordered() bool { return o == Sub || o == SubBits || o == Flush }

// Lanes is what a generator implements. A V is its name for some lanes.
type Lanes[V any] interface {
	// Constant has the same bits in every lane.
	Constant(bits uint32) V
	// Apply writes the code for one step, and returns its result.
	Apply(step Step[V]) V
}

// Step is one operation of a formula.
type Step[V any] struct {
	Op
	Operands []V
	Count    int  // of a shift's bits
	Dead     []V  // the operands that no later step reads
	Last     bool // its result is the formula's
}

// Value is an expression. One that is used twice is worked out once.
type Value struct{ *node }

type node struct {
	op       Op
	operands []Value // none for a constant or an input
	literal  uint32  // a constant's bits, or a shift's count
	input    any
}

// Input stands for lanes that the generator has already, as its V.
func Input(lanes any) Value { return Value{&node{input: lanes}} }

// Float is a constant.
func Float(x float32) Value { return Bits(math.Float32bits(x)) }

// Bits is a constant.
func Bits(bits uint32) Value { return Value{&node{literal: bits}} }

func apply(op Op, operands ...Value) Value { return Value{&node{op: op, operands: operands}} }

func (x Value) Add(y Value) Value     { return apply(Add, x, y) }
func (x Value) Sub(y Value) Value     { return apply(Sub, x, y) }
func (x Value) Mul(y Value) Value     { return apply(Mul, x, y) }
func (x Value) Min(y Value) Value     { return apply(Min, x, y) }
func (x Value) Max(y Value) Value     { return apply(Max, x, y) }
func (x Value) Flush(y Value) Value   { return apply(Flush, x, y) }
func (x Value) Nearest() Value        { return apply(Nearest, x) }
func (x Value) ToFloat() Value        { return apply(ToFloat, x) }
func (x Value) AddBits(y Value) Value { return apply(AddBits, x, y) }
func (x Value) SubBits(y Value) Value { return apply(SubBits, x, y) }
func (x Value) And(y Value) Value     { return apply(And, x, y) }

func (x Value) ShiftLeft(count uint32) Value  { return x.shift(ShiftLeft, count) }
func (x Value) ShiftRight(count uint32) Value { return x.shift(ShiftRight, count) }

func (x Value) shift(op Op, count uint32) Value {
	return Value{&node{op: op, operands: []Value{x}, literal: count}}
}

// Emit takes a generator through a formula's steps, operands first and from
// left to right, and returns the last one's result.
func Emit[V any](lanes Lanes[V], formula Value) V {
	uses, results := map[Value]int{}, map[Value]V{}
	formula.countUses(uses)
	var emit func(x Value)
	emit = func(x Value) {
		switch _, done := results[x]; {
		case done:
		case x.input != nil:
			results[x] = x.input.(V)
		case x.operands == nil:
			results[x] = lanes.Constant(x.literal)
		default:
			for _, operand := range x.operands {
				emit(operand)
			}
			step := Step[V]{Op: x.op, Count: int(x.literal), Last: x == formula}
			for _, operand := range x.operands {
				step.Operands = append(step.Operands, results[operand])
				if uses[operand]--; uses[operand] == 0 {
					step.Dead = append(step.Dead, results[operand])
				}
			}
			results[x] = lanes.Apply(step)
		}
	}
	emit(formula)
	return results[formula]
}

func (x Value) countUses(uses map[Value]int) {
	if uses[x]++; uses[x] == 1 {
		for _, operand := range x.operands {
			operand.countUses(uses)
		}
	}
}

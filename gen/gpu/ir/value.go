// Package ir is the language in which the GPU kernels are described, with its
// printers for OpenCL C and SPIR-V. It offers only the operations that every
// device rounds alike, so a kernel cannot be written that breaks the arithmetic.
//
// It is one of Lockstep's insides, with no compatibility promise.
package ir

import "math"

// The types of values. An expression has no effects, and a printer works it out
// where it is first needed.
type (
	Int   struct{ *node } // 32 bits; unsigned, except to the methods that say otherwise
	Float struct{ *node }
	Bool  struct{ *node }
)

// Number is a type that memory can hold.
type Number interface{ Int | Float }

type kind int

const (
	kindBool kind = iota
	kindInt
	kindFloat
	kindPair // of Ints
	kindQuad
)

type node struct {
	op      *op
	kind    kind
	args    []*node
	literal uint32 // a constant's bits, or which parameter or element this is
	name    string // of a parameter
}

type wrapped = struct{ *node }

// op is an operation with its spelling in each language. Printers know those
// without one by address.
type op struct {
	openCL   string // a format for the arguments
	opcode   uint32 // in SPIR-V
	extended uint32 // or its number in GLSL.std.450
}

var (
	opConstant, opSpecial, opParam = new(op), new(op), new(op)
	opGroup, opThread, opElement   = new(op), new(op), new(op)
	opDefined                      = new(op) // by a load or a loop
	opHalf                         = new(op)

	// SPIR-V spells these by the device's features.
	opToFloat   = &op{openCL: "convert_float_rte(as_int(%s))", opcode: 111}
	opAddDot    = &op{openCL: "add_dot(%s, %s, %s)"}
	opMatrixDot = &op{openCL: "matrix_dot(%s, %s, %s, %s, %s, %s)"}

	opAdd        = &op{openCL: "(%s + %s)", opcode: 128}
	opSub        = &op{openCL: "(%s - %s)", opcode: 130}
	opMul        = &op{openCL: "(%s * %s)", opcode: 132}
	opDiv        = &op{openCL: "(%s / %s)", opcode: 134}
	opRem        = &op{openCL: "(%s %% %s)", opcode: 137}
	opShr        = &op{openCL: "(%s >> %s)", opcode: 194}
	opSignedShr  = &op{openCL: "as_uint(as_int(%s) >> %s)", opcode: 195}
	opShl        = &op{openCL: "(%s << %s)", opcode: 196}
	opOr         = &op{openCL: "(%s | %s)", opcode: 197}
	opXor        = &op{openCL: "(%s ^ %s)", opcode: 198}
	opAnd        = &op{openCL: "(%s & %s)", opcode: 199}
	opMin        = &op{openCL: "min(%s, %s)", extended: 38}
	opSignedMax  = &op{openCL: "as_uint(max(as_int(%s), as_int(%s)))", extended: 42}
	opEqual      = &op{openCL: "(%s == %s)", opcode: 170}
	opUnequal    = &op{openCL: "(%s != %s)", opcode: 171}
	opLess       = &op{openCL: "(%s < %s)", opcode: 176}
	opSignedLess = &op{openCL: "(as_int(%s) < as_int(%s))", opcode: 177}
	opBoth       = &op{openCL: "(%s && %s)", opcode: 167}
	opSelect     = &op{openCL: "(%s ? %s : %s)", opcode: 169}
	opExactly    = &op{openCL: "convert_float(as_int(%s))", opcode: 111}
	opAsFloat    = &op{openCL: "as_float(%s)", opcode: 124}
	opAsInt      = &op{openCL: "as_uint(%s)", opcode: 124}

	opFloatAdd  = &op{openCL: "(%s + %s)", opcode: 129}
	opFloatSub  = &op{openCL: "(%s - %s)", opcode: 131}
	opFloatMul  = &op{openCL: "(%s * %s)", opcode: 133}
	opAddExact  = &op{openCL: "add_exact(%s, %s, %s)", extended: 50}
	opFloatMin  = &op{openCL: "min(%s, %s)", extended: 37}
	opFloatMax  = &op{openCL: "max(%s, %s)", extended: 40}
	opFloatLess = &op{openCL: "(%s < %s)", opcode: 184}
)

// rounds reports whether a compiler could change the result by fusing or reordering.
func (o *op) rounds() bool {
	return o == opFloatAdd || o == opFloatSub || o == opFloatMul || o == opAddExact
}

func apply(o *op, result kind, args ...*node) *node { return &node{op: o, kind: result, args: args} }

// I is a constant.
func I(n int) Int { return Int{&node{op: opConstant, kind: kindInt, literal: uint32(n)}} }

// F is a constant.
func F(x float32) Float {
	return Float{&node{op: opConstant, kind: kindFloat, literal: math.Float32bits(x)}}
}

// Select is yes if the condition holds, and otherwise no.
func Select[T Number](condition Bool, yes, no T) T {
	return T(wrapped{apply(opSelect, wrapped(yes).kind, condition.node, wrapped(yes).node, wrapped(no).node)})
}

func (x Int) with(o *op, y Int) Int { return Int{apply(o, kindInt, x.node, y.node)} }

// unless applies an operation with a constant, unless that would do nothing.
func (x Int) unless(identity int, o *op, n int) Int {
	if n == identity {
		return x
	}
	return x.with(o, I(n))
}

func (x Int) Add(y Int) Int       { return x.with(opAdd, y) }
func (x Int) Sub(y Int) Int       { return x.with(opSub, y) }
func (x Int) Mul(y Int) Int       { return x.with(opMul, y) }
func (x Int) Div(y Int) Int       { return x.with(opDiv, y) }
func (x Int) Rem(y Int) Int       { return x.with(opRem, y) }
func (x Int) And(y Int) Int       { return x.with(opAnd, y) }
func (x Int) Or(y Int) Int        { return x.with(opOr, y) }
func (x Int) Xor(y Int) Int       { return x.with(opXor, y) }
func (x Int) ShrBy(y Int) Int     { return x.with(opShr, y) }
func (x Int) ShlBy(y Int) Int     { return x.with(opShl, y) }
func (x Int) Min(y Int) Int       { return x.with(opMin, y) }
func (x Int) SignedMax(y Int) Int { return x.with(opSignedMax, y) }

// These take a constant.

func (x Int) Plus(n int) Int      { return x.unless(0, opAdd, n) }
func (x Int) Times(n int) Int     { return x.unless(1, opMul, n) }
func (x Int) Over(n int) Int      { return x.unless(1, opDiv, n) }
func (x Int) OverUp(n int) Int    { return x.Plus(n - 1).Over(n) }
func (x Int) Mod(n int) Int       { return x.with(opRem, I(n)) }
func (x Int) Mask(n int) Int      { return x.with(opAnd, I(n)) }
func (x Int) Shl(n int) Int       { return x.unless(0, opShl, n) }
func (x Int) Shr(n int) Int       { return x.unless(0, opShr, n) }
func (x Int) SignedShr(n int) Int { return x.unless(0, opSignedShr, n) }

// SignedField is the so many bits of x from bit at, as a signed number.
func (x Int) SignedField(at, bits int) Int { return x.Shl(32 - at - bits).SignedShr(32 - bits) }

// AddDot adds to x the products of the four signed bytes of a and b.
func (x Int) AddDot(a, b Int) Int { return Int{apply(opAddDot, kindInt, a.node, b.node, x.node)} }

// plainDot is AddDot for a device that lacks the instruction.
func plainDot(a, b, sum Int) Int {
	for at := 0; at < 32; at += 8 {
		sum = sum.Add(a.SignedField(at, 8).Mul(b.SignedField(at, 8)))
	}
	return sum
}

// Subgroup is the number of neighbouring threads that share a MatrixDot.
const Subgroup = 32

// MatrixDot multiplies 16 rows of 32 signed bytes by 8 other such rows, on a
// matrix unit. All of a subgroup must reach it. With a row cut into eight words,
// the subgroup's thread 4g+c
//   - gives word c of the left's rows g and g+8, then their word c+4;
//   - gives words c and c+4 of the right's row g;
//   - gets the left's row g times the right's rows 2c and 2c+1, then row g+8 times those.
func MatrixDot(left [4]Int, right [2]Int) (dots [4]Int) {
	product := apply(opMatrixDot, kindQuad, left[0].node, left[1].node, left[2].node, left[3].node, right[0].node, right[1].node)
	for i := range dots {
		dots[i] = element(product, i)
	}
	return dots
}

func element(vector *node, i int) Int {
	return Int{&node{op: opElement, kind: kindInt, args: []*node{vector}, literal: uint32(i)}}
}

func (x Int) Equal(y Int) Bool      { return Bool{apply(opEqual, kindBool, x.node, y.node)} }
func (x Int) Unequal(y Int) Bool    { return Bool{apply(opUnequal, kindBool, x.node, y.node)} }
func (x Int) Less(y Int) Bool       { return Bool{apply(opLess, kindBool, x.node, y.node)} }
func (x Int) SignedLess(y Int) Bool { return Bool{apply(opSignedLess, kindBool, x.node, y.node)} }
func (x Bool) And(y Bool) Bool      { return Bool{apply(opBoth, kindBool, x.node, y.node)} }

// Exactly converts a signed number that a Float can hold without rounding.
func (x Int) Exactly() Float { return Float{apply(opExactly, kindFloat, x.node)} }

// ToFloat converts any signed number to the nearest Float, ties to even.
func (x Int) ToFloat() Float { return Float{apply(opToFloat, kindFloat, x.node)} }

// plainToFloat is ToFloat for a device that may round a conversion otherwise.
func plainToFloat(n Int) Float { return n.Mask(^0xfff).Exactly().Add(n.Mask(0xfff).Exactly()) }

// Half converts the F16 in the low (0) or the high (1) half of x, by the
// device's own instruction. Vulkan allows that to flush subnormals.
func (x Int) Half(which int) Float {
	return Float{&node{op: opHalf, kind: kindFloat, args: []*node{x.node}, literal: uint32(which)}}
}

// AsFloat is the Float with these bits.
func (x Int) AsFloat() Float { return Float{apply(opAsFloat, kindFloat, x.node)} }

// Bits is the reverse of AsFloat.
func (x Float) Bits() Int { return Int{apply(opAsInt, kindInt, x.node)} }

func (x Float) with(o *op, y Float) Float { return Float{apply(o, kindFloat, x.node, y.node)} }

func (x Float) Add(y Float) Float { return x.with(opFloatAdd, y) }
func (x Float) Sub(y Float) Float { return x.with(opFloatSub, y) }
func (x Float) Mul(y Float) Float { return x.with(opFloatMul, y) }
func (x Float) Min(y Float) Float { return x.with(opFloatMin, y) }
func (x Float) Max(y Float) Float { return x.with(opFloatMax, y) }
func (x Float) Less(y Float) Bool { return Bool{apply(opFloatLess, kindBool, x.node, y.node)} }

// AddExact is x + a·b where the product is exact, so a device may fuse it or not.
func (x Float) AddExact(a, b Float) Float {
	return Float{apply(opAddExact, kindFloat, a.node, b.node, x.node)}
}

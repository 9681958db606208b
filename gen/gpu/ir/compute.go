package ir

import (
	"math"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// compute is the meaning of an operation, for one thread of the interpreter.
func (in *interpreter) compute(n *node, thread int, a, b, c uint32) uint32 {
	truth := func(holds bool) uint32 {
		if holds {
			return 1
		}
		return 0
	}
	x, y, bits := math.Float32frombits(a), math.Float32frombits(b), math.Float32bits
	switch n.op {
	case opSpecial:
		return in.Specials[n.literal]
	case opParam:
		return in.Params[n.literal]
	case opGroup:
		return uint32(in.group)
	case opThread:
		return uint32(thread)
	case opAdd:
		return a + b
	case opSub:
		return a - b
	case opMul:
		return a * b
	case opDiv:
		return a / max(b, 1) // idle threads are worked out too
	case opRem:
		return a % max(b, 1)
	case opShr:
		return a >> b
	case opSignedShr:
		return uint32(int32(a) >> b)
	case opShl:
		return a << b
	case opOr:
		return a | b
	case opXor:
		return a ^ b
	case opAnd, opBoth:
		return a & b
	case opMin:
		return min(a, b)
	case opSignedMax:
		return uint32(max(int32(a), int32(b)))
	case opAddDot:
		return c + dot(a, b)
	case opEqual:
		return truth(a == b)
	case opUnequal:
		return truth(a != b)
	case opLess:
		return truth(a < b)
	case opSignedLess:
		return truth(int32(a) < int32(b))
	case opSelect:
		return [2]uint32{c, b}[a]
	case opExactly, opToFloat:
		return bits(float32(int32(a)))
	case opHalf:
		return bits(quant.FromHalf(uint16(a >> (16 * n.literal))))
	case opAsFloat, opAsInt:
		return a
	case opFloatAdd:
		return bits(x + y)
	case opFloatSub:
		return bits(x - y)
	case opFloatMul:
		return bits(x * y)
	case opAddExact:
		return bits(float32(x*y) + math.Float32frombits(c))
	case opFloatMin:
		return bits(min(x, y))
	case opFloatMax:
		return bits(max(x, y))
	case opFloatLess:
		return truth(x < y)
	}
	panic("ir: a value is used outside the block that loads it")
}

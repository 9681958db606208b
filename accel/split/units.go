package split

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// Units returns the unit that each op belongs to, and the size of each unit's
// matrices. Unit i is layer i, and the last one holds the output matrix.
//
// A unit starts just after a Multiply, where least is alive: a layer before the
// Multiply that feeds its Rotate, and the last unit before the last Multiply.
func Units(p *ref.Program) (unitOf []int, bytes []int64) {
	unit := 0
	if p.Cache != nil {
		unit = len(p.Cache.Layers)
	}
	unitOf, bytes = make([]int, len(p.Ops)), make([]int64, unit+1)
	rotates := func(op ref.Op) bool { _, ok := op.(*ref.Rotate); return ok }
	// Going backwards: the next Multiply is its unit's first, or that has been met.
	firstIsNext, firstMet := true, false
	for i, op := range slices.Backward(p.Ops) {
		multiply, multiplies := op.(*ref.Multiply)
		if rotates(op) || multiplies && firstMet {
			for _, earlier := range slices.Backward(p.Ops[:i+1]) {
				if rotates(earlier) {
					unit = earlier.(*ref.Rotate).Layer
					break
				}
			}
			firstIsNext, firstMet = rotates(op), false
		}
		if unitOf[i] = unit; multiplies {
			firstMet = firstIsNext
			for _, product := range multiply.Products {
				bytes[unit] += product.Matrix.Bytes()
			}
		}
	}
	return unitOf, bytes
}

package split

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// Units returns the unit that each op belongs to, and the size of each unit's
// matrices. Unit i is layer i, and the last one holds the output matrix.
//
// A unit starts just after a product, where least is alive: a layer before the
// product that feeds its state, and the last unit before the last product.
func Units(p *ref.Program) (unitOf []int, bytes []int64) {
	unit := 0
	if p.Cache != nil {
		unit = len(p.Cache.Layers)
	}
	unitOf, bytes = make([]int, len(p.Ops)), make([]int64, unit+1)
	needs := make([]ref.Needs, len(p.Ops))
	for i, op := range p.Ops {
		needs[i] = op.Needs()
	}
	// Going backwards: the next product is its unit's first, or that has been met.
	firstIsNext, firstMet := true, false
	for i, n := range slices.Backward(needs) {
		matrices := n.Matrices()
		if n.Layer != nil || matrices != nil && firstMet {
			for _, earlier := range slices.Backward(needs[:i+1]) {
				if earlier.Layer != nil {
					unit = *earlier.Layer
					break
				}
			}
			firstIsNext, firstMet = n.Layer != nil, false
		}
		unitOf[i] = unit
		for _, matrix := range matrices {
			firstMet = firstIsNext
			bytes[unit] += matrix.Bytes()
		}
	}
	return unitOf, bytes
}

package split

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// Unit is the size of a unit's matrices.
type Unit struct {
	Bytes   int64
	Experts int64 // the part of that in its mixture, router included
}

// Units returns the unit that each op belongs to, whether it is in that unit's
// mixture, and each unit's size. Unit i is layer i, and the last one holds the output matrix.
//
// A unit starts just after a product, where least is alive: a layer before the
// product that feeds its state, and the last unit before the last product.
// But the ops that stay beside some experts are all in their unit.
func Units(p *ref.Program) (unitOf []int, inMixture []bool, units []Unit) {
	unit := 0
	if p.Cache != nil {
		unit = len(p.Cache.Layers)
	}
	unitOf, inMixture, units = make([]int, len(p.Ops)), make([]bool, len(p.Ops)), make([]Unit, unit+1)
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
		if matrices != nil {
			firstMet = firstIsNext
		}
	}
	for i, experts := range mixtures(p, needs) {
		if inMixture[i] = experts != noMixture; inMixture[i] {
			unitOf[i] = unitOf[experts]
		}
		for _, matrix := range needs[i].Matrices() {
			if units[unitOf[i]].Bytes += matrix.Bytes(); inMixture[i] {
				units[unitOf[i]].Experts += matrix.Bytes()
			}
		}
	}
	return unitOf, inMixture, units
}

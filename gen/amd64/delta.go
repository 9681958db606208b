package main

import (
	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/ref"
)

const stateRowBytes = 4 * ref.Lanes

func (a *assembler) readState() string {
	return a.function("readState", table.ReadStateSignature, func() {
		state := a.base("state")
		a.weighRows(func(i int, to vector) { a.VMOVUPS(at(state, i*a.bytes), to) }, func() { a.advance(stateRowBytes, state) })
	})
}

func (a *assembler) changeState() string {
	return a.function("changeState", table.ChangeStateSignature, func() {
		state, changed, keys, corrections := a.base("state"), a.base("changed"), a.base("key"), a.base("corrections")
		decay, key, term := a.broadcastArgument("decay"), a.vector(), a.vector()
		a.weighRows(func(i int, to vector) {
			if i == 0 {
				a.VBROADCASTSS(at(keys, 0), key)
			}
			a.VMULPS(at(state, i*a.bytes), decay, to)
			a.VMULPS(at(corrections, i*a.bytes), key, term)
			a.VADDPS(term, to, to)
			a.VMOVUPS(to, at(changed, i*a.bytes))
		}, func() {
			a.advance(stateRowBytes, state, changed)
			a.advance(4, keys)
		})
	})
}

// weighRows writes to out the tame sum of a state's rows, each times its element of by.
func (a *assembler) weighRows(load func(i int, to vector), next func()) {
	sums, factors := a.vectors(stateRowBytes/a.bytes), a.base("by")
	a.zero(sums...)
	a.repeat("row", a.length("by"), 1, func() {
		factor, v := a.vector(), a.vector()
		a.VBROADCASTSS(at(factors, 0), factor)
		for i, sum := range sums {
			load(i, v)
			a.VMULPS(factor, v, v)
			a.VADDPS(v, sum, sum)
		}
		next()
		a.advance(4, factors)
	})
	out := a.base("out")
	for i, sum := range sums {
		a.tame(sum)
		a.VMOVUPS(sum, at(out, i*a.bytes))
	}
}

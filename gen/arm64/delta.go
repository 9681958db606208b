package main

import (
	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/ref"
)

const stateRowBytes = 4 * ref.Lanes

func (a *assembler) readState() string {
	return a.kernel("readState", table.ReadStateSignature, func() {
		state := a.base("state")
		a.weighRows(func(offset int) vectors { return a.loaded(together, at(state, offset)) }, func() { a.advance(stateRowBytes, state) })
	})
}

func (a *assembler) changeState() string {
	return a.kernel("changeState", table.ChangeStateSignature, func() {
		state, changed, keys, corrections := a.base("state"), a.base("changed"), a.base("key"), a.base("corrections")
		decay := a.broadcastArgument("decay")
		a.weighRows(func(offset int) vectors {
			v := a.loaded(together, at(state, offset))
			a.do(fmul, v, v, decay)
			a.scope(func() {
				terms := a.loaded(together, at(corrections, offset))
				a.do(fmul, terms, terms, a.spread(at(keys, 0)))
				a.do(fadd, v, v, terms)
			})
			a.store(v, at(changed, offset))
			return v
		}, func() {
			a.advance(stateRowBytes, state, changed)
			a.advance(4, keys)
		})
	})
}

// spread fills a new register with one float from memory.
func (a *assembler) spread(from address) vectors {
	v := a.gather(1, 4, from, 0)
	a.do(dup.with(0), v, v)
	return v
}

// weighRows writes to out the tame sum of a state's rows, each times its element of by.
func (a *assembler) weighRows(load func(offset int) vectors, next func()) {
	sums, factors := a.zeros(stateRowBytes/togetherBytes, together), a.base("by")
	a.repeat("row", a.length("by"), 1, func() {
		factor := a.spread(at(factors, 0))
		for i, sum := range sums {
			a.scope(func() {
				v := load(i * togetherBytes)
				a.do(fmul, v, v, factor)
				a.do(fadd, sum, sum, v)
			})
		}
		next()
		a.advance(4, factors)
	})
	out := a.base("out")
	for i, sum := range sums {
		a.tame(sum)
		a.store(sum, at(out, i*togetherBytes))
	}
}

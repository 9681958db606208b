package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
)

// freshCell is a row's own key and value, in local memory. One work-group writes
// them to the cache while the others run, so none may read them there.
type freshCell struct {
	at         ir.Int // among the part's positions, or None
	key, value ir.Array[ir.Int]
}

func rotateAttend() *ir.Kernel {
	k := ir.New("RotateAttend", "is Rotate and then Attend, for a batch of one row. Each work-group turns its own\n"+
		"query, and the key too if its part has the row's position.")
	return newAttend(k, k.Writes, func(a *attender, w share) {
		r, row, words := rotateParams(k, a.scratch, a.cache, w.heads), ir.I(0), a.dims.Over(2)
		own := w.field(row, kernel.RowCount).Plus(-1).Sub(a.first)
		a.fresh = &freshCell{
			at:  ir.Select(given(r.keys).And(own.Less(a.size)), own, ir.I(kernel.None)),
			key: ir.Local[ir.Int](k, "freshKey", words), value: ir.Local[ir.Int](k, "freshValue", words),
		}
		slot, isFresh := w.field(row, kernel.RowSlot), given(a.fresh.at)
		a.eachPosition(func(j ir.Int) { k.If(isFresh.And(own.Less(j.Plus(1))), func() { a.cells.Set(j, slot.Xor(ir.I(1))) }) })
		k.For(a.dim.Over(2).Add(k.Thread()), words, k.Threads, func(word ir.Int) { a.fresh.key.Set(word, ir.I(0)) })

		// Where there is no key to turn, a query stands in: compilers are not to be trusted with a barrier in a branch.
		x, cell := ir.Select(isFresh, r.keys.Add(r.kv(row, w.head).Mul(a.dim)), r.queries), r.cell(row, w.head)
		r.turn(row, x, r.keyGain, func(word ir.Int, two [2]ir.Float) {
			k.If(isFresh, func() {
				key, value := cell(word, two)
				a.fresh.key.Set(word, key)
				a.fresh.value.Set(word, value)
				k.If(w.team.Equal(ir.I(0)), func() { r.store(w.head, slot, word, key, value) })
			})
		})
		a.eachQuery(func(q ir.Int) {
			at := w.number(q).Mul(a.dim)
			r.turn(row, r.queries.Add(at), r.queryGain, func(word ir.Int, two [2]ir.Float) {
				for j, v := range two {
					i, element := word.Times(2).Plus(j), r.scaled(row, v)
					a.setQuery(q, i, element.AsFloat())
					k.If(w.part.Equal(ir.I(0)), func() { a.scratch.Set(r.out.Add(at).Add(i), element) })
				}
			})
		})
	})
}

package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/gpu/ir"
)

// rotator does ref.Rotate, a head at a time. All of a work-group must take part in each.
type rotator struct {
	*ir.Kernel
	cache
	heads
	normer         normer
	scratch, gains ir.Buffer

	turns, out, queries, keys, values ir.Int
	queryGain, keyGain, valueGain     ir.Int
	normsValues                       ir.Bool
}

func rotateParams(k *ir.Kernel, scratch ir.Buffer, c cache, h heads) *rotator {
	return &rotator{
		Kernel: k, cache: c, heads: h, normer: normParams(k), scratch: scratch, gains: k.Reads("Gains", ""),
		turns: k.Param("Turns", "each row's cosines and sines, and then its query scale"), out: k.Param("Rotated", "for the queries"),
		queries: k.Param("RawQuery", ""), keys: k.Param("Key", "or None, to store nothing"), values: k.Param("Value", ""),
		queryGain: k.Param("QueryGain", "or None"), keyGain: k.Param("KeyGain", "or None"), valueGain: k.Param("ValueGain", ""),
		normsValues: k.Special("NormsValues", "1 if there is a ValueGain").Equal(ir.I(1)),
	}
}

// turn norms and turns the head at x. A thread gets two neighbours, which share a word of the cache.
func (r *rotator) turn(row, x, gain ir.Int, use func(word ir.Int, two [2]ir.Float)) {
	scale := r.normer.scale(r.scratch, x, r.dim)
	normed := func(i ir.Int) ir.Float {
		v := ir.NewVar(r.Kernel, "normed", r.scratch.Float(x.Add(i)))
		r.If(given(gain), func() { v.Set(tame(v.Get().Mul(scale).Mul(r.gains.Float(gain.Add(i)))).AsFloat()) })
		return v.Get()
	}
	turned := func(i ir.Int) ir.Float {
		half := r.dim.Over(2)
		pair := ir.Select(i.Less(half), i, i.Sub(half))
		angle := r.turnsOf(row).Add(pair)
		a, b, cos, sin := normed(pair), normed(half.Add(pair)), r.scratch.Float(angle), r.scratch.Float(angle.Add(half))
		low, high := formula.Turn(input(a), input(b), input(cos), input(sin))
		return tame(ir.Select(i.Less(half), evaluate(low).float, evaluate(high).float)).AsFloat()
	}
	r.Share(r.dim.Over(2), func(word ir.Int) { use(word, [2]ir.Float{turned(word.Times(2)), turned(word.Times(2).Plus(1))}) })
}

func (r *rotator) turnsOf(row ir.Int) ir.Int { return r.turns.Add(row.Mul(r.dim.Plus(1))) }

func (r *rotator) scaled(row ir.Int, element ir.Float) ir.Int {
	return evaluate(formula.Query(input(element), input(r.scratch.Float(r.turnsOf(row).Add(r.dim))))).bits
}

// cell returns what makes one word of a row's key, from its turned elements, and of its value.
func (r *rotator) cell(row, head ir.Int) func(word ir.Int, turned [2]ir.Float) (key, value ir.Int) {
	from, scale := r.values.Add(r.kv(row, head).Mul(r.dim)), ir.NewVar(r.Kernel, "scale", ir.F(1))
	r.If(r.normsValues, func() { scale.Set(r.normer.scale(r.scratch, from, r.dim)) })
	value := func(i ir.Int) ir.Int {
		v := ir.NewVar(r.Kernel, "value", r.scratch.Float(from.Add(i)))
		r.If(r.normsValues, func() { v.Set(tame(v.Get().Mul(scale.Get()).Mul(r.gains.Float(r.valueGain.Add(i)))).AsFloat()) })
		return toHalf(v.Get())
	}
	return func(word ir.Int, key [2]ir.Float) (_, _ ir.Int) {
		return toHalf(key[0]).Or(toHalf(key[1]).Shl(16)), value(word.Times(2)).Or(value(word.Times(2).Plus(1)).Shl(16))
	}
}

// store leaves a cell's padding as it was when the page was cleared.
func (r *rotator) store(head, slot, word, key, value ir.Int) {
	r.cache.keys.Set(r.key(r.plane.Add(head), slot, word), key)
	r.cache.values.Set(r.value(r.plane.Add(head), slot, word), value)
}

func rotate() *ir.Kernel {
	k := ir.New("Rotate", "is ref.Rotate. For each row and each of Heads, it takes a work-group\nfor each query head, and one for the key and the value if there are any.")
	scratch := k.Writes("Scratch", "")
	r, records := rotateParams(k, scratch, cacheParams(k, k.Writes), headParams(k)), k.Param("Records", "")

	members := ir.Select(given(r.keys), r.ratio.Plus(1), r.ratio)
	member, rest := k.Group().Rem(members), k.Group().Div(members)
	row, head, isQuery := rest.Div(r.count), rest.Rem(r.count), member.Less(r.ratio)
	queryAt, slot := r.query(row, head, member).Mul(r.dim), record(scratch, records, row, kernel.RowSlot)
	x := ir.Select(isQuery, r.queries.Add(queryAt), r.keys.Add(r.kv(row, head).Mul(r.dim)))
	cell := r.cell(row, head)
	r.turn(row, x, ir.Select(isQuery, r.queryGain, r.keyGain), func(word ir.Int, two [2]ir.Float) {
		k.If(isQuery, func() {
			for j, v := range two {
				scratch.Set(r.out.Add(queryAt).Add(word.Times(2)).Plus(j), r.scaled(row, v))
			}
		})
		k.If(member.Equal(r.ratio), func() {
			key, value := cell(word, two)
			r.store(head, slot, word, key, value)
		})
	})
	return k
}

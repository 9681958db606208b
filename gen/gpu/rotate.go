package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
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
	queryGain, keyGain                ir.Int
	queryScale                        ir.Float
}

func rotateParams(k *ir.Kernel, scratch ir.Buffer, c cache, h heads) *rotator {
	return &rotator{
		Kernel: k, cache: c, heads: h, normer: normParams(k), scratch: scratch, gains: k.Reads("Gains", ""),
		turns: k.Param("Turns", "each row's cosines and sines"), out: k.Param("Rotated", "for the queries"),
		queries: k.Param("RawQuery", ""), keys: k.Param("Key", ""), values: k.Param("Value", ""),
		queryGain: k.Param("QueryGain", "or None"), keyGain: k.Param("KeyGain", "or None"), queryScale: k.Param("QueryScale", "as bits").AsFloat(),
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
		angle := r.turns.Add(row.Mul(r.dim)).Add(pair)
		a, b, cos, sin := normed(pair), normed(half.Add(pair)), r.scratch.Float(angle), r.scratch.Float(angle.Add(half))
		return tame(ir.Select(i.Less(half), a.Mul(cos).Sub(b.Mul(sin)), a.Mul(sin).Add(b.Mul(cos)))).AsFloat()
	}
	r.Share(r.dim.Over(2), func(word ir.Int) { use(word, [2]ir.Float{turned(word.Times(2)), turned(word.Times(2).Plus(1))}) })
}

func (r *rotator) scaled(element ir.Float) ir.Int { return short(tame(element.Mul(r.queryScale))) }

// store leaves a cell's padding as it was when the page was cleared.
func (r *rotator) store(row, head, slot, word ir.Int, key [2]ir.Float) {
	plane, from := r.plane.Add(head), r.values.Add(r.kv(row, head).Mul(r.dim)).Add(word.Times(2))
	r.cache.keys.Set(r.key(plane, slot, word), toHalf(key[0]).Or(toHalf(key[1]).Shl(16)))
	r.cache.values.Set(r.value(plane, slot, word), toHalf(r.scratch.Float(from)).Or(toHalf(r.scratch.Float(from.Plus(1))).Shl(16)))
}

func rotate() *ir.Kernel {
	k := ir.New("Rotate", "is ref.Rotate. For each row and each of Heads, it takes a work-group\nfor each query head, and one for the key and the value.")
	scratch := k.Writes("Scratch", "")
	r, records := rotateParams(k, scratch, cacheParams(k, k.Writes), headParams(k)), k.Param("Records", "")

	member, rest := k.Group().Rem(r.ratio.Plus(1)), k.Group().Div(r.ratio.Plus(1))
	row, head, isQuery := rest.Div(r.count), rest.Rem(r.count), member.Less(r.ratio)
	queryAt, slot := r.query(row, head, member).Mul(r.dim), record(scratch, records, row, kernel.RowSlot)
	x := ir.Select(isQuery, r.queries.Add(queryAt), r.keys.Add(r.kv(row, head).Mul(r.dim)))
	r.turn(row, x, ir.Select(isQuery, r.queryGain, r.keyGain), func(word ir.Int, two [2]ir.Float) {
		k.If(isQuery, func() {
			for j, v := range two {
				scratch.Set(r.out.Add(queryAt).Add(word.Times(2)).Plus(j), r.scaled(v))
			}
		})
		k.If(member.Equal(r.ratio), func() { r.store(row, head, slot, word, two) })
	})
	return k
}

package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

// cache addresses the buffers of keys and values.
type cache struct {
	keys, values     ir.Buffer
	cellWords, slots ir.Int
}

func cacheParams(k *ir.Kernel, declare func(name, doc string) ir.Buffer) cache {
	return cache{declare("Keys", ""), declare("Values", ""), k.Param("CellWords", ""), k.Param("Slots", "in a plane")}
}

func (c cache) value(plane, slot, word ir.Int) ir.Int {
	return plane.Mul(c.slots).Add(slot).Mul(c.cellWords).Add(word)
}

func (c cache) key(plane, slot, word ir.Int) ir.Int {
	cell := slot.Mod(ref.PageSize)
	return c.value(plane, slot.Sub(cell), word.Over(4).Times(ref.PageSize).Add(cell).Times(4).Add(word.Mod(4)))
}

// heads describes the key and value heads of a layer that lie in one pair of buffers.
type heads struct {
	dim, total, ratio   ir.Int
	first, count, plane ir.Int
}

func headParams(k *ir.Kernel) heads {
	return heads{
		dim: k.Param("HeadDim", ""), total: k.Param("KVHeads", "in the layer"), ratio: k.Param("Ratio", "query heads for each of those"),
		first: k.Param("FirstHead", "of those in these buffers"), count: k.Param("Heads", "in these buffers"), plane: k.Param("Plane", "of the first"),
	}
}

// query numbers the i-th query head of one of these heads, over all the rows.
func (h heads) query(row, head, i ir.Int) ir.Int {
	return h.kv(row, head).Mul(h.ratio).Add(i)
}

func (h heads) kv(row, head ir.Int) ir.Int { return row.Mul(h.total).Add(h.first).Add(head) }

// record loads a field of a row's record.
func record(scratch ir.Buffer, records, row ir.Int, field int) ir.Int {
	return scratch.Get(records.Add(row.Times(kernel.RowWords)).Plus(field))
}

func rotate() *ir.Kernel {
	k := newKernel("Rotate", "is ref.Rotate. For each row and each of Heads, it takes a work-group\nfor each query head, and one for the key and the value.")
	scratch, gains := k.Writes("Scratch", ""), k.Reads("Gains", "")
	c, h := cacheParams(k, k.Writes), headParams(k)
	records, turns := k.Param("Records", ""), k.Param("Turns", "each row's cosines and sines")
	out, query, key, value := k.Param("Out", ""), k.Param("Query", ""), k.Param("Key", ""), k.Param("Value", "")
	queryGain, keyGain := k.Param("QueryGain", "or None"), k.Param("KeyGain", "or None")
	queryScale := k.Param("QueryScale", "as bits").AsFloat()

	member, rest := k.Group().Rem(h.ratio.Plus(1)), k.Group().Div(h.ratio.Plus(1))
	row, head, isQuery := rest.Div(h.count), rest.Rem(h.count), member.Less(h.ratio)
	queryAt, kvAt := h.query(row, head, member).Mul(h.dim), h.kv(row, head).Mul(h.dim)
	x, gain := ir.Select(isQuery, query.Add(queryAt), key.Add(kvAt)), ir.Select(isQuery, queryGain, keyGain)
	scale := normParams(k)(scratch, x, h.dim)

	normed := func(i ir.Int) ir.Float {
		v := ir.NewVar(k, "normed", scratch.Float(x.Add(i)))
		k.If(given(gain), func() { v.Set(tame(v.Get().Mul(scale).Mul(gains.Float(gain.Add(i)))).AsFloat()) })
		return v.Get()
	}
	turned := func(i ir.Int) ir.Float {
		half := h.dim.Over(2)
		pair := i.Rem(half)
		angle := turns.Add(row.Mul(h.dim)).Add(pair)
		a, b, cos, sin := normed(pair), normed(half.Add(pair)), scratch.Float(angle), scratch.Float(angle.Add(half))
		return tame(ir.Select(i.Less(half), a.Mul(cos).Sub(b.Mul(sin)), a.Mul(sin).Add(b.Mul(cos)))).AsFloat()
	}
	// A thread takes two neighbours, which share a word of the cache. The padding
	// stays as it was when the page was cleared.
	k.For(k.Thread(), h.dim.Over(2), kernel.GroupSize, func(word ir.Int) {
		i := word.Times(2)
		two := [2]ir.Float{turned(i), turned(i.Plus(1))}
		k.If(isQuery, func() {
			for j, v := range two {
				scratch.Set(out.Add(queryAt).Add(i).Plus(j), short(tame(v.Mul(queryScale))))
			}
		})
		k.If(member.Equal(h.ratio), func() {
			plane, slot, from := h.plane.Add(head), record(scratch, records, row, kernel.RowSlot), value.Add(kvAt).Add(i)
			c.keys.Set(c.key(plane, slot, word), toHalf(two[0]).Or(toHalf(two[1]).Shl(16)))
			c.values.Set(c.value(plane, slot, word), toHalf(scratch.Float(from)).Or(toHalf(scratch.Float(from.Plus(1))).Shl(16)))
		})
	})
	return k
}

func editCache() *ir.Kernel {
	k := newKernel("EditCache", "clears pages and moves cells, in the order listed.\nIt takes a thread for each word of a cell, in every plane.")
	edits := k.Reads("Edits", "")
	c := cacheParams(k, k.Writes)
	planes := k.Param("Planes", "")

	thread := k.Group().Times(kernel.GroupSize).Add(k.Thread())
	plane, word := thread.Div(c.cellWords), thread.Rem(c.cellWords)
	k.For(ir.I(0), ir.Select(plane.Less(planes), edits.Get(ir.I(0)), ir.I(0)), 1, func(i ir.Int) {
		from, to := edits.Get(i.Times(2).Plus(1)), edits.Get(i.Times(2).Plus(2))
		k.If(given(from), func() {
			c.keys.Set(c.key(plane, to, word), c.keys.Get(c.key(plane, from, word)))
			c.values.Set(c.value(plane, to, word), c.values.Get(c.value(plane, from, word)))
		})
		k.For(to, ir.Select(given(from), to, to.Plus(ref.PageSize)), 1, func(slot ir.Int) {
			c.keys.Set(c.key(plane, slot, word), ir.I(0))
			c.values.Set(c.value(plane, slot, word), ir.I(0))
		})
	})
	return k
}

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

func editCache() *ir.Kernel {
	k := ir.New("EditCache", "clears pages and moves cells, in the order listed.\nIt takes a thread for each word of a cell, in every plane.")
	edits := k.Reads("Edits", "")
	c := cacheParams(k, k.Writes)
	planes := k.Param("Planes", "")

	thread := k.Group().Mul(k.Threads).Add(k.Thread())
	plane, word := thread.Div(c.cellWords), thread.Rem(c.cellWords)
	k.For(ir.I(0), ir.Select(plane.Less(planes), edits.Get(ir.I(0)), ir.I(0)), ir.I(1), func(i ir.Int) {
		from, to := edits.Get(i.Times(2).Plus(1)), edits.Get(i.Times(2).Plus(2))
		k.If(given(from), func() {
			c.keys.Set(c.key(plane, to, word), c.keys.Get(c.key(plane, from, word)))
			c.values.Set(c.value(plane, to, word), c.values.Get(c.value(plane, from, word)))
		})
		k.For(to, ir.Select(given(from), to, to.Plus(ref.PageSize)), ir.I(1), func(slot ir.Int) {
			c.keys.Set(c.key(plane, slot, word), ir.I(0))
			c.values.Set(c.value(plane, slot, word), ir.I(0))
		})
	})
	return k
}

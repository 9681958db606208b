package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

// partials describes what Attend hands to Merge: for each row and query head, a
// partial result for each part of the positions. A part is a span when there are
// few rows, to fill the device, and otherwise a group, to bound the memory.
// A row's first part is the one in which its window starts.
type partials struct {
	records, at, parts, window, endField ir.Int
}

func partialParams(k *ir.Kernel) partials {
	return partials{
		k.Param("Records", ""), k.Param("Partials", "which start with FirstRow's"), k.Param("Parts", "for each row and query head"), k.Param("Window", "or None"),
		k.Param("End", "RowStraight if rows see to the end of their block, or else RowCount"),
	}
}

// end is the end of the positions that a row sees.
func (p partials) end(scratch ir.Buffer, row ir.Int) ir.Int {
	return record(scratch, p.records, row, kernel.RowCount).SignedMax(record(scratch, p.records.Add(p.endField), row, 0))
}

// windowStart is the first of so many positions that lies in the window.
func (p partials) windowStart(positions ir.Int) ir.Int { return positions.Sub(positions.Min(p.window)) }

func (p partials) of(query, part, dim ir.Int) ir.Int {
	return p.at.Add(query.Mul(p.parts).Add(part).Mul(dim.Plus(kernel.PartialMixed)))
}

func mergeScale(peak, highest ir.Int) ir.Float {
	below := peak.Sub(highest)
	return ir.Select(below.SignedLess(ir.I(ref.Cutoff)), ir.I(0), pow2(below).Bits()).AsFloat()
}

// merge takes parts that are groups already through the first level too, which
// leaves them as they are.
func merge() *ir.Kernel {
	k := newProducer("Merge", "is the second half of ref.Attend.")
	batch := k.Special("Batch", "at least the parts in a group")
	sinks := k.Reads("Sinks", "for each query head, its sink's peak and total, both as floats")
	hasSinks := k.Special("HasSinks", "1 if there are Sinks").Equal(ir.I(1))
	p, partSpans, dim := partialParams(k.Kernel), k.Param("PartSpans", "1 or GroupSpans"), k.Param("HeadDim", "")
	partSize, groupParts := partSpans.Times(span), ir.I(kernel.GroupSpans).Div(partSpans)
	positions := record(k.scratch, p.records, k.row, kernel.RowCount)
	first := p.windowStart(positions).Div(partSize)
	parts, missing := p.end(k.scratch, k.row).Add(partSize).Plus(-1).Div(partSize).Sub(first), first.Rem(groupParts) // from the first group

	return k.produce(func(col ir.Int) ir.Int {
		query := k.row.Sub(k.firstRow).Mul(k.width).Add(col).Div(dim)
		// fields loads one field of a batch of parts, repeating the last. A single row has
		// few work-groups, so it is only as fast as its loads are in flight together.
		fields := func(from, to, field ir.Int) ir.Array[ir.Int] {
			words := ir.Private[ir.Int](k.Kernel, "fields", batch)
			k.Unrolled(batch, func(i ir.Int) { words.Set(i, k.scratch.Get(p.of(query, from.Add(i).Min(to.Plus(-1)), dim).Add(field))) })
			return words
		}
		raise := func(peak ir.Var[ir.Int], peaks ir.Array[ir.Int]) {
			k.Unrolled(batch, func(i ir.Int) { peak.Set(peak.Get().SignedMax(peaks.Get(i))) })
		}
		all, sink := newMerger(k.Kernel), newMerger(k.Kernel)
		k.If(hasSinks, func() {
			at := col.Div(dim).Times(2)
			sink.peak.Set(nearest(sinks.Float(at)))
			sink.total.Set(sinks.Float(at.Plus(1)))
			all.peak.Set(sink.peak.Get())
		})
		k.If(groupParts.Less(missing.Add(parts)), func() {
			k.For(ir.I(0), parts, batch, func(from ir.Int) { raise(all.peak, fields(from, parts, ir.I(kernel.PartialPeak))) })
		})
		k.For(ir.I(0), missing.Add(parts), groupParts, func(start ir.Int) {
			from, to := start.Sub(start.Min(missing)), start.Add(groupParts).Sub(missing).Min(parts)
			peaks, totals := fields(from, to, ir.I(kernel.PartialPeak)), fields(from, to, ir.I(kernel.PartialTotal))
			mixed, group := fields(from, to, col.Rem(dim).Plus(kernel.PartialMixed)), newMerger(k.Kernel)
			raise(group.peak, peaks)
			k.Unrolled(batch, func(i ir.Int) {
				unlessRepeated := func(word ir.Int) ir.Float { return ir.Select(from.Add(i).Less(to), word, ir.I(0)).AsFloat() }
				group.add(peaks.Get(i), unlessRepeated(totals.Get(i)), unlessRepeated(mixed.Get(i)))
			})
			all.peak.Set(all.peak.Get().SignedMax(group.peak.Get())) // for a lone group
			all.add(group.peak.Get(), group.total.Get(), tame(group.mixed.Get()).AsFloat())
		})
		k.If(hasSinks, func() { all.add(sink.peak.Get(), sink.total.Get(), ir.F(0)) })
		return tame(tame(all.mixed.Get()).AsFloat().Mul(reciprocal(all.total.Get())))
	})
}

// merger adds up one dimension of partial results, once their highest peak is known.
type merger struct {
	peak         ir.Var[ir.Int]
	total, mixed ir.Var[ir.Float]
}

func newMerger(k *ir.Kernel) merger {
	return merger{ir.NewVar(k, "peak", ir.I(lowestPeak)), ir.NewVar(k, "total", ir.F(0)), ir.NewVar(k, "mixed", ir.F(0))}
}

func (m merger) add(peak ir.Int, total, mixed ir.Float) {
	scale := mergeScale(peak, m.peak.Get())
	m.total.Set(m.total.Get().AddExact(scale, total))
	m.mixed.Set(m.mixed.Get().AddExact(scale, mixed))
}

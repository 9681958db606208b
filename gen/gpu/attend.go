package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

const (
	span       = ref.AttentionSpan
	lowestPeak = -int(ref.ScoreLimit)
)

// partials describes what Attend hands to Merge: for each row and query head, a
// partial result for each part of the positions. A part is a span when there are
// few rows, to fill the device, and otherwise a group, to bound the memory.
type partials struct {
	records, at, parts, partSpans ir.Int
}

func partialParams(k *ir.Kernel) partials {
	return partials{
		k.Param("Records", ""), k.Param("Partials", ""),
		k.Param("Parts", "for each row and query head"), k.Param("PartSpans", "1 or GroupSpans"),
	}
}

func (p partials) of(query, part, dim ir.Int) ir.Int {
	return p.at.Add(query.Mul(p.parts).Add(part).Mul(dim.Plus(kernel.PartialMixed)))
}

func mergeScale(peak, highest ir.Int) ir.Float {
	below := peak.Sub(highest)
	return ir.Select(below.SignedLess(ir.I(ref.Cutoff)), ir.I(0), pow2(below).Bits()).AsFloat()
}

// attender is a work-group of Attend, which takes one part for one query head.
type attender struct {
	*ir.Kernel
	cache
	scratch    ir.Buffer
	dim, plane ir.Int

	first, count, spans ir.Int             // the part's positions
	weights             ir.Array[ir.Float] // by position; the scores, at first
	cells               ir.Array[ir.Int]   // by position, its slot
	eighths             ir.Array[ir.Float] // eight for each span, half folded
	peaks               ir.Array[ir.Int]   // by span
}

func attend() *ir.Kernel {
	k := newKernel("Attend", "is the first half of ref.Attend. It takes a work-group for each row,\neach of Heads, each part, and each query head.")
	a := attender{Kernel: k, scratch: k.Writes("Scratch", ""), cache: cacheParams(k, k.Reads)}
	h, p, queries := headParams(k), partialParams(k), k.Param("Query", "")

	// Query heads that read the same keys are neighbours, to meet in the cache.
	member, rest := k.Group().Rem(h.ratio), k.Group().Div(h.ratio)
	part, head, row := rest.Rem(p.parts), rest.Div(p.parts).Rem(h.count), rest.Div(p.parts).Div(h.count)
	field := func(field int) ir.Int { return record(a.scratch, p.records, row, field) }
	query, positions := h.query(row, head, member), field(kernel.RowCount)
	a.dim, a.plane, a.first = h.dim, h.plane.Add(head), part.Mul(p.partSpans).Times(span)
	a.count = positions.Sub(a.first.Min(positions)).Min(p.partSpans.Times(span))
	a.spans = a.count.OverUp(span)
	a.weights, a.cells = ir.Local[ir.Float](k, "weights", ref.AttentionGroup), ir.Local[ir.Int](k, "cells", ref.AttentionGroup)
	a.eighths, a.peaks = ir.Local[ir.Float](k, "eighths", kernel.GroupSpans*eight), ir.Local[ir.Int](k, "peaks", kernel.GroupSpans)

	a.score(queries.Add(query.Mul(h.dim)), field)
	a.weigh()
	a.mix(p.of(query, part, h.dim), p.partSpans.Unequal(ir.I(1)))
	return k
}

// eachPosition gives a thread one position of every span. Those past the end are included.
func (a *attender) eachPosition(body func(j ir.Int)) {
	a.For(a.Thread(), a.spans.Times(span), kernel.GroupSize, body)
}

// score finds each position's slot and score. Past the end, the last is repeated.
func (a *attender) score(queryAt ir.Int, field func(int) ir.Int) {
	query := ir.Local[ir.Float](a.Kernel, "query", kernel.MaxHeadDim)
	a.For(a.Thread(), a.cellWords.Times(2), kernel.GroupSize, func(i ir.Int) {
		query.Set(i, ir.Select(i.Less(a.dim), a.scratch.Float(queryAt.Add(i.Min(a.dim.Plus(-1)))), ir.F(0)))
	})
	a.Barrier()
	straight, pages, path := field(kernel.RowStraight), field(kernel.RowPages), field(kernel.RowPath)
	a.eachPosition(func(j ir.Int) {
		position := a.first.Add(j.Min(a.count.Plus(-1)))
		found := ir.NewVar(a.Kernel, "cell", position)
		a.If(straight.Less(position.Plus(1)), func() { found.Set(a.scratch.Get(path.Add(position).Sub(straight))) })
		cell := found.Get()
		slot := a.scratch.Get(pages.Add(cell.Over(ref.PageSize))).Times(ref.PageSize).Add(cell.Mod(ref.PageSize))
		score := ir.NewVar(a.Kernel, "score", ir.F(0))
		a.For(ir.I(0), a.cellWords, 4, func(word ir.Int) {
			sum := score.Get()
			for i, two := range a.keys.Words(a.key(a.plane, slot, word), 4) {
				at := word.Plus(i).Times(2)
				sum = sum.AddExact(query.Get(at), fromHalf(two)).AddExact(query.Get(at.Plus(1)), fromHalf(two.Shr(16)))
			}
			score.Set(sum)
		})
		a.cells.Set(j, slot)
		a.weights.Set(j, clamp(score.Get(), ref.ScoreLimit))
	})
	a.Barrier()
}

// foldSpans takes the first step of folding each span's weights.
func (a *attender) foldSpans(combine func(a, b ir.Float) ir.Float) {
	a.For(a.Thread(), a.spans.Times(eight), kernel.GroupSize, func(i ir.Int) {
		a.eighths.Set(i, foldEight(a.weights, i.Over(eight).Times(span).Add(i.Mod(eight)), eight, combine))
	})
	a.Barrier()
}

// weigh turns the scores into weights.
func (a *attender) weigh() {
	a.foldSpans(ir.Float.Max)
	a.eachPosition(func(j ir.Int) {
		peak := nearest(foldEight(a.eighths, j.Over(span).Times(eight), 1, ir.Float.Max))
		below := a.weights.Get(j).Sub(peak.Exactly())
		weight := ir.Select(below.Less(ir.F(ref.Cutoff)), ir.I(0), short(exp2(below.Max(ir.F(ref.Cutoff))).Bits()))
		a.weights.Set(j, ir.Select(j.Less(a.count), weight, ir.I(0)).AsFloat())
		a.If(a.Thread().Equal(ir.I(0)), func() { a.peaks.Set(j.Over(span), peak) })
	})
	a.Barrier()
	a.foldSpans(ir.Float.Add)
}

// mix sums each span's values and merges the spans, two dimensions to a thread.
// A weight of zero adds nothing, since the cache holds only finite numbers.
func (a *attender) mix(out ir.Int, isGroup ir.Bool) {
	peak := ir.NewVar(a.Kernel, "peak", ir.I(lowestPeak))
	a.For(ir.I(0), a.spans, 1, func(s ir.Int) { peak.Set(peak.Get().SignedMax(a.peaks.Get(s))) })
	highest := peak.Get()
	a.For(a.Thread(), a.dim.Over(2), kernel.GroupSize, func(word ir.Int) {
		pair := func(name string) [2]ir.Var[ir.Float] {
			return [2]ir.Var[ir.Float]{ir.NewVar(a.Kernel, name, ir.F(0)), ir.NewVar(a.Kernel, name, ir.F(0))}
		}
		total, merged := ir.NewVar(a.Kernel, "total", ir.F(0)), pair("merged")
		a.For(ir.I(0), a.spans, 1, func(s ir.Int) {
			mixed := pair("mixed")
			a.For(s.Times(span), s.Plus(1).Times(span).Min(a.count), eight, func(first ir.Int) {
				a.Unrolled(ir.I(eight), func(i ir.Int) { // so that eight loads are in flight
					weight, two := a.weights.Get(first.Add(i)), a.values.Get(a.value(a.plane, a.cells.Get(first.Add(i)), word))
					for half, sum := range mixed {
						sum.Set(sum.Get().AddExact(weight, fromHalf(two.Shr(16*half))))
					}
				})
			})
			scale := mergeScale(a.peaks.Get(s), highest)
			total.Set(total.Get().AddExact(scale, foldEight(a.eighths, s.Times(eight), 1, ir.Float.Add)))
			for half, sum := range merged {
				sum.Set(sum.Get().AddExact(scale, mixed[half].Get()))
			}
		})
		for half, sum := range merged {
			v := sum.Get()
			a.scratch.Set(out.Add(word.Times(2)).Plus(kernel.PartialMixed+half), ir.Select(isGroup, tame(v), v.Bits()))
		}
		a.If(word.Equal(ir.I(0)), func() {
			a.scratch.Set(out.Plus(kernel.PartialPeak), highest)
			a.scratch.SetFloat(out.Plus(kernel.PartialTotal), total.Get())
		})
	})
}

// merge takes parts that are groups already through the first level too, which
// leaves them as they are.
func merge() *ir.Kernel {
	k := newProducer("Merge", "is the second half of ref.Attend.")
	p, dim := partialParams(k.Kernel), k.Param("HeadDim", "")
	partSize, groupParts := p.partSpans.Times(span), ir.I(kernel.GroupSpans).Div(p.partSpans)
	positions := record(k.scratch, p.records, k.row, kernel.RowCount)
	parts := positions.Add(partSize).Plus(-1).Div(partSize)

	return k.produce(func(col ir.Int) ir.Int {
		query := k.row.Mul(k.width).Add(col).Div(dim)
		// fields loads one field of a group's worth of parts, repeating the last. A single
		// row has few work-groups, so it is only as fast as its loads are in flight together.
		fields := func(from, to, field ir.Int) (words [kernel.GroupSpans]ir.Int) {
			for i := range words {
				words[i] = k.scratch.Get(p.of(query, from.Plus(i).Min(to.Plus(-1)), dim).Add(field))
			}
			return words
		}
		peak := ir.NewVar(k.Kernel, "peak", ir.I(lowestPeak))
		k.For(ir.I(0), parts, kernel.GroupSpans, func(from ir.Int) {
			peak.Set(peak.Get().SignedMax(highestOf(fields(from, parts, ir.I(kernel.PartialPeak)))))
		})
		all := newMerger(k.Kernel, peak.Get())
		k.For(ir.I(0), positions.OverUp(ref.AttentionGroup), 1, func(g ir.Int) {
			from := g.Mul(groupParts)
			to := from.Add(groupParts).Min(parts)
			peaks, totals := fields(from, to, ir.I(kernel.PartialPeak)), fields(from, to, ir.I(kernel.PartialTotal))
			mixed := fields(from, to, col.Rem(dim).Plus(kernel.PartialMixed))
			group := newMerger(k.Kernel, highestOf(peaks))
			for i := range peaks {
				unlessRepeated := func(word ir.Int) ir.Float { return ir.Select(from.Plus(i).Less(to), word, ir.I(0)).AsFloat() }
				group.add(peaks[i], unlessRepeated(totals[i]), unlessRepeated(mixed[i]))
			}
			all.add(group.peak, group.total.Get(), tame(group.mixed.Get()).AsFloat())
		})
		return tame(tame(all.mixed.Get()).AsFloat().Mul(reciprocal(all.total.Get())))
	})
}

func highestOf(peaks [kernel.GroupSpans]ir.Int) ir.Int {
	highest := peaks[0]
	for _, peak := range peaks[1:] {
		highest = highest.SignedMax(peak)
	}
	return highest
}

// merger adds up one dimension of partial results, whose highest peak is known.
type merger struct {
	peak         ir.Int
	total, mixed ir.Var[ir.Float]
}

func newMerger(k *ir.Kernel, peak ir.Int) merger {
	return merger{peak, ir.NewVar(k, "total", ir.F(0)), ir.NewVar(k, "mixed", ir.F(0))}
}

func (m merger) add(peak ir.Int, total, mixed ir.Float) {
	scale := mergeScale(peak, m.peak)
	m.total.Set(m.total.Get().AddExact(scale, total))
	m.mixed.Set(m.mixed.Get().AddExact(scale, mixed))
}

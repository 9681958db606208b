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

// attender is a work-group of Attend, which takes one part of the positions for
// some queries that share their keys and values.
type attender struct {
	*ir.Kernel
	cache
	halves
	scratch                 ir.Buffer
	dim, dims, plane, ahead ir.Int

	queries, partSpans ir.Int
	first, size        ir.Int // the part's positions, less any whole spans before the window
	spans              ir.Int // of those, the ones that some query reaches

	capped            ir.Bool
	scoreCap, capRate ir.Float

	fresh *freshCell // nil unless the kernel rotates too

	// By query, and then as their names say.
	query   ir.Array[ir.Float] // by dimension, padded with zeros
	weights ir.Array[ir.Float] // by position; the scores, at first
	eighths ir.Array[ir.Float] // eight for each span, half folded
	peaks   ir.Array[ir.Int]   // by span

	skips, counts ir.Array[ir.Int] // by query, where the positions that it sees start and end
	cells         ir.Array[ir.Int] // by position, its slot
}

func attend() *ir.Kernel {
	k := ir.New("Attend", "is the first half of ref.Attend. It takes a work-group for each TileRows rows,\neach of Heads, each part, and each Members query heads.")
	return newAttend(k, k.Reads, func(a *attender, w share) {
		queries := k.Param("Query", "")
		k.Share(a.dim, func(i ir.Int) {
			a.eachQuery(func(q ir.Int) { a.setQuery(q, i, a.scratch.Float(queries.Add(w.number(q).Mul(a.dim)).Add(i))) })
		})
	})
}

// share is what falls to a work-group.
type share struct {
	heads            heads
	head, part, team ir.Int
	number           func(q ir.Int) ir.Int            // of a query, over all the rows
	field            func(q ir.Int, field int) ir.Int // of its row's record
}

func newAttend(k *ir.Kernel, declareCache func(name, doc string) ir.Buffer, loadQueries func(*attender, share)) *ir.Kernel {
	a := &attender{Kernel: k, scratch: k.Writes("Scratch", ""), cache: cacheParams(k, declareCache), halves: halvesParams(k)}
	members := k.Special("Members", "query heads that share a read of the cache; it divides Ratio")
	tileRows := k.Special("TileRows", "rows that do; each must find its positions where the next does")
	a.dims = k.Special("Dims", "room for a query: a multiple of 8·Ahead")
	a.partSpans, a.ahead = k.Special("PartSpans", "1 or GroupSpans"), k.Special("Ahead", "wide loads that a thread keeps in flight; at most 16, and a power of two")
	h, p := headParams(k), partialParams(k)
	windowed := k.Special("Windowed", "0 if Window is None").Equal(ir.I(1))
	a.capped = k.Special("Capped", "1 if scores go through a soft cap").Equal(ir.I(1))
	a.scoreCap, a.capRate = k.Param("Cap", "as bits").AsFloat(), k.Param("CapRate", "as bits").AsFloat()
	firstRow, rows := k.Param("FirstRow", ""), k.Param("Rows", "")

	// Query heads that read the same keys are neighbours, to meet in the cache.
	teams := h.ratio.Div(members)
	team, rest := k.Group().Rem(teams), k.Group().Div(teams)
	part, head, tile := rest.Rem(p.parts), rest.Div(p.parts).Rem(h.count), rest.Div(p.parts).Div(h.count)
	rowOf := func(q ir.Int) ir.Int { return tile.Mul(tileRows).Add(q.Div(members)) }
	present := func(q ir.Int) ir.Int { return rowOf(q).Min(rows.Plus(-1)) }
	numberOf := func(row, q ir.Int) ir.Int { return h.query(row, head, team.Mul(members).Add(q.Rem(members))) }
	field := func(q ir.Int, field int) ir.Int { return record(a.scratch, p.records, firstRow.Add(present(q)), field) }

	windowStart := func(q ir.Int) ir.Int { return ir.Select(windowed, p.windowStart(field(q, kernel.RowCount)), ir.I(0)) }

	// Parts count from the one in which the first row's window starts.
	partSize, start := a.partSpans.Times(span), windowStart(ir.I(0))
	absolute := start.Div(partSize).Add(part)
	a.first = ir.Select(windowed.And(part.Equal(ir.I(0))), start.Sub(start.Mod(span)), absolute.Mul(partSize))
	a.size = ir.Select(windowed, absolute.Plus(1).Mul(partSize).Sub(a.first), partSize)
	within := func(position ir.Int) ir.Int { return position.Sub(a.first.Min(position)).Min(a.size) }

	a.queries, a.dim, a.plane = members.Mul(tileRows), h.dim, h.plane.Add(head)
	allSpans, last := a.queries.Mul(a.partSpans), a.queries.Plus(-1)
	a.weights, a.eighths = ir.Local[ir.Float](k, "weights", allSpans.Times(span)), ir.Local[ir.Float](k, "eighths", allSpans.Times(eight))
	a.peaks, a.cells = ir.Local[ir.Int](k, "peaks", allSpans), ir.Local[ir.Int](k, "cells", a.partSpans.Times(span))
	a.skips, a.counts = ir.Private[ir.Int](k, "skips", a.queries), ir.Private[ir.Int](k, "counts", a.queries)
	a.eachQuery(func(q ir.Int) {
		a.skips.Set(q, ir.Select(windowed, within(windowStart(q)), ir.I(0)))
		a.counts.Set(q, within(p.end(a.scratch, firstRow.Add(present(q)))))
	})
	a.spans = a.counts.Get(last).OverUp(span)
	straight, pages, path := field(last, kernel.RowStraight), field(last, kernel.RowPages), field(last, kernel.RowPath)

	a.query = ir.Local[ir.Float](k, "query", a.queries.Mul(a.dims))
	k.For(a.dim.Add(k.Thread()), a.dims, k.Threads, func(i ir.Int) { a.eachQuery(func(q ir.Int) { a.setQuery(q, i, ir.F(0)) }) })
	a.eachPosition(func(j ir.Int) { // past the end, the last is repeated
		position := a.first.Add(j.Min(a.counts.Get(last).Plus(-1)))
		found := ir.NewVar(k, "cell", position)
		k.If(straight.Less(position.Plus(1)), func() { found.Set(a.scratch.Get(path.Add(position).Sub(straight))) })
		cell := found.Get()
		a.cells.Set(j, a.scratch.Get(pages.Add(cell.Over(ref.PageSize))).Times(ref.PageSize).Add(cell.Mod(ref.PageSize)))
	})
	loadQueries(a, share{h, head, part, team, func(q ir.Int) ir.Int { return numberOf(firstRow.Add(present(q)), q) }, field})
	k.Barrier()

	a.score()
	a.weigh()
	a.mix(func(q ir.Int, write func(out ir.Int)) {
		own := absolute.Sub(windowStart(q).Div(partSize)) // wraps round, for a part before the row's window
		k.If(rowOf(q).Less(rows).And(own.Less(p.parts)), func() { write(p.of(numberOf(rowOf(q), q), own, a.dim)) })
	})
	return k
}

func (a *attender) eachQuery(body func(q ir.Int)) { a.Unrolled(a.queries, body) }

func (a *attender) setQuery(q, i ir.Int, element ir.Float) {
	a.query.Set(q.Mul(a.dims).Add(i), element)
}

// eachPosition gives a thread one position of every span. Those past the end are included.
func (a *attender) eachPosition(body func(j ir.Int)) { a.Share(a.spans.Times(span), body) }

func (a *attender) sees(q, j ir.Int) ir.Bool {
	return j.Sub(a.skips.Get(q)).Less(a.counts.Get(q).Sub(a.skips.Get(q)))
}

// spanOf numbers a query's span among those of all the queries.
func (a *attender) spanOf(q, s ir.Int) ir.Int { return q.Mul(a.partSpans).Add(s) }

func (a *attender) weightAt(q, j ir.Int) ir.Int { return q.Mul(a.partSpans).Times(span).Add(j) }

// score repeats the end of a key where the query is padded with zeros.
func (a *attender) score() {
	scores, loaded := ir.Private[ir.Float](a.Kernel, "scores", a.queries), newGrid[ir.Int](a.Kernel, "keys", a.ahead, ir.I(4))
	a.eachPosition(func(j ir.Int) {
		key := a.key(a.plane, a.cells.Get(j), ir.I(0))
		a.eachQuery(func(q ir.Int) { scores.Set(q, ir.F(0)) })
		a.For(ir.I(0), a.cellWords.Over(4).Add(a.ahead).Plus(-1).Div(a.ahead), ir.I(1), func(step ir.Int) {
			quad := func(n ir.Int) ir.Int { return step.Mul(a.ahead).Add(n) }
			present := func(n ir.Int) ir.Int { return quad(n).Min(a.cellWords.Over(4).Plus(-1)).Times(4) }
			a.Unrolled(a.ahead, func(n ir.Int) { loaded.setRow(n, a.keys.Words(key, present(n).Times(ref.PageSize), 4)) })
			if a.fresh != nil {
				a.If(j.Equal(a.fresh.at), func() {
					a.Unrolled(a.ahead.Times(4), func(i ir.Int) { loaded.array.Set(i, a.fresh.key.Get(present(i.Over(4)).Add(i.Mod(4)))) })
				})
			}
			a.Unrolled(a.ahead, func(n ir.Int) {
				elements := ir.Private[ir.Float](a.Kernel, "elements", ir.I(eight))
				for i := range eight {
					elements.Set(ir.I(i), a.fromHalf(loaded.get(n, ir.I(i/2)), i%2))
				}
				a.eachQuery(func(q ir.Int) {
					sum := scores.Get(q)
					for i := range eight {
						sum = sum.AddExact(a.query.Get(q.Mul(a.dims).Add(quad(n).Times(eight)).Plus(i)), elements.Get(ir.I(i)))
					}
					scores.Set(q, sum)
				})
			})
		})
		a.eachQuery(func(q ir.Int) {
			a.If(a.capped, func() { scores.Set(q, softCap(scores.Get(q), a.scoreCap, a.capRate)) })
			a.weights.Set(a.weightAt(q, j), ir.Select(a.sees(q, j), clamp(scores.Get(q), ref.ScoreLimit), ir.F(-ref.ScoreLimit)))
		})
	})
	a.Barrier()
}

// foldSpans takes the first step of folding each span's weights.
func (a *attender) foldSpans(combine func(a, b ir.Float) ir.Float) {
	a.Share(a.spans.Mul(a.queries).Times(eight), func(i ir.Int) {
		s, within := a.spanOf(i.Over(eight).Rem(a.queries), i.Over(eight).Div(a.queries)), i.Mod(eight)
		a.eighths.Set(s.Times(eight).Add(within), foldEight(a.weights, s.Times(span).Add(within), eight, combine))
	})
	a.Barrier()
}

// weigh turns the scores into weights.
func (a *attender) weigh() {
	a.foldSpans(ir.Float.Max)
	a.eachPosition(func(j ir.Int) {
		a.eachQuery(func(q ir.Int) {
			s := a.spanOf(q, j.Over(span))
			peak := nearest(foldEight(a.eighths, s.Times(eight), 1, ir.Float.Max))
			below := a.weights.Get(a.weightAt(q, j)).Sub(peak.Exactly())
			weight := ir.Select(below.Less(ir.F(ref.Cutoff)), ir.I(0), short(exp2(below.Max(ir.F(ref.Cutoff))).Bits()))
			a.weights.Set(a.weightAt(q, j), ir.Select(a.sees(q, j), weight, ir.I(0)).AsFloat())
			a.If(j.Mod(span).Equal(ir.I(0)), func() { a.peaks.Set(s, peak) })
		})
	})
	a.Barrier()
	a.foldSpans(ir.Float.Add)
}

// mix sums each span's values and merges the spans, two dimensions to a thread.
// A weight of zero adds nothing, since the cache holds only finite numbers.
func (a *attender) mix(where func(q ir.Int, write func(out ir.Int))) {
	highest := ir.Private[ir.Int](a.Kernel, "highest", a.queries)
	a.eachQuery(func(q ir.Int) { highest.Set(q, ir.I(lowestPeak)) })
	a.For(ir.I(0), a.spans, ir.I(1), func(s ir.Int) {
		a.eachQuery(func(q ir.Int) { highest.Set(q, highest.Get(q).SignedMax(a.peaks.Get(a.spanOf(q, s)))) })
	})
	const total = 2 // follows a thread's two dimensions
	merged, mixed := newGrid[ir.Float](a.Kernel, "merged", a.queries, ir.I(total+1)), newGrid[ir.Float](a.Kernel, "mixed", a.queries, ir.I(total))
	batch, zero := a.ahead.Times(4), ir.F(0)
	loaded := ir.Private[ir.Int](a.Kernel, "values", batch)
	a.Share(a.dim.Over(2), func(word ir.Int) {
		a.eachQuery(func(q ir.Int) { merged.setRow(q, []ir.Float{zero, zero, zero}) })
		a.For(ir.I(0), a.spans, ir.I(1), func(s ir.Int) {
			a.eachQuery(func(q ir.Int) { mixed.setRow(q, []ir.Float{zero, zero}) })
			seen := a.counts.Get(a.queries.Plus(-1)).Sub(s.Times(span)).Min(ir.I(span))
			a.For(ir.I(0), seen.Add(batch).Plus(-1).Div(batch), ir.I(1), func(step ir.Int) {
				position := func(n ir.Int) ir.Int { return s.Times(span).Add(step.Mul(batch)).Add(n) }
				a.Unrolled(batch, func(n ir.Int) { loaded.Set(n, a.values.Get(a.value(a.plane, a.cells.Get(position(n)), word))) })
				a.Unrolled(batch, func(n ir.Int) {
					two := loaded.Get(n)
					if a.fresh != nil {
						two = ir.Select(position(n).Equal(a.fresh.at), a.fresh.value.Get(word), two)
					}
					a.eachQuery(func(q ir.Int) {
						weight, sums := a.weights.Get(a.weightAt(q, position(n))), mixed.row(q, 2)
						mixed.setRow(q, []ir.Float{sums[0].AddExact(weight, a.fromHalf(two, 0)), sums[1].AddExact(weight, a.fromHalf(two, 1))})
					})
				})
			})
			a.eachQuery(func(q ir.Int) {
				scale := mergeScale(a.peaks.Get(a.spanOf(q, s)), highest.Get(q))
				for i, term := range append(mixed.row(q, 2), foldEight(a.eighths, a.spanOf(q, s).Times(eight), 1, ir.Float.Add)) {
					merged.set(q, ir.I(i), merged.get(q, ir.I(i)).AddExact(scale, term))
				}
			})
		})
		a.eachQuery(func(q ir.Int) {
			where(q, func(out ir.Int) {
				for half, v := range merged.row(q, 2) {
					a.scratch.Set(out.Add(word.Times(2)).Plus(kernel.PartialMixed+half), ir.Select(a.partSpans.Equal(ir.I(1)), v.Bits(), tame(v)))
				}
				a.If(word.Equal(ir.I(0)), func() {
					a.scratch.Set(out.Plus(kernel.PartialPeak), highest.Get(q))
					a.scratch.SetFloat(out.Plus(kernel.PartialTotal), merged.get(q, ir.I(total)))
				})
			})
		})
	})
}

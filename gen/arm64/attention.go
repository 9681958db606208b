package main

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

const (
	mostQueries = 6  // that share one reading of the cache
	mostSums    = 24 // registers, which leaves one for each factor and two for halves
	mixBytes    = 4 * tile.MixWidth
)

func (a *assembler) mix(queries int) string {
	return a.function(fmt.Sprint("mixX", queries), "(p *tile.Mix)", func() {
		// Take as many columns at a time as there are registers for.
		width := mixBytes / vectorBytes
		for queries*width > mostSums {
			width /= 2
		}
		a.sweep("columns", mixBytes, width*vectorBytes, func(first register) { a.mixColumns(a.zeros(queries, width), first) })
	})
}

// mixColumns does as much of each query's Out as its sums hold, from byte first.
func (a *assembler) mixColumns(sums []vectors, first register) {
	var p tile.Mix
	eachSum := func(move func(vectors, address)) {
		out, stride := a.sum(a.field(unsafe.Offsetof(p.Out)), first), a.field(unsafe.Offsetof(p.OutStride))
		for _, sum := range sums {
			move(sum, at(out, 0))
			a.advanceBy(stride, out)
		}
	}
	a.unlessZero(a.field(unsafe.Offsetof(p.Resume)), func() { eachSum(a.load) })

	factors, stride := []register{a.field(unsafe.Offsetof(p.Factors))}, a.field(unsafe.Offsetof(p.FactorStride))
	for q := 1; q < len(sums); q++ {
		factors = append(factors, a.sum(factors[q-1], stride))
	}
	halves, ahead := a.field(unsafe.Offsetof(p.Halves)), a.field(unsafe.Offsetof(p.Ahead))
	a.advanceBy(a.computed("LSR $1, %s", first), halves, ahead)
	width := len(sums[0])
	a.repeat("row", a.field(unsafe.Offsetof(p.Depth)), 1, func() {
		a.prefetch(at(ahead, 0), width*vectorBytes/2)
		x := a.vectors(len(sums))
		for q, factor := range factors {
			a.emit("FMOVS.P 4(%s), F%d", factor, x[q])
		}
		for i := 0; i < width; i += 2 {
			a.scope(func() {
				row := a.widened(fcvtl, fcvtl2, 2, at(halves, i*vectorBytes/2))
				for q, sum := range sums {
					a.do(fmlaLane.with(0), sum[i:i+2], row, x.at(q))
				}
			})
		}
		a.advance(mixBytes/2, halves, ahead)
	})
	eachSum(a.store)
}

func (a *assembler) softmax() string {
	return a.kernel("softmax", "(scores []float32, peaks []int32, totals []float32)", func() {
		const spanBytes = 4 * ref.AttentionSpan
		scores, peaks, totals := a.base("scores"), a.base("peaks"), a.base("totals")
		folded := func(combine instruction) vectors {
			return a.fold(combine, a.loaded(spanBytes/vectorBytes, at(scores, 0)))
		}
		a.repeat("span", a.length("scores"), ref.AttentionSpan, func() {
			peak := a.vectors(1)
			a.scope(func() {
				largest := folded(fmaxnm)
				a.clamp(largest, ref.ScoreLimit)
				a.do(fcvtns, peak, largest)
			})
			a.scatter(peak, 4, at(peaks, 0), 0)
			a.do(scvtf, peak, peak)
			a.sweep("weights", spanBytes, together*vectorBytes, func(offset register) { a.weigh(at(a.sum(scores, offset), 0), peak) })
			a.scatter(folded(fadd), 4, at(totals, 0), 0)
			a.advance(spanBytes, scores)
			a.advance(4, peaks, totals)
		})
	})
}

// weigh turns some scores into their weights.
func (a *assembler) weigh(scores address, peak vectors) {
	v := a.loaded(together, scores)
	keep := a.result(fcmgt, together, v, a.float(float32(math.Inf(-1))))
	a.clamp(v, ref.ScoreLimit)
	a.do(fsub, v, v, peak)
	a.scope(func() { a.do(and, keep, keep, a.result(fcmge, together, v, a.float(ref.Cutoff))) })
	a.do(fmaxnm, v, v, a.float(ref.Cutoff))
	a.exp2(v)
	a.short(v)
	a.do(and, v, v, keep)
	a.store(v, scores)
}

func (a *assembler) merge() string {
	return a.kernel("merge", "(out, parts []float32, stride int, scales []float32)", func() {
		const width = 8
		out, parts, stride := a.base("out"), a.base("parts"), a.argument("stride")
		a.emit("LSL $2, %s", stride)
		a.repeat("columns", a.length("out"), width*vectorBytes/4, func() {
			sums, part, scales := a.result(zero, width), a.copyOf(parts), a.base("scales")
			a.repeat("part", a.length("scales"), 1, func() {
				a.do(fmlaLane.with(0), sums, a.loaded(width, at(part, 0)), a.gather(1, 4, at(scales, 0), 0))
				a.advanceBy(stride, part)
				a.advance(4, scales)
			})
			a.tame(sums)
			a.store(sums, at(out, 0))
			a.advance(width*vectorBytes, out, parts)
		})
	})
}

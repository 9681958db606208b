package main

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// mostQueries is how many queries share one reading of the cache.
const mostQueries = 6

func (a *assembler) mix(queries int) string {
	return a.function(fmt.Sprint("mixX", queries), "(p *tile.Mix)", func() {
		// Take as many columns at a time as there are registers for.
		width := 4 * tile.MixWidth / a.bytes
		for queries*width+queries+1 > a.registers && (queries+1)*width+1 > a.registers {
			width /= 2
		}
		for first := 0; first < 4*tile.MixWidth; first += width * a.bytes {
			a.scope(func() { a.mixColumns(queries, first, width) })
		}
	})
}

// mixColumns does width vectors of each query's Out, from byte first.
func (a *assembler) mixColumns(queries, first, width int) {
	var fields tile.Mix
	p := a.argument("p")
	field := func(offset uintptr) mem { return at(p, int(offset)) }

	sums := make([][]vector, queries)
	for q := range sums {
		sums[q] = a.vectors(width)
		a.zero(sums[q]...)
	}
	eachSum := func(move func(v vector, place mem)) {
		out := a.copyOf(field(unsafe.Offsetof(fields.Out)))
		for q := range sums {
			for i, v := range sums[q] {
				move(v, at(out, first+i*a.bytes))
			}
			a.ADDQ(field(unsafe.Offsetof(fields.OutStride)), out)
		}
	}
	a.unlessZero(a.copyOf(field(unsafe.Offsetof(fields.Resume))), func() {
		eachSum(func(v vector, place mem) { a.VMOVUPS(place, v) })
	})

	factors := []reg.Register{a.copyOf(field(unsafe.Offsetof(fields.Factors)))}
	for q := 1; q < queries; q++ {
		factors = append(factors, a.copyOf(factors[q-1]))
		a.ADDQ(field(unsafe.Offsetof(fields.FactorStride)), factors[q])
	}
	halves, ahead := a.copyOf(field(unsafe.Offsetof(fields.Halves))), a.copyOf(field(unsafe.Offsetof(fields.Ahead)))
	offset := a.copyOf(number(0))
	a.repeat("row", a.copyOf(field(unsafe.Offsetof(fields.Depth))), 1, func() {
		for line := 0; line < 2*tile.MixWidth; line += 64 {
			if line >= first/2 && line < (first+width*a.bytes)/2 {
				a.fetchAhead(at(ahead, line))
			}
		}
		factor := func(q int, to vector) { a.VBROADCASTSS(at(factors[q], 0).Idx(offset, 1), to) }
		column := func(i int, to vector) { a.VCVTPH2PS(at(halves, (first+i*a.bytes)/2), to) }
		if queries <= width {
			a.outerProduct(queries, factor, width, column, func(q, i int) vector { return sums[q][i] })
		} else {
			a.outerProduct(width, column, queries, factor, func(i, q int) vector { return sums[q][i] })
		}
		a.advance(2*tile.MixWidth, halves, ahead)
		a.advance(4, offset)
	})
	eachSum(func(v vector, place mem) { a.VMOVUPS(v, place) })
}

// outerProduct holds one side's vectors in registers, and passes the other's by them.
func (a *assembler) outerProduct(held int, loadHeld func(int, vector), passed int, loadPassed func(int, vector), sum func(held, passed int) vector) {
	kept, v := a.vectors(held), a.vector()
	for i := range kept {
		loadHeld(i, kept[i])
	}
	for j := range passed {
		loadPassed(j, v)
		for i := range kept {
			a.VFMADD231PS(v, kept[i], sum(i, j))
		}
	}
}

func (a *assembler) softmax() string {
	return a.function("softmax", "(scores []float32, peaks []int32, totals []float32)", func() {
		scores, peaks, totals := a.base("scores"), a.base("peaks"), a.base("totals")
		a.repeat("span", a.length("scores"), ref.AttentionSpan, func() {
			span, peak := a.vectors(4*ref.AttentionSpan/a.bytes), a.loaded(a.float(-ref.ScoreLimit))
			for i, v := range span {
				a.VMOVUPS(at(scores, i*a.bytes), v)
				a.clamp(v, ref.ScoreLimit)
				a.VMAXPS(v, peak, peak)
			}
			a.fold(a.VMAXPS, peak)
			a.VBROADCASTSS(xmm(peak), peak)
			a.VCVTPS2DQ(peak, peak)
			a.VMOVSS(xmm(peak), at(peaks, 0))
			a.VCVTDQ2PS(peak, peak)

			test := a.vector()
			for i, v := range span {
				a.VSUBPS(peak, v, test)
				a.VMAXPS(a.float(ref.Cutoff), test, v)
				a.exp2(v)
				a.short(v)
				a.keepWhere(test, atLeast, a.float(ref.Cutoff), v)
				a.VMOVUPS(at(scores, i*a.bytes), test)
				a.keepWhere(test, notEqual, a.float(float32(math.Inf(-1))), v)
				a.VMOVUPS(v, at(scores, i*a.bytes))
			}
			a.fold(a.VADDPS, span...)
			a.VMOVSS(xmm(span[0]), at(totals, 0))
			a.advance(4*ref.AttentionSpan, scores)
			a.advance(4, peaks, totals)
		})
	})
}

func (a *assembler) merge() string {
	return a.function("merge", "(out, parts []float32, stride int, scales []float32)", func() {
		out, parts, stride := a.base("out"), a.base("parts"), a.argument("stride")
		a.SHLQ(imm(2), stride)
		a.repeat("columns", a.length("out"), tile.MixWidth, func() {
			sums, part, scales := a.vectors(4*tile.MixWidth/a.bytes), a.copyOf(parts), a.base("scales")
			a.zero(sums...)
			a.repeat("part", a.length("scales"), 1, func() {
				scale := a.vector()
				a.VBROADCASTSS(at(scales, 0), scale)
				for i, sum := range sums {
					a.VFMADD231PS(at(part, i*a.bytes), scale, sum)
				}
				a.ADDQ(stride, part)
				a.advance(4, scales)
			})
			for i, sum := range sums {
				a.tame(sum)
				a.VMOVUPS(sum, at(out, i*a.bytes))
			}
			a.advance(4*tile.MixWidth, out, parts)
		})
	})
}

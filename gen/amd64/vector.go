package main

import (
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// elementwise writes one of the kernels that package formula describes.
func (a *assembler) elementwise(k formula.Kernel) string {
	return a.function(k.Name, k.Signature(), func() {
		// A single vector's steps would be a chain too long for the CPU to overlap.
		together := min(4, 4*k.Multiple/a.bytes)
		out, offset := a.base("out"), a.copyOf(number(0))
		places := func(base reg.Register) (all []op) {
			for i := range together {
				all = append(all, at(base, i*a.bytes).Idx(offset, 1))
			}
			return all
		}
		var in []formula.Value
		for _, name := range k.Slices {
			in = append(in, input(places(a.base(name))...))
		}
		for _, name := range k.Scalars {
			in = append(in, input(a.broadcastArgument(name)))
		}
		a.repeat("vectors", a.length("out"), together*a.bytes/4, func() {
			for i, v := range a.evaluated(together, k.Formula(in)) {
				a.VMOVUPS(v, places(out)[i])
			}
			a.advance(together*a.bytes, offset)
		})
	})
}

func (a *assembler) squares() string {
	return a.function("squares", "(x []float32) float32", func() {
		x, lanes := a.base("x"), a.vectors(4*ref.Lanes/a.bytes)
		a.zero(lanes...)
		a.repeat("lanes", a.length("x"), ref.Lanes, func() {
			v := a.vector()
			for i, sum := range lanes {
				a.VMOVUPS(at(x, i*a.bytes), v)
				a.VMULPS(v, v, v)
				a.VADDPS(v, sum, sum)
			}
			a.advance(4*ref.Lanes, x)
		})
		a.fold(a.VADDPS, lanes...)
		a.VZEROUPPER() // the store is an SSE instruction
		a.Store(xmm(lanes[0]), a.ReturnIndex(0))
	})
}

func (a *assembler) rotate() string {
	return a.function("rotate", "(out, x, turns []float32)", func() {
		out, x, turns, length := a.base("out"), a.base("x"), a.base("turns"), a.length("out")
		upper := func(base reg.Register) mem { return at(base, 0).Idx(length, 2) }
		a.repeat("pairs", a.copyOf(length), 2*a.bytes/4, func() {
			low, high := formula.Turn(input(a.loaded(at(x, 0))), input(a.loaded(upper(x))), input(at(turns, 0)), input(upper(turns)))
			a.VMOVUPS(a.evaluated(1, formula.Tame(low))[0], at(out, 0))
			a.VMOVUPS(a.evaluated(1, formula.Tame(high))[0], upper(out))
			a.advance(a.bytes, out, x, turns)
		})
	})
}

func (a *assembler) halves() string {
	return a.function("halves", "(out []uint16, x []float32)", func() {
		const toNearestEven = 0
		out, x := a.base("out"), a.base("x")
		a.repeat("vector", a.length("out"), a.bytes/4, func() {
			v := a.loaded(at(x, 0))
			a.clamp(v, quant.MaxHalf)
			a.VCVTPS2PH(imm(toNearestEven), v, at(out, 0))
			a.advance(a.bytes, x)
			a.advance(a.bytes/2, out)
		})
	})
}

func (a *assembler) stream() string {
	return a.function("stream", "(data []byte)", func() {
		const step, ahead = 256, 8192
		data, v := a.base("data"), a.vector()
		a.repeat("lines", a.length("data"), step, func() {
			for offset := 0; offset < step; offset += a.bytes {
				if offset%64 == 0 {
					a.fetchAhead(at(data, offset+ahead))
				}
				a.VORPS(at(data, offset), v, v)
			}
			a.advance(step, data)
		})
	})
}

// skipBelow writes the samplers' scan. It returns the start of the first 32
// values that have one above the threshold, or else len(x), a multiple of 32.
func (a *assembler) skipBelow() {
	a.function("skipBelow", "(x []float32, threshold float32) int", func() {
		x, index, threshold := a.base("x"), a.copyOf(number(0)), a.broadcastArgument("threshold")
		found := a.newLabel("found")
		a.repeat("values", a.length("x"), 32, func() {
			v, hits := a.loaded(at(x, 0).Idx(index, 4)), a.GP32()
			for offset := a.bytes; offset < 4*32; offset += a.bytes {
				a.VMAXPS(at(x, offset).Idx(index, 4), v, v)
			}
			a.VCMPPS(imm(above), threshold, v, v)
			a.VMOVMSKPS(v, hits)
			a.TESTL(hits, hits)
			a.JNZ(found)
			a.advance(32, index)
		})
		a.Label(string(found))
		a.Store(index, a.ReturnIndex(0))
	})
}

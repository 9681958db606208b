package main

import (
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// elementwise stores what body returns in each vector of out. It hands body a
// way to find the same place in the other slices named.
func (a *assembler) elementwise(slices []string, body func(in func(slice string) mem) vector) {
	bases, offset := map[string]reg.Register{"out": a.base("out")}, a.copyOf(number(0))
	for _, name := range slices {
		bases[name] = a.base(name)
	}
	in := func(slice string) mem { return at(bases[slice], 0).Idx(offset, 1) }
	a.repeat("vector", a.length("out"), a.bytes/4, func() {
		a.VMOVUPS(body(in), in("out"))
		a.advance(a.bytes, offset)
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

func (a *assembler) scale() string {
	return a.function("scale", "(out, x, gain []float32, scale float32)", func() {
		scale := a.broadcastArgument("scale")
		a.elementwise([]string{"x", "gain"}, func(in func(string) mem) vector {
			v := a.vector()
			a.VMULPS(in("x"), scale, v)
			a.VMULPS(in("gain"), v, v)
			a.tame(v)
			return v
		})
	})
}

func (a *assembler) gate() string {
	return a.function("gate", "(out, x, up, residual []float32)", func() {
		// Two loops, since one would be a chain too long for the CPU to overlap.
		a.elementwise([]string{"x"}, func(in func(string) mem) vector {
			v := a.loaded(in("x"))
			a.VMULPS(a.float(-ref.Log2E), v, v)
			a.clamp(v, ref.ExponentLimit)
			a.exp2(v)
			a.VADDPS(a.float(1), v, v)
			return v
		})
		a.elementwise([]string{"x", "up", "residual"}, func(in func(string) mem) vector {
			v := a.reciprocal(a.loaded(in("out")))
			a.VMULPS(in("x"), v, v)
			a.VMULPS(in("up"), v, v)
			a.VADDPS(in("residual"), v, v)
			a.tame(v)
			return v
		})
	})
}

func (a *assembler) rotate() string {
	return a.function("rotate", "(out, x, turns []float32)", func() {
		out, x, turns, length := a.base("out"), a.base("x"), a.base("turns"), a.length("out")
		upper := func(base reg.Register) mem { return at(base, 0).Idx(length, 2) }
		a.repeat("pairs", a.copyOf(length), 2*a.bytes/4, func() {
			low, high := a.loaded(at(x, 0)), a.loaded(upper(x))
			turn := func(ofLow, ofHigh mem, combine func(...op), to mem) {
				v, w := a.vector(), a.vector()
				a.VMULPS(ofLow, low, v)
				a.VMULPS(ofHigh, high, w)
				combine(w, v, v)
				a.tame(v)
				a.VMOVUPS(v, to)
			}
			cos, sin := at(turns, 0), upper(turns)
			turn(cos, sin, a.VSUBPS, at(out, 0))
			turn(sin, cos, a.VADDPS, upper(out))
			a.advance(a.bytes, out, x, turns)
		})
	})
}

func (a *assembler) scaleQuery() string {
	return a.function("scaleQuery", "(out []float32, scale float32)", func() {
		scale := a.broadcastArgument("scale")
		a.elementwise(nil, func(in func(string) mem) vector {
			v := a.vector()
			a.VMULPS(in("out"), scale, v)
			a.tame(v)
			a.short(v)
			return v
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

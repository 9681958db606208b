package main

import (
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// The small ops take this many registers at a time.
const (
	together       = 4
	togetherBytes  = together * vectorBytes
	togetherFloats = togetherBytes / 4
)

// kernel writes a function that loads its constants once, as it starts.
func (a *assembler) kernel(name, signature string, body func()) string {
	return a.function(name, signature, func() { a.hoisting(body) })
}

// elementwise stores what body returns in each stretch of out. It hands body
// the same place in out, and in the other slices named.
func (a *assembler) elementwise(slices []string, body func(in map[string]address) vectors) {
	in, bases := map[string]address{}, []register{}
	for _, name := range append(slices, "out") {
		in[name] = at(a.base(name), 0)
		bases = append(bases, in[name].base)
	}
	a.repeat("floats", a.length("out"), togetherFloats, func() {
		a.store(body(in), in["out"])
		a.advance(togetherBytes, bases...)
	})
}

func (a *assembler) squares() string {
	return a.function("squares", "(x []float32) float32", func() {
		x, lanes := a.base("x"), a.result(zero, 4*ref.Lanes/vectorBytes)
		a.repeat("lanes", a.length("x"), ref.Lanes, func() {
			v := a.loaded(len(lanes), at(x, 0))
			a.do(fmul, v, v, v)
			a.do(fadd, lanes, lanes, v)
			a.advance(4*ref.Lanes, x)
		})
		a.emit("FMOVS F%d, %s", a.fold(fadd, lanes)[0], a.slot("ret"))
	})
}

func (a *assembler) scale() string {
	return a.kernel("scale", "(out, x, gain []float32, scale float32)", func() {
		scale := a.broadcastArgument("scale")
		a.elementwise([]string{"x", "gain"}, func(in map[string]address) vectors {
			v := a.loaded(together, in["x"])
			a.do(fmul, v, v, scale)
			a.apply(fmul, v, in["gain"])
			a.tame(v)
			return v
		})
	})
}

func (a *assembler) gate() string {
	return a.kernel("gate", "(out, x, up, residual []float32)", func() {
		a.elementwise([]string{"x", "up", "residual"}, func(in map[string]address) vectors {
			v := a.loaded(together, in["x"])
			a.do(fmul, v, v, a.float(-ref.Log2E))
			a.clamp(v, ref.ExponentLimit)
			a.exp2(v)
			a.do(fadd, v, v, a.float(1))
			v = a.reciprocal(v)
			a.apply(fmul, v, in["x"])
			a.apply(fmul, v, in["up"])
			a.apply(fadd, v, in["residual"])
			a.tame(v)
			return v
		})
	})
}

func (a *assembler) rotate() string {
	return a.kernel("rotate", "(out, x, turns []float32)", func() {
		out, x, turns, length := a.base("out"), a.base("x"), a.base("turns"), a.length("out")
		upper := func(base register) address { return at(a.computed("ADD %s<<1, %s", length, base), 0) }
		a.repeat("pairs", a.copyOf(length), 2*togetherFloats, func() {
			low, high := a.loaded(together, at(x, 0)), a.loaded(together, upper(x))
			cos, sin := a.loaded(together, at(turns, 0)), a.loaded(together, upper(turns))
			turn := func(ofLow, ofHigh vectors, combine instruction, to address) {
				v := a.result(fmul, together, low, ofLow)
				a.scope(func() { a.do(combine, v, v, a.result(fmul, together, high, ofHigh)) })
				a.tame(v)
				a.store(v, to)
			}
			turn(cos, sin, fsub, at(out, 0))
			turn(sin, cos, fadd, upper(out))
			a.advance(togetherBytes, out, x, turns)
		})
	})
}

func (a *assembler) scaleQuery() string {
	return a.kernel("scaleQuery", "(out []float32, scale float32)", func() {
		scale := a.broadcastArgument("scale")
		a.elementwise(nil, func(in map[string]address) vectors {
			v := a.loaded(together, in["out"])
			a.do(fmul, v, v, scale)
			a.tame(v)
			a.short(v)
			return v
		})
	})
}

func (a *assembler) halves() string {
	return a.kernel("halves", "(out []uint16, x []float32)", func() {
		out, x := a.base("out"), a.base("x")
		a.repeat("floats", a.length("out"), togetherFloats, func() {
			v, halves := a.loaded(together, at(x, 0)), a.vectors(together/2)
			a.clamp(v, quant.MaxHalf)
			for i := range halves {
				a.do(fcvtn, halves.at(i), v.at(2*i))
				a.do(fcvtn2, halves.at(i), v.at(2*i+1))
			}
			a.store(halves, at(out, 0))
			a.advance(togetherBytes, x)
			a.advance(togetherBytes/2, out)
		})
	})
}

func (a *assembler) stream() string {
	return a.function("stream", "(data []byte)", func() {
		const step, ahead = 256, 4096
		data := a.base("data")
		a.repeat("lines", a.length("data"), step, func() {
			a.prefetch(at(data, ahead), step)
			a.loaded(step/vectorBytes, at(data, 0))
			a.advance(step, data)
		})
	})
}

// skipBelow writes the samplers' scan. It returns the start of the first 32
// values that have one above the threshold, or else len(x), a multiple of 32.
func (a *assembler) skipBelow() {
	a.function("skipBelow", "(x []float32, threshold float32) int", func() {
		const step = 32
		x, index, threshold := a.base("x"), a.number(0), a.broadcastArgument("threshold")
		found := a.newLabel("found")
		a.repeat("values", a.length("x"), step, func() {
			above := a.result(fcmgt, 1, a.fold(fmaxnm, a.loaded(4*step/vectorBytes, at(x, 0))), threshold)
			a.emit("CBNZ %s, %s", a.computed("VMOV V%d.S[0]", above[0]), found)
			a.advance(4*step, x)
			a.advance(step, index)
		})
		a.mark(found)
		a.emit("MOVD %s, %s", index, a.slot("ret"))
	})
}

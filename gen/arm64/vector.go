package main

import (
	"github.com/lockstep/lockstep/gen/formula"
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

// elementwise writes one of the kernels that package formula describes.
func (a *assembler) elementwise(k formula.Kernel) string {
	return a.kernel(k.Name, k.Signature(), func() {
		bases := []register{a.base("out")}
		var in []formula.Value
		for i, name := range k.Slices {
			bases = append(bases, a.base(name))
			in = append(in, stored(at(bases[1+i], 0)))
		}
		for _, name := range k.Scalars {
			in = append(in, input(a.broadcastArgument(name)))
		}
		a.repeat("floats", a.length("out"), togetherFloats, func() {
			a.store(a.evaluated(together, k.Formula(in)), at(bases[0], 0))
			a.advance(togetherBytes, bases...)
		})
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

func (a *assembler) rotate() string {
	return a.kernel("rotate", "(out, x, turns []float32)", func() {
		out, x, turns, length := a.base("out"), a.base("x"), a.base("turns"), a.length("out")
		upper := func(base register) address { return at(a.computed("ADD %s<<1, %s", length, base), 0) }
		a.repeat("pairs", a.copyOf(length), 2*togetherFloats, func() {
			loaded := func(from address) formula.Value { return input(a.loaded(together, from)) }
			low, high := formula.Turn(loaded(at(x, 0)), loaded(upper(x)), loaded(at(turns, 0)), loaded(upper(turns)))
			a.scope(func() { a.store(a.evaluated(together, formula.Tame(low)), at(out, 0)) })
			a.store(a.evaluated(together, formula.Tame(high)), upper(out))
			a.advance(togetherBytes, out, x, turns)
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

package conformance

import (
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

func convolveCase(t *rapid.T) testCase {
	r := model.Recurrence{Taps: rapid.SampledFrom([]int{4, 3, 2, model.MaxTaps}).Draw(t, "taps"), Channels: drawWidth(t)}
	n, p := drawNoise(t), recurrentProgram(t, r)
	n.outputAndMultiply(p, p.Convolve(ref.Convolve{
		X: p.Input(ref.Shape{Width: r.Channels}), Layer: 1, Weights: n.values(1, r.Channels*r.Taps).Data,
		Activation: rapid.SampledFrom([]ref.Activation{ref.SiLU, ref.Identity}).Draw(t, "activation"),
	}))
	return walked(t, n, p)
}

func deltaCase(t *rapid.T) testCase {
	// A GPU may compile a kernel for each size of head, so they come in few combinations.
	dims := rapid.SampledFrom([][2]int{{32, 16}, {16, 48}, {16, 80}, {32, 16}, {128, 128}, {256, 16}}).Draw(t, "dims")
	r := model.Recurrence{Taps: 2, KeyHeads: rapid.IntRange(1, 2).Draw(t, "keyHeads"), KeyDim: dims[0], ValueDim: dims[1]}
	r.ValueHeads = r.KeyHeads * rapid.IntRange(1, 3).Draw(t, "group")
	if r.KeyDim > 32 { // to keep it quick
		r.KeyHeads, r.ValueHeads = 1, 1
	}
	r.Channels = 2*r.Keys() + r.Values()
	n, p := drawNoise(t), recurrentProgram(t, r)
	op := ref.Delta{
		X: p.Input(ref.Shape{Width: r.Channels}), Beta: p.Input(ref.Shape{Width: r.ValueHeads}), Decay: p.Input(ref.Shape{Width: r.ValueHeads}),
		Layer: 1, Bias: n.vector(r.ValueHeads, 0, 2), Rate: n.vector(r.ValueHeads, -0.25, -2),
	}
	if rapid.IntRange(0, 3).Draw(t, "wild") == 3 {
		op.Bias, op.Rate = n.values(1, r.ValueHeads).Data, n.values(1, r.ValueHeads).Data
	}
	n.outputAndMultiply(p, p.Delta(op))
	return walked(t, n, p)
}

// recurrentProgram has a cache whose layer 1 is of the given shape, and lies among others.
func recurrentProgram(t *rapid.T, r model.Recurrence) *ref.Program {
	p := newProgram()
	other := model.State{Kind: model.Recurrent, Recurrence: model.Recurrence{Taps: 2, Channels: 5}}
	p.Cache = &ref.Cache{Layers: []model.State{other, {Kind: model.Recurrent, Recurrence: r}}}
	if rapid.Bool().Draw(t, "attention") {
		p.Cache.Layers = append(p.Cache.Layers, model.State{KVHeads: 1, HeadDim: 4})
	}
	return p
}

// walked runs a program on a script's rows.
func walked(t *rapid.T, n noise, p *ref.Program) testCase {
	depth := rapid.SampledFrom([]int{0, 1, mostRows}).Draw(t, "depth")
	c, s := testCase{programs: []*ref.Program{p}}, newScript(n, p.Cache, 1, depth)
	add := func(batch ref.Batch) {
		n.fillInputs(p, &batch)
		c.passes = append(c.passes, pass{program: p, batch: batch})
	}
	add(s.prefill(depth))
	for range rapid.IntRange(1, scriptPasses).Draw(t, "passes") {
		batch, _ := s.next(rapid.IntRange(0, scriptRows).Draw(t, "rows"))
		add(batch)
	}
	return c
}

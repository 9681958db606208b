package conformance

import (
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// routerLogits are ways to write a batch's router logits.
var routerLogits = []struct {
	name  string
	logit func(n noise, expert int, wild float32) float32
}{
	{"spread", func(n noise, _ int, _ float32) float32 { return n.vector(1, 0, 2)[0] }},
	{"ties", func(n noise, _ int, _ float32) float32 { return float32(n.IntN(3) - 1) }},
	{"all equal", func(noise, int, float32) float32 { return 0 }},
	{"all rows on the last experts", func(_ noise, expert int, _ float32) float32 { return float32(expert) / 4 }},
	{"no rows on the even experts", func(n noise, expert int, _ float32) float32 { return n.Float32() + float32(expert%2) }},
	{"wild", func(_ noise, _ int, wild float32) float32 { return wild }},
}

func expertsCase(t *rapid.T) testCase {
	n, p := drawNoise(t), newProgram()
	sizes := rapid.SampledFrom([]int{1, 8, 3, 2, 9, 16})
	width, inner := model.ExpertRows*sizes.Draw(t, "width"), model.ExpertRows*sizes.Draw(t, "inner")
	experts := rapid.SampledFrom([]int{4, 1, 2, 7, 32, 130}).Draw(t, "experts")
	if experts > 7 && width*inner > 1<<14 { // to keep it quick
		inner = model.ExpertRows
	}
	shape := ref.Shape{Width: width, Gathered: rapid.Bool().Draw(t, "gathered")}
	op := ref.Experts{
		Logits: p.Input(ref.Shape{Width: experts, Gathered: shape.Gathered}), X: p.Input(shape), Residual: maybeInput(t, p, shape, "residual"),
		Activation: rapid.SampledFrom([]ref.Activation{ref.SiLU, ref.GELU, ref.ClampedSwiGLU}).Draw(t, "activation"),
	}
	op.Used, op.OverAll = rapid.IntRange(1, min(experts, 10)).Draw(t, "used"), rapid.Bool().Draw(t, "overAll")
	if rapid.Bool().Draw(t, "scales") {
		op.Scales = n.values(1, experts).Data
	}
	biased := rapid.Bool().Draw(t, "biases")
	stack := func(rows, cols int) (l model.Linear) {
		l.Matrix = n.matrix(drawFormat(t, cols), experts*rows, cols, rapid.IntRange(-6, 2).Draw(t, "size"))
		if biased {
			l.Bias = n.vector(experts*rows, 0, 0)
		}
		return l
	}
	op.Gate, op.Up, op.Down = stack(inner, width), stack(inner, width), stack(width, inner)
	n.outputAndMultiply(p, p.Experts(op))

	c := withInputs(t, n, p)
	for _, pass := range c.passes {
		way, logits := routerLogits[rapid.IntRange(0, len(routerLogits)-1).Draw(t, "logits")], pass.batch.Inputs[0]
		t.Log("the router's logits:", way.name)
		for i, wild := range logits.Data {
			logits.Data[i] = ref.Tame(way.logit(n, i%logits.Stride, wild))
		}
	}
	return c
}

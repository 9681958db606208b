package check

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// Experts routes a lone row, a few and many, with and without the op's options. In
// the last pass the logits all tie, which leaves most experts idle and puts every row on the rest.
func Experts() *Case {
	const experts, width = 11, 2 * model.ExpertRows
	batches := noisyBatches([]int{1, 5, 40, 9}, width, experts)
	clear(batches[len(batches)-1].Inputs[1].Data)
	p := &ref.Program{MaxRows: 40, MaxGathered: 1}
	op := ref.Experts{X: p.Input(ref.Shape{Width: width}), Logits: p.Input(ref.Shape{Width: experts}), Routing: ref.Routing{Used: 2}}
	op.Residual = addExperts(p, op, quant.Q8_0)
	op.Routing, op.Activation = ref.Routing{Used: 9, OverAll: true, Scales: synth.Vector("scales", experts, 0, 1)}, ref.ClampedSwiGLU
	p.Multiply(addExperts(p, op, quant.Q8_0), linears([]quant.Format{quant.Q8_0}, 19, width)...)
	return newCase("mixtures of experts", p, batches)
}

// ProductsAndExperts is Products, and experts whose first products have the same formats and
// width. Those alone could hide a small error, since their results are quantized.
func ProductsAndExperts(formats []quant.Format, rows, cols int, batchRows []int) *Case {
	const experts = 3
	p := &ref.Program{MaxRows: slices.Max(batchRows), MaxGathered: 1}
	op := ref.Experts{X: p.Input(ref.Shape{Width: cols}), Logits: p.Input(ref.Shape{Width: experts}), Routing: ref.Routing{Used: 2}}
	p.Multiply(op.X, linears(formats, rows, cols)...)
	addExperts(p, op, formats...)
	return newCase(fmt.Sprintf("products and experts with %v", formats), p, noisyBatches(batchRows, cols, experts))
}

// addExperts records an op with the smallest experts, which have biases. Gate takes the first of the formats, and Up the last.
func addExperts(p *ref.Program, op ref.Experts, formats ...quant.Format) ref.Tensor {
	experts, width := p.Shapes[op.Logits].Width, p.Shapes[op.X].Width
	stack := func(name string, format quant.Format, rows, cols int) model.Linear {
		return model.Linear{Matrix: synth.Matrix(name, format, experts*rows, cols, 0, 0x1p-5), Bias: synth.Vector(name, experts*rows, 0, 0)}
	}
	op.Gate, op.Up = stack("gates", formats[0], model.ExpertRows, width), stack("ups", formats[len(formats)-1], model.ExpertRows, width)
	op.Down = stack("downs", quant.Q8_0, width, model.ExpertRows)
	return p.Experts(op)
}

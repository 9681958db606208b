package check

import (
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// families has a format for each way in which a CPU's kernels multiply: floats, whole bytes, nibbles with
// an offset, with a minimum and with a table, groups' scales with minimums and with signs, and a grid.
var families = []quant.Format{quant.F16, quant.Q8_0, quant.Q4_0, quant.Q5_1, quant.IQ4_XS, quant.Q4_K, quant.Q6_K, quant.IQ2_XXS}

// Tier lists the known answers of a CPU's tier. Every start of the program waits for them, so they are few and small.
func Tier() []*Case {
	layer := small("qwen3", nil).Config
	layer.Width = 32
	return []*Case{
		Products(families, tile.Rows, ref.MatrixSpan, []int{1, 8}),
		decode("a small layer", synth.New(layer, synth.Options{}), []int{2}),
	}
}

package ref

import (
	"slices"

	"github.com/lockstep/lockstep/internal/model"
)

// Taps names the hidden states that a pass keeps for a draft head.
type Taps struct {
	// Layers lists the layers whose inputs are wanted. The number of layers
	// itself stands for the state after the final norm.
	Layers []int
	// Use records what happens to those states, given in the same order.
	Use func(p *Program, states []Tensor)
}

// Forward records a decoder's pass, from each row's token to the logits of the
// rows that want them. It knows no family: a block's pass follows from what its
// family has put in it.
func Forward(p *Program, m *model.Model, taps Taps) {
	states := make([]Tensor, 0, m.Layers+1)
	x := p.Embed(m.Embedding)
	for layer := range m.Blocks {
		block := &m.Blocks[layer]
		states = append(states, x)
		attended := SelfAttention(p, &m.Config, block, layer, p.Norm(x, block.AttentionNorm, m.Epsilon))
		if layer == m.Layers-1 && !taps.want(m.Layers) {
			// The cache is written, so only rows that want logits matter now.
			x, attended = p.Gather(x), p.Gather(attended)
		}
		x = p.MultiplyAdd(attended, block.Out, x)
		x = FeedForward(p, &m.Config, block, x)
	}
	x = p.Norm(x, m.OutputNorm, m.Epsilon)
	taps.record(p, append(states, x))
	p.Output(p.Multiply(p.Gather(x), model.Linear{Matrix: m.Output})[0])
}

// SelfAttention records a block's attention over x, up to its output matrix.
func SelfAttention(p *Program, c *model.Config, block *model.Block, layer int, x Tensor) Tensor {
	queries := p.Rotate(Rotation(c, block, layer, p.Multiply(x, present(block.Query, block.Key, block.Value)...)))
	return p.Attend(Attend{Query: queries, Layer: layer, Cap: c.ScoreCap})
}

// Rotation is a block's Rotate, given its queries, and then what it has of keys and values.
func Rotation(c *model.Config, block *model.Block, layer int, projected []Tensor) Rotate {
	l := c.Layer(layer)
	op := Rotate{Query: projected[0], Layer: layer, Rope: l.Rope, Scale: c.QueryScale, QueryNorm: block.QueryNorm, Epsilon: c.Epsilon}
	if l.Kind == model.Shared {
		return op
	}
	op.Key, op.Value, op.KeyNorm = projected[1], projected[len(projected)-1], block.KeyNorm
	if c.NormValues {
		op.ValueNorm = slices.Repeat([]float32{1}, l.HeadDim)
	}
	return op
}

func present(linears ...model.Linear) []model.Linear {
	return slices.DeleteFunc(linears, func(l model.Linear) bool { return l.Matrix == nil })
}

// FeedForward records the second half of a block: x + Down(SiLU(Gate x)·Up x),
// with x normed first.
func FeedForward(p *Program, c *model.Config, block *model.Block, x Tensor) Tensor {
	both := p.Multiply(p.Norm(x, block.FeedForwardNorm, c.Epsilon), block.Gate, block.Up)
	return p.MultiplyAdd(p.Gate(SiLU, both[0], both[1], None), block.Down, x)
}

func (t Taps) want(layer int) bool { return slices.Contains(t.Layers, layer) }

func (t Taps) record(p *Program, states []Tensor) {
	if len(t.Layers) == 0 {
		return
	}
	wanted := make([]Tensor, len(t.Layers))
	for i, layer := range t.Layers {
		wanted[i] = states[layer]
	}
	t.Use(p, wanted)
}

package ref

import (
	"cmp"
	"math"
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
	x := p.Scale(p.Embed(m.Embedding), cmp.Or(m.EmbeddingScale, 1))
	embeddings := layerEmbeddings(p, m, x)
	for layer := range m.Blocks {
		block := &m.Blocks[layer]
		states = append(states, x)
		if mix := mixers[m.Layer(layer).Kind]; mix != nil {
			attended := mix(p, &m.Config, block, layer, p.Norm(x, block.AttentionNorm, m.Epsilon))
			if layer == m.Layers-1 && !taps.want(m.Layers) {
				// The cache is written, so only rows that want logits matter now.
				x, attended = p.Gather(x), p.Gather(attended)
			}
			x = addBranch(p, &m.Config, x, attended, block.Out, block.PostAttentionNorm)
		}
		x = FeedForward(p, &m.Config, block, x)
		if embeddings != None {
			x = addEmbedding(p, &m.Config, block, x, p.Slice(embeddings, layer*m.LayerEmbeddingWidth, m.LayerEmbeddingWidth))
		}
		if block.OutputScale != nil {
			x = p.Scale(x, block.OutputScale[0])
		}
	}
	x = p.Norm(x, m.OutputNorm, m.Epsilon)
	taps.record(p, append(states, x))
	x = p.Scale(p.Gather(x), 1/cmp.Or(m.LogitDivisor, 1)) // which is less work than dividing the logits
	p.Output(p.MultiplyCapped(x, model.Linear{Matrix: m.Output}, m.LogitCap))
}

// mixers has what brings earlier positions into a layer, for each kind of state that there is.
var mixers = map[model.StateKind]func(p *Program, c *model.Config, block *model.Block, layer int, x Tensor) Tensor{
	model.Cached: SelfAttention, model.Shared: SelfAttention, model.Recurrent: recur,
}

// SelfAttention records a block's attention over x, up to its output matrix.
func SelfAttention(p *Program, c *model.Config, block *model.Block, layer int, x Tensor) Tensor {
	projected, gate := p.Multiply(x, present(block.AttentionGate, block.Query, block.Key, block.Value)...), None
	if block.AttentionGate.Matrix != nil {
		gate, projected = projected[0], projected[1:]
	}
	attended := p.Attend(Attend{Query: p.Rotate(Rotation(c, block, layer, projected)), Layer: layer, Cap: c.ScoreCap, Sinks: block.Sinks})
	if gate == None {
		return attended
	}
	return p.Gate(Sigmoid, gate, attended, None)
}

// recur records a block's short convolution or its delta net, up to its output matrix.
func recur(p *Program, c *model.Config, block *model.Block, layer int, x Tensor) Tensor {
	m := &block.Mixer
	in := p.Multiply(x, present(m.In, m.OutGate, m.InGate, m.Beta, m.Decay)...)
	if m.InGate.Matrix != nil {
		convolved := p.Convolve(Convolve{X: p.Gate(Identity, in[2], in[0], None), Layer: layer, Weights: m.Convolution, Activation: Identity})
		return p.Gate(Identity, in[1], convolved, None)
	}
	convolved := p.Convolve(Convolve{X: in[0], Layer: layer, Weights: m.Convolution, Activation: SiLU})
	read := p.Delta(Delta{X: convolved, Beta: in[2], Decay: in[3], Layer: layer, Bias: m.DecayBias, Rate: m.DecayRate})
	return p.Gate(SiLU, in[1], p.Norm(read, m.Norm, c.Epsilon), None)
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

// FeedForward records the second half of a block: x, plus what its MLP, its
// experts or both make of x.
func FeedForward(p *Program, c *model.Config, block *model.Block, x Tensor) Tensor {
	normed, e := p.Norm(x, block.FeedForwardNorm, c.Epsilon), &block.Experts
	mlp := func(residual Tensor) Tensor {
		both := p.Multiply(normed, block.Gate, block.Up)
		return p.MultiplyAdd(p.Gate(activation(c), both[0], both[1], None), block.Down, residual)
	}
	return addResult(p, c, x, block.PostFeedForwardNorm, func(residual Tensor) Tensor {
		switch {
		case e.Router.Matrix == nil:
			return mlp(residual)
		case block.Down.Matrix == nil:
			return mixture(p, c, e, normed, normed, residual)
		case block.SharedGate.Matrix != nil:
			routed := mixture(p, c, e, normed, normed, residual) // first, so that less crosses to experts on the CPU
			return p.Gate(Sigmoid, p.Multiply(normed, block.SharedGate)[0], mlp(None), routed)
		case e.Norm == nil: // the MLP is an expert that every token shares
			return mlp(mixture(p, c, e, normed, normed, residual))
		}
		dense := p.NormAdd(mlp(None), e.PostMLPNorm, c.Epsilon, residual)
		routed := p.Scale(p.Norm(x, e.RouterNorm, c.Epsilon), float32(1/math.Sqrt(float64(c.Width))))
		return p.NormAdd(mixture(p, c, e, routed, p.Norm(x, e.Norm, c.Epsilon), None), e.PostNorm, c.Epsilon, dense)
	})
}

// mixture records what the experts make of x. The router chooses them by what it reads in routed.
func mixture(p *Program, c *model.Config, e *model.Experts, routed, x, residual Tensor) Tensor {
	return p.Experts(Experts{
		X: x, Logits: p.Multiply(routed, e.Router)[0], Residual: residual,
		Routing: Routing{Used: c.Mixture.Used, OverAll: c.Mixture.OverAll, Scales: e.Scales},
		Gate:    e.Gate, Up: e.Up, Down: e.Down, Activation: activation(c),
	})
}

func activation(c *model.Config) Activation {
	switch {
	case c.GELU:
		return GELU
	case c.Mixture.Clamped:
		return ClampedSwiGLU
	}
	return SiLU
}

// addBranch is addResult for a branch that ends in the product out·inner.
func addBranch(p *Program, c *model.Config, x, inner Tensor, out model.Linear, gain []float32) Tensor {
	return addResult(p, c, x, gain, func(residual Tensor) Tensor { return p.MultiplyAdd(inner, out, residual) })
}

// addResult records x plus a branch's result, which is normed or scaled first if
// the model says so. Otherwise the branch adds x itself, as its residual.
func addResult(p *Program, c *model.Config, x Tensor, gain []float32, branch func(residual Tensor) Tensor) Tensor {
	switch {
	case gain != nil:
		return p.NormAdd(branch(None), gain, c.Epsilon, x)
	case c.BranchScale != 0:
		return p.ScaleAdd(branch(None), c.BranchScale, x)
	}
	return branch(x)
}

// layerEmbeddings records each layer's own embedding of the token, end to end,
// or returns None. It is a row of a table, mixed with a projection of x.
func layerEmbeddings(p *Program, m *model.Model, x Tensor) Tensor {
	if m.LayerEmbeddingWidth == 0 {
		return None
	}
	e, root := &m.LayerEmbeddings, func(n int) float64 { return math.Sqrt(float64(n)) }
	row := p.Scale(p.Embed(e.Table.Matrix), float32(root(m.LayerEmbeddingWidth)))
	projected := p.Scale(p.Multiply(x, e.Projection)[0], float32(1/root(m.Width)))
	return p.Scale(p.NormAdd(projected, e.Norm, m.Epsilon, row), 1/math.Sqrt2)
}

// addEmbedding records a third branch, in which x gates the layer's embedding.
func addEmbedding(p *Program, c *model.Config, block *model.Block, x, embedding Tensor) Tensor {
	if p.Shapes[x].Gathered {
		embedding = p.Gather(embedding)
	}
	gated := p.Gate(activation(c), p.Multiply(x, block.EmbeddingGate)[0], embedding, None)
	return addBranch(p, c, x, gated, block.EmbeddingOut, block.PostEmbeddingNorm)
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

package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// naive decodes one token at a time, with a contiguous cache. It shares only
// the scalar arithmetic with the oracle, so a mistake in the recorded forward
// pass, in paging or in trees cannot hide by being the same on every backend.
type naive struct {
	*model.Model
	seen map[string]naiveState // by the tokens so far
}

type naiveState struct {
	keys, values [][][]uint16  // [layer][position][KVHeads·HeadDim]
	inputs       [][][]float32 // [layer][position][Channels], of a convolution
	deltas       [][]float32   // [layer], a delta net's state
	logits       []float32
}

// after returns the state that follows some tokens.
func (d naive) after(tokens []int32) naiveState {
	if len(tokens) == 0 {
		return naiveState{
			keys: make([][][]uint16, d.Layers), values: make([][][]uint16, d.Layers),
			inputs: make([][][]float32, d.Layers), deltas: make([][]float32, d.Layers),
		}
	}
	key, last := fmt.Sprint(tokens), len(tokens)-1
	if _, ok := d.seen[key]; !ok {
		d.seen[key] = d.step(d.after(tokens[:last]), tokens[last], last)
	}
	return d.seen[key]
}

func (d naive) step(before naiveState, token int32, position int) naiveState {
	after := naiveState{keys: slices.Clone(before.keys), values: slices.Clone(before.values), inputs: slices.Clone(before.inputs), deltas: slices.Clone(before.deltas)}
	x := scaled(embed(d.Embedding, token), cmp.Or(d.EmbeddingScale, 1))
	embeddings := d.layerEmbeddings(x, token)
	for layer, block := range d.Blocks {
		if kind := d.Layer(layer).Kind; kind == model.Recurrent {
			x = d.add(x, d.recur(after, layer, d.norm(x, block.AttentionNorm, nil)), block.Out, nil)
		} else if kind != model.Stateless {
			attended := d.attend(after, layer, position, d.norm(x, block.AttentionNorm, nil))
			x = d.add(x, attended, block.Out, block.PostAttentionNorm)
		}

		x = d.feedForward(&block, x)

		if embeddings != nil {
			x = d.add(x, d.gate(apply(block.EmbeddingGate, x, nil), embeddings[layer]), block.EmbeddingOut, block.PostEmbeddingNorm)
		}
		if block.OutputScale != nil {
			x = scaled(x, block.OutputScale[0])
		}
	}
	after.logits = apply(model.Linear{Matrix: d.Output}, scaled(d.norm(x, d.OutputNorm, nil), 1/cmp.Or(d.LogitDivisor, 1)), nil)
	for i := 0; i < len(after.logits) && d.LogitCap != 0; i++ {
		after.logits[i] = ref.Tame(ref.SoftCap(after.logits[i], d.LogitCap))
	}
	return after
}

// attend adds a position to a layer's cache, unless it reads another's, and attends over that.
func (d naive) attend(s naiveState, layer, position int, x []float32) []float32 {
	l, block := d.Layer(layer), &d.Blocks[layer]
	dim, turns := l.HeadDim, make([]float32, l.HeadDim)
	ref.NewFrequencies(l.Rope, dim).Turns(turns, int32(position))
	if l.Kind == model.Shared {
		layer = l.From
	} else {
		k := apply(block.Key, x, nil)
		v := slices.Clone(k)
		if !l.KeyAsValue {
			v = apply(block.Value, x, nil)
		}
		if d.NormValues {
			v = d.norm(v, slices.Repeat([]float32{1}, dim), nil)
		}
		for head := range slices.Chunk(k, dim) {
			ref.RotateHead(head, head, block.KeyNorm, d.Epsilon, turns)
		}
		s.keys[layer] = append(slices.Clone(s.keys[layer]), halves(k))
		s.values[layer] = append(slices.Clone(s.values[layer]), halves(v))
	}

	first := 0
	if l.Window > 0 {
		first = max(0, position+1-l.Window)
	}
	q := apply(block.Query, x, nil)
	attended, op := make([]float32, len(q)), ref.Attend{Cap: d.ScoreCap, Sinks: block.Sinks}
	for h := range l.Heads {
		query, at := q[h*dim:][:dim], h*l.KVHeads/l.Heads*dim
		ref.RotateHead(query, query, block.QueryNorm, d.Epsilon, turns)
		ref.ScaleQuery(query, ref.QueryScale(d.QueryScale, dim, int32(position)))
		op.Apply(attended[h*dim:][:dim], query, h, first, position+1, func(p int) (key, value []uint16) {
			return s.keys[layer][p][at : at+dim], s.values[layer][p][at : at+dim]
		})
	}
	if block.AttentionGate.Matrix != nil {
		return activated(ref.Sigmoid, apply(block.AttentionGate, x, nil), attended, nil)
	}
	return attended
}

// recur takes a position through a layer's convolution, and any delta net.
func (d naive) recur(s naiveState, layer int, x []float32) []float32 {
	r, m := d.Layer(layer).Recurrence, &d.Blocks[layer].Mixer
	in, gate := apply(m.In, x, nil), apply(m.OutGate, x, nil)
	if r.ValueHeads == 0 {
		in = activated(ref.Identity, in, apply(m.InGate, x, nil), nil)
	}
	s.inputs[layer] = append(slices.Clone(s.inputs[layer]), in)
	sums := make([]float32, len(in))
	for c := range sums {
		for tap, weight := range m.Convolution[c*r.Taps:][:r.Taps] {
			if position := len(s.inputs[layer]) - r.Taps + tap; position >= 0 {
				sums[c] += float32(weight * s.inputs[layer][position][c])
			}
		}
		sums[c] = ref.Tame(sums[c])
	}
	if r.ValueHeads == 0 {
		return activated(ref.Identity, sums, gate, nil)
	}

	state, read := make([]float32, r.KeyDim*r.Values()), make([]float32, r.Values())
	copy(state, s.deltas[layer])
	op := ref.Delta{Bias: m.DecayBias, Rate: m.DecayRate}
	op.Apply(r, read, activated(ref.SiLU, sums, nil, nil), apply(m.Beta, x, nil), apply(m.Decay, x, nil), state)
	s.deltas[layer] = state
	return activated(ref.SiLU, gate, d.norm(read, m.Norm, nil), nil)
}

func (d naive) layerEmbeddings(x []float32, token int32) [][]float32 {
	if d.LayerEmbeddingWidth == 0 {
		return nil
	}
	e := d.LayerEmbeddings
	row := scaled(embed(e.Table.Matrix, token), float32(math.Sqrt(float64(d.LayerEmbeddingWidth))))
	projected := scaled(apply(e.Projection, x, nil), float32(1/math.Sqrt(float64(d.Width))))
	return slices.Collect(slices.Chunk(scaled(d.norm(projected, e.Norm, row), 1/math.Sqrt2), d.LayerEmbeddingWidth))
}

func (d naive) feedForward(block *model.Block, x []float32) []float32 {
	normed, e := d.norm(x, block.FeedForwardNorm, nil), &block.Experts
	mlp := func(residual []float32) []float32 {
		return apply(block.Down, d.gate(apply(block.Gate, normed, nil), apply(block.Up, normed, nil)), residual)
	}
	return d.addResult(x, block.PostFeedForwardNorm, func(sum []float32) []float32 {
		if e.Norm != nil {
			routed := scaled(d.norm(x, e.RouterNorm, nil), float32(1/math.Sqrt(float64(d.Width))))
			return d.norm(d.experts(e, routed, d.norm(x, e.Norm, nil), nil), e.PostNorm, d.norm(mlp(nil), e.PostMLPNorm, sum))
		}
		if e.Router.Matrix != nil {
			sum = d.experts(e, normed, normed, sum)
		}
		if block.SharedGate.Matrix != nil {
			return activated(ref.Sigmoid, slices.Repeat(apply(block.SharedGate, normed, nil), d.Width), mlp(nil), sum)
		}
		if block.Down.Matrix != nil {
			sum = mlp(sum)
		}
		return sum
	})
}

func (d naive) experts(e *model.Experts, routed, x, residual []float32) []float32 {
	m, out := d.Mixture, make([]float32, len(x))
	op := ref.Experts{Gate: e.Gate, Up: e.Up, Down: e.Down, Activation: d.activation()}
	op.Routing = ref.Routing{Count: m.Experts, Used: m.Used, OverAll: m.OverAll, Scales: e.Scales}
	op.Apply(out, x, apply(e.Router, routed, nil), residual, readRow)
	return out
}

// add is addResult for a branch that ends in a product.
func (d naive) add(x, inner []float32, out model.Linear, gain []float32) []float32 {
	return d.addResult(x, gain, func(residual []float32) []float32 { return apply(out, inner, residual) })
}

// addResult is x and a branch's result, which is normed if there is a gain.
func (d naive) addResult(x, gain []float32, branch func(residual []float32) []float32) []float32 {
	if d.BranchScale != 0 {
		sum := make([]float32, len(x))
		(&ref.Gate{Activation: ref.Identity, Factor: d.BranchScale}).Apply(sum, branch(nil), nil, x)
		return sum
	}
	if gain == nil {
		return branch(x)
	}
	return d.norm(branch(nil), gain, x)
}

func (d naive) activation() ref.Activation {
	switch {
	case d.GELU:
		return ref.GELU
	case d.Mixture.Clamped:
		return ref.ClampedSwiGLU
	}
	return ref.SiLU
}

func (d naive) gate(x, up []float32) []float32 { return activated(d.activation(), x, up, nil) }

func activated(f ref.Activation, x, up, residual []float32) []float32 {
	(&ref.Gate{Activation: f, Factor: 1}).Apply(x, x, up, residual)
	return x
}

func (d naive) norm(x, gain, residual []float32) []float32 {
	out := make([]float32, len(x))
	(&ref.Norm{Gain: gain, Epsilon: d.Epsilon}).Apply(out, x, residual)
	return out
}

func embed(table *model.Matrix, token int32) []float32 {
	x := make([]float32, table.Cols)
	must(ref.EmbedRow(x, table, token, make([]byte, table.RowBytes())))
	return x
}

func scaled(x []float32, factor float32) []float32 {
	for i := range x {
		x[i] = ref.Tame(x[i] * factor)
	}
	return x
}

func apply(l model.Linear, x, residual []float32) []float32 {
	m := l.Matrix
	out, operands := make([]float32, m.Rows), []ref.Operand{ref.Prepare(x, m.Format)}
	for i := range out {
		ref.DotRow(out[i:i+1], m.Format, readRow(m, i), m.Cols, operands)
		if l.Bias != nil {
			out[i] += l.Bias[i]
		}
		if residual != nil {
			out[i] += residual[i]
		}
		out[i] = ref.Tame(out[i])
	}
	return out
}

func readRow(m *model.Matrix, i int) []byte {
	row := make([]byte, m.RowBytes())
	must(m.Read(row, i))
	return row
}

func halves(x []float32) []uint16 {
	out := make([]uint16, len(x))
	for i, v := range x {
		out[i] = quant.ToHalf(v)
	}
	return out
}

// must is for reading the suite's own matrices, which are in memory and finite.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

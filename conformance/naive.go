package conformance

import (
	"fmt"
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
	keys, values [][][]uint16 // [layer][position][KVHeads·HeadDim]
	logits       []float32
}

// after returns the state that follows some tokens.
func (d naive) after(tokens []int32) naiveState {
	if len(tokens) == 0 {
		return naiveState{keys: make([][][]uint16, d.Layers), values: make([][][]uint16, d.Layers)}
	}
	key, last := fmt.Sprint(tokens), len(tokens)-1
	if _, ok := d.seen[key]; !ok {
		d.seen[key] = d.step(d.after(tokens[:last]), tokens[last], last)
	}
	return d.seen[key]
}

func (d naive) step(before naiveState, token int32, position int) (after naiveState) {
	x, dim := make([]float32, d.Width), d.HeadDim
	must(ref.EmbedRow(x, d.Embedding, token, make([]byte, d.Embedding.RowBytes())))
	turns := make([]float32, dim)

	for layer, block := range d.Blocks {
		ref.NewFrequencies(d.Layer(layer).Rope, dim).Turns(turns, int32(position))
		normed := d.norm(x, block.AttentionNorm)
		q, k, v := apply(block.Query, normed, nil), apply(block.Key, normed, nil), apply(block.Value, normed, nil)
		for head := range slices.Chunk(k, dim) {
			ref.RotateHead(head, head, block.KeyNorm, d.Epsilon, turns)
		}
		keys := append(slices.Clone(before.keys[layer]), halves(k))
		values := append(slices.Clone(before.values[layer]), halves(v))
		after.keys, after.values = append(after.keys, keys), append(after.values, values)

		attended := make([]float32, len(q))
		for h := range d.Heads {
			query, at := q[h*dim:][:dim], h*d.KVHeads/d.Heads*dim
			ref.RotateHead(query, query, block.QueryNorm, d.Epsilon, turns)
			ref.ScaleQuery(query, ref.QueryScale(d.QueryScale, dim, int32(position)))
			ref.AttendHead(attended[h*dim:][:dim], query, 0, position+1, 0, func(p int) (key, value []uint16) {
				return keys[p][at : at+dim], values[p][at : at+dim]
			})
		}
		x = apply(block.Out, attended, x)

		normed = d.norm(x, block.FeedForwardNorm)
		gated := apply(block.Gate, normed, nil)
		(&ref.Gate{Activation: ref.SiLU}).Apply(gated, gated, apply(block.Up, normed, nil), nil)
		x = apply(block.Down, gated, x)
	}
	after.logits = apply(model.Linear{Matrix: d.Output}, d.norm(x, d.OutputNorm), nil)
	return after
}

func (d naive) norm(x, gain []float32) []float32 {
	out := make([]float32, len(x))
	ref.RMSNorm(out, x, gain, d.Epsilon)
	return out
}

func apply(l model.Linear, x, residual []float32) []float32 {
	m := l.Matrix
	out, row, operands := make([]float32, m.Rows), make([]byte, m.RowBytes()), []ref.Operand{ref.Prepare(x, m.Format)}
	for i := range out {
		must(m.Read(row, i))
		ref.DotRow(out[i:i+1], m.Format, row, m.Cols, operands)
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

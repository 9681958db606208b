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
	x := make([]float32, d.Width)
	must(ref.EmbedRow(x, d.Embedding, token, make([]byte, d.Embedding.RowBytes())))
	after.keys, after.values = slices.Clone(before.keys), slices.Clone(before.values)

	for layer, block := range d.Blocks {
		if d.Layer(layer).Kind != model.Stateless {
			x = apply(block.Out, d.attend(after, layer, d.norm(x, block.AttentionNorm), position), x)
		}

		normed := d.norm(x, block.FeedForwardNorm)
		gated := apply(block.Gate, normed, nil)
		(&ref.Gate{Activation: ref.SiLU}).Apply(gated, gated, apply(block.Up, normed, nil), nil)
		x = apply(block.Down, gated, x)
	}
	after.logits = apply(model.Linear{Matrix: d.Output}, d.norm(x, d.OutputNorm), nil)
	return after
}

// attend adds a position to a layer's share of the state, and attends from there.
func (d naive) attend(state naiveState, layer int, x []float32, position int) []float32 {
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
		for at := 0; at < len(k); at += dim {
			key, value := k[at:at+dim], v[at:at+dim]
			if ref.RotateHead(key, key, block.KeyNorm, d.Epsilon, turns); d.NormValues {
				copy(value, d.norm(value, slices.Repeat([]float32{1}, dim)))
			}
		}
		state.keys[layer] = append(slices.Clone(state.keys[layer]), halves(k))
		state.values[layer] = append(slices.Clone(state.values[layer]), halves(v))
	}

	first := 0
	if l.Window > 0 && position >= l.Window {
		first = position - l.Window + 1
	}
	q := apply(block.Query, x, nil)
	attended := make([]float32, len(q))
	for h := range l.Heads {
		query, at := q[h*dim:][:dim], h*l.KVHeads/l.Heads*dim
		ref.RotateHead(query, query, block.QueryNorm, d.Epsilon, turns)
		ref.ScaleQuery(query, ref.QueryScale(d.QueryScale, dim, int32(position)))
		ref.AttendHead(attended[h*dim:][:dim], query, first, position+1, d.ScoreCap, func(p int) (key, value []uint16) {
			return state.keys[layer][p][at : at+dim], state.values[layer][p][at : at+dim]
		})
	}
	return attended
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

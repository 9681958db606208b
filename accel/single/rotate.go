package single

import (
	"slices"

	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// rotary is what the host works out for each row, on behalf of all the Rotates
// that have the same settings: cosines, sines, and then the query's scale.
type rotary struct {
	rope        model.Rope
	scale       model.QueryScale
	dim         int
	frequencies ref.Frequencies
	before      int // words that the earlier ones take for a row
}

func (r *rotary) words() int { return r.dim + 1 }

func (r *rotary) write(turns []float32, position int32) {
	r.frequencies.Turns(turns, position)
	turns[r.dim] = ref.QueryScale(r.scale, r.dim, position)
}

// addRotary returns the index of an op's.
func (p *program) addRotary(op *ref.Rotate) int {
	dim := p.cache.Layers[op.Layer].HeadDim
	if i := slices.IndexFunc(p.ropes, func(r rotary) bool { return r.dim == dim && r.scale == op.Scale && r.rope.Equal(op.Rope) }); i >= 0 {
		return i
	}
	p.ropes = append(p.ropes, rotary{op.Rope, op.Scale, dim, ref.NewFrequencies(op.Rope, dim), p.turnWords()})
	return len(p.ropes) - 1
}

// turnWords is the size of all of a row's rotaries.
func (p *program) turnWords() (words int) {
	for i := range p.ropes {
		words += p.ropes[i].words()
	}
	return words
}

func (r *recorder) rotate(s *step, b *slab, op *ref.Rotate) {
	for _, h := range r.cache.layers[op.Layer] {
		k := r.rotation(s, b, h)
		groups := k.Ratio + one(op.Key != ref.None)
		r.launch(k.Launch(b.rows*h.heads*groups), cost{bytes: b.rows * h.heads * k.HeadDim * (8*k.Ratio + 12)})
	}
}

func (r *recorder) rotation(s *step, b *slab, h heads) gpu.Rotate {
	op := s.op.(*ref.Rotate)
	state, pool := r.cache.Layers[op.Layer], r.cache.PoolOf(op.Layer)
	return gpu.Rotate{
		Scratch: b.scratch.whole(), Gains: b.orScratch(s.vectors), Keys: h.keys.whole(), Values: h.values.whole(),
		Threads: kernel.GroupSize, NormAhead: r.ahead(state.HeadDim), NormsValues: one(op.ValueNorm != nil),
		CellWords: h.cellWords, Slots: r.cache.pools[pool].slots,
		HeadDim: state.HeadDim, KVHeads: state.KVHeads, Ratio: r.Shapes[op.Query].Width / state.HeadDim / state.KVHeads,
		FirstHead: h.firstHead, Heads: h.heads, Plane: h.plane, Records: b.recordsIn(pool), Turns: b.turns + b.rows*r.ropes[s.index].before,
		Rotated: r.at(op.Out), RawQuery: r.at(op.Query), Key: r.at(op.Key), Value: r.at(op.Value),
		QueryGain: s.offsets[0], KeyGain: s.offsets[1], ValueGain: s.offsets[2],
		Epsilon: bitsOf(op.Epsilon), Inverse: bitsOf(ref.Reciprocal(float32(state.HeadDim))),
	}
}

// one is a condition as the kernels take it.
func one(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

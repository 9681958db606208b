package cpu

import (
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// rotation holds each row's cosines and sines, which layers with the same
// rotary embedding share.
type rotation struct {
	rope  model.Rope
	dim   int
	turns []float32
}

// rowsInRotation is the number of rows in one item of a Rotate.
const rowsInRotation = 64

func (s *pass) rotate(op *ref.Rotate) func() {
	planes, dim := s.cache.layers[op.Layer], s.cache.Layers[op.Layer].HeadDim
	kvHeads := len(planes)
	group := s.tensors[op.Query].Width / dim / kvHeads
	queryNorm, keyNorm, valueNorm := paddedCopy(op.QueryNorm), paddedCopy(op.KeyNorm), paddedCopy(op.ValueNorm)

	// The kernels take heads that fill their lanes; the oracle does the others.
	whole := dim == padded(dim)
	turn := func(out, head, gain, turns []float32) {
		if !whole {
			ref.RotateHead(out, head, gain[:min(len(gain), dim)], op.Epsilon, turns)
			return
		}
		if gain != nil {
			s.norm(out, head, gain, dim, op.Epsilon)
			head = out
		}
		s.kernels.Rotate(out, head, turns)
	}
	head := func(t ref.Tensor, r, index int) []float32 { return s.tensors[t].Row(r)[index*dim:][:dim] }
	table, findTurns := s.turns(op, dim)

	// Items go by head, as Attend's do, so a thread finds there what it stored here.
	task := func(w *worker, item int) {
		runs := ceilDiv(len(s.batch.Rows), rowsInRotation)
		kvHead, first := item/runs, item%runs*rowsInRotation
		floats, halves := sized(&w.floats, padded(dim)), sized(&w.halves, padded(dim))
		clear(floats[dim:])
		for r := first; r < min(first+rowsInRotation, len(s.batch.Rows)); r++ {
			row, turns := &s.batch.Rows[r], table[r*dim:][:dim]
			scale := ref.QueryScale(op.Scale, dim, row.Position)
			for h := kvHead * group; h < (kvHead+1)*group; h++ {
				query := head(op.Out, r, h)
				if turn(query, head(op.Query, r, h), queryNorm, turns); whole {
					s.kernels.ScaleQuery(query, scale)
				} else {
					ref.ScaleQuery(query, scale)
				}
			}
			if op.Key == ref.None {
				continue
			}
			cached := &planes[kvHead]
			slot := s.batch.Slot(cached.pool, row, int(row.Position))
			turn(floats[:dim], head(op.Key, r, kvHead), keyNorm, turns)
			s.kernels.Halves(halves, floats)
			cached.storeKey(slot, halves)
			if copy(floats, head(op.Value, r, kvHead)); valueNorm != nil {
				s.norm(floats, floats, valueNorm, dim, op.Epsilon)
			}
			for chunk := range cached.chunks {
				s.kernels.Halves(cached.value(slot, chunk), floats[chunk*tile.MixWidth:])
			}
		}
	}
	return func() {
		findTurns()
		s.pool.run(kvHeads*ceilDiv(len(s.batch.Rows), rowsInRotation), task)
	}
}

// turns returns an op's cosines and sines, with a step that fills them in or
// does nothing if an earlier Rotate has.
func (s *pass) turns(op *ref.Rotate, dim int) (table []float32, fill func()) {
	if i := slices.IndexFunc(s.rotations, func(r rotation) bool { return r.dim == dim && r.rope.Equal(op.Rope) }); i >= 0 {
		return s.rotations[i].turns, func() {}
	}
	sized(&table, s.program.MaxRows*dim)
	s.rotations = append(s.rotations, rotation{op.Rope, dim, table})
	frequencies := ref.NewFrequencies(op.Rope, dim)
	return table, s.eachRow(op.Out, func(_ *worker, r int) { frequencies.Turns(table[r*dim:], s.batch.Rows[r].Position) })
}

package ref

import "github.com/lockstep/lockstep/internal/numeric/quant"

// scalarCache holds the cells in use, each as [head][key, value][HeadDim].
type scalarCache struct {
	*Cache
	cells map[scalarCell][]uint16

	convolutions scalarStates[[]float32]
	deltas       scalarStates[Change]
}

type scalarCell struct{ layer, slot int }

func (c scalarCache) cell(layer, slot int) []uint16 {
	cell := c.cells[scalarCell{layer, slot}]
	if cell == nil {
		cell = make([]uint16, c.Layers[layer].KVHeads*2*c.Layers[layer].HeadDim)
		c.cells[scalarCell{layer, slot}] = cell
	}
	return cell
}

func (c scalarCache) move(move Move) {
	for _, layer := range c.Held(move.Pool) {
		copy(c.cell(layer, int(move.To)), c.cell(layer, int(move.From)))
	}
}

// cached is the key and value that a row finds at a position, in one head of a layer.
func (s *pass) cached(row *Row, position, layer, head int) (key, value []uint16) {
	c, dim := s.cache, s.cache.Layers[layer].HeadDim
	both := c.cell(c.Holder(layer), s.batch.Slot(c.PoolOf(layer), row, position))[head*2*dim:]
	return both[:dim], both[dim:][:dim]
}

func (s *pass) rotate(op *Rotate) {
	dim := s.cache.Layers[op.Layer].HeadDim
	frequencies, turns := NewFrequencies(op.Rope, dim), make([]float32, dim)
	rotated, normed := make([]float32, dim), make([]float32, dim)
	for r := range s.batch.Rows {
		row := &s.batch.Rows[r]
		frequencies.Turns(turns, row.Position)
		for head := range s.tensors[op.Query].Width / dim {
			query := s.row(op.Out, r)[head*dim:][:dim]
			RotateHead(query, s.row(op.Query, r)[head*dim:][:dim], op.QueryNorm, op.Epsilon, turns)
			ScaleQuery(query, QueryScale(op.Scale, dim, row.Position))
		}
		for head := range len(s.row(op.Key, r)) / dim {
			RotateHead(rotated, s.row(op.Key, r)[head*dim:][:dim], op.KeyNorm, op.Epsilon, turns)
			if copy(normed, s.row(op.Value, r)[head*dim:]); op.ValueNorm != nil {
				RMSNorm(normed, normed, op.ValueNorm, op.Epsilon)
			}
			key, value := s.cached(row, int(row.Position), op.Layer, head)
			for i := range dim {
				key[i], value[i] = quant.ToHalf(rotated[i]), quant.ToHalf(normed[i])
			}
		}
	}
}

func (s *pass) attend(op *Attend) {
	state := s.cache.Layers[op.Layer]
	dim, heads := state.HeadDim, s.tensors[op.Query].Width/state.HeadDim
	for r := range s.batch.Rows {
		row := &s.batch.Rows[r]
		for head := range heads {
			op.Apply(s.row(op.Out, r)[head*dim:][:dim], s.row(op.Query, r)[head*dim:][:dim], head, row.First(state.Window), row.End(op.Ahead),
				func(position int) (key, value []uint16) {
					return s.cached(row, position, op.Layer, head/(heads/state.KVHeads))
				})
		}
	}
}

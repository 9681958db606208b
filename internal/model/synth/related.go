package synth

import (
	"math"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Quantized returns m with its matrices rounded to a format that can be
// quantized to. As a draft for m, Q4_0 is right most of the time.
func Quantized(m *model.Model, format quant.Format) *model.Model {
	return mapMatrices(m, func(from *model.Matrix) *model.Matrix { return model.Converted(from, format) })
}

// Perturbed returns m with noise added to each matrix, amount times as strong
// as its weights. It drafts for m less well as amount grows from 0 to 1.
// Quantized matrices become Q8_0.
func Perturbed(m *model.Model, seed uint64, amount float32) *model.Model {
	return mapMatrices(m, func(from *model.Matrix) *model.Matrix {
		to := *from
		if !to.Format.IsFloat() {
			to.Format = quant.Q8_0
		}
		to.Source = &noisyRows{
			from: from, format: to.Format, seed: seedFor(from.Name+" noise", seed), amount: amount,
			stored: make([]byte, quant.F32.Bytes(from.Cols)), row: make([]float32, from.Cols), noise: make([]float32, from.Cols),
		}
		return &to
	})
}

// mapMatrices returns a copy of m with each matrix replaced, except for routers.
func mapMatrices(m *model.Model, replace func(*model.Matrix) *model.Matrix) *model.Model {
	c := *m
	c.Output = replace(m.Output)
	c.Embedding = c.Output
	if m.Embedding != m.Output {
		c.Embedding = replace(m.Embedding)
	}
	c.Blocks = slices.Clone(m.Blocks)
	for _, w := range c.Weights() {
		for _, part := range w.Parts {
			if !w.Router {
				part.Matrix = replace(part.Matrix)
			}
		}
	}
	return &c
}

type noisyRows struct {
	from   *model.Matrix
	format quant.Format
	seed   uint64
	amount float32

	lock       sync.Mutex // for the scratch below
	stored     []byte
	row, noise []float32
}

func (n *noisyRows) ReadRows(dst []byte, first int) error {
	n.lock.Lock()
	defer n.lock.Unlock()
	for row := first; len(dst) > 0; row, dst = row+1, dst[n.format.Bytes(n.from.Cols):] {
		if err := n.from.Read(n.stored[:n.from.RowBytes()], row); err != nil {
			return err
		}
		n.from.Format.Dequantize(n.row, n.stored)
		var squares float32
		for _, w := range n.row {
			squares += float32(w * w)
		}
		spread := float32(math.Sqrt(float64(squares / float32(len(n.row)))))
		quant.F32.Random(n.stored, n.seed+uint64(row), n.amount*spread)
		quant.F32.Dequantize(n.noise, n.stored)
		for i := range n.row {
			n.row[i] += n.noise[i]
		}
		n.format.Quantize(dst, n.row)
	}
	return nil
}

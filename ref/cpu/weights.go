package cpu

import (
	"context"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/tile"
)

// matrix is a model.Matrix, packed.
type matrix struct {
	*model.Matrix
	layout       tile.Layout
	tiles, steps int
	tileBytes    int
	data         []byte
	kernels      []func(*tile.Product)
}

// readBytes is how much of a matrix a thread reads at a time: enough to make
// system calls rare, and little enough to stay in its cache while it packs.
const readBytes = 512 << 10

// pack reads the matrices into one region, in the order of their use, so that
// prefetching past the end of one begins the next.
func (m *machine) pack(ctx context.Context, sources []*model.Matrix) error {
	type job struct {
		*matrix
		first, end int // tiles
	}
	var jobs []job
	var size int64
	m.matrices = map[*model.Matrix]*matrix{}
	for _, source := range sources {
		x := &matrix{Matrix: source, layout: tile.LayoutOf(source.Format), kernels: m.kernels.Multiply[source.Format]}
		x.tiles, x.steps = ceilDiv(source.Rows, tile.Rows), x.layout.Operand.Steps(source.Cols)
		x.tileBytes = x.steps * x.layout.Bytes
		m.matrices[source], size = x, size+x.bytes()
		for first, count := 0, max(readBytes/x.tileBytes, 1); first < x.tiles; first += count {
			jobs = append(jobs, job{x, first, min(first+count, x.tiles)})
		}
	}
	region, err := m.arena.Allocate(size, true)
	if err != nil {
		return err
	}
	for _, source := range sources {
		x := m.matrices[source]
		x.data, region = region[:x.bytes()], region[x.bytes():]
	}

	m.pool.run(len(jobs), func(w *worker, item int) {
		if m.fail(ctx.Err()); m.failure.Load() == nil {
			m.fail(jobs[item].pack(w, jobs[item].first, jobs[item].end))
		}
	})
	return m.takeFailure()
}

// bytes is the matrix's size, in whole vectors so that the next is aligned.
func (x *matrix) bytes() int64 {
	return (int64(x.tiles)*int64(x.tileBytes) + tile.VectorBytes - 1) &^ (tile.VectorBytes - 1)
}

func (x *matrix) pack(w *worker, first, end int) error {
	rows := sized(&w.bytes, (min(end*tile.Rows, x.Rows)-first*tile.Rows)*x.RowBytes())
	if err := x.Read(rows, first*tile.Rows); err != nil {
		return err
	}
	for t := first; t < end; t++ {
		own := min(tile.Rows*x.RowBytes(), len(rows))
		x.layout.Pack(x.data[t*x.tileBytes:], rows[:own], x.Format, x.Cols)
		rows = rows[own:]
	}
	return nil
}

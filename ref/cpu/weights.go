package cpu

import (
	"context"
	"math/bits"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/tile"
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
// system calls rare, and little enough to stay in its cache while it hashes and packs.
const readBytes = 320 << 10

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
		x := &matrix{Matrix: model.WithQuantizers(source, m.kernels.Quantize)}
		x.layout, x.kernels = tile.LayoutOf(source.Format), m.kernels.Multiply[source.Format]
		x.tiles, x.steps = ceilDiv(source.Rows, tile.Rows), x.layout.Operand.Steps(source.Cols)
		x.tileBytes = x.steps * x.layout.Bytes
		m.matrices[source], size = x, size+x.bytes()
		count := 1 << bits.Len(uint(readBytes/x.tileBytes/2)) // a power of two, so as not to cut a head whose rows are reordered
		for first := 0; first < x.tiles; first += count {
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
			m.fail(m.packTiles(w, jobs[item].matrix, jobs[item].first, jobs[item].end))
		}
	})
	return m.takeFailure()
}

// bytes is the matrix's size, in whole vectors so that the next is aligned.
func (x *matrix) bytes() int64 {
	return (int64(x.tiles)*int64(x.tileBytes) + tile.VectorBytes - 1) &^ (tile.VectorBytes - 1)
}

// packTiles reads some of a matrix's tiles. Rows past its last are zeros.
func (m *machine) packTiles(w *worker, x *matrix, first, end int) error {
	sourceBytes := tile.Rows * x.RowBytes()
	rows := sized(&w.bytes, (end-first)*sourceBytes)
	present := min(len(rows), (x.Rows-first*tile.Rows)*x.RowBytes())
	clear(rows[present:])
	if err := x.Read(rows[:present], first*tile.Rows); err != nil {
		return err
	}
	kernel := m.kernels.Pack[x.Format]
	for t := first; t < end; t, rows = t+1, rows[sourceBytes:] {
		if dst := x.data[t*x.tileBytes:][:x.tileBytes]; kernel != nil {
			kernel(dst, rows[:sourceBytes])
		} else {
			tile.Pack(dst, rows[:sourceBytes], x.Format)
		}
	}
	return nil
}

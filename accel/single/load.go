package single

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// loadWords is how much is packed on the host before it is written.
const loadWords = driver.StagingSize / 4

// Load allocates all that the programs need, but for the growth of their caches, and brings in their weights.
func (d *Device) Load(ctx context.Context, programs []*ref.Program, limits driver.Limits) (*Machine, error) {
	l, err := newLayout(programs, limits)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.Name, err)
	}
	for _, c := range l.caches {
		c.startSmall()
	}
	m := &Machine{device: d, layout: l}
	d.turn.Lock()
	err = m.load(ctx, programs)
	d.turn.Unlock()
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.words, m.bytes = nil, nil
	m.guess()
	return m, nil
}

func (m *Machine) load(ctx context.Context, programs []*ref.Program) error {
	for _, b := range m.layout.buffers() {
		handle, err := m.device.driver.NewBuffer(4*int64(b.words), b.memory)
		if err != nil {
			return fmt.Errorf("%s refused a buffer of %s that was planned to fit: %w; %s", m.device.Name, ref.Size(4*int64(b.words)), err, lessMemory)
		}
		if b.handle = handle; b.contents != nil {
			if err := m.write(b, 0, bytesOf(slices.Concat(b.contents...))); err != nil {
				return err
			}
		}
	}
	for _, store := range ref.Stores(programs) {
		for _, piece := range m.layout.stores[store] {
			if err := m.write(piece.buffer, piece.at, make([]byte, 4*piece.count*store.Width)); err != nil {
				return err
			}
		}
	}
	for _, matrix := range ref.Matrices(programs) {
		for _, piece := range m.layout.matrices[matrix] {
			if err := m.loadPiece(ctx, matrix, piece); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Machine) loadPiece(ctx context.Context, matrix *model.Matrix, p piece) error {
	packing := kernel.PackingOf(matrix.Format)
	tileWords, size := packing.TileWords(matrix.Cols), matrix.RowBytes()
	each := max(loadWords/tileWords, 1) * kernel.Tile
	for first := 0; first < p.count; first += each {
		rows := min(each, p.count-first)
		share := roundUp(over(rows, runtime.GOMAXPROCS(0)), model.LeafRows)
		errs, room := make([]error, over(rows, share)), (share+model.LeafRows)*size
		m.words, m.bytes = resized(m.words, over(rows, kernel.Tile)*tileWords), resized(m.bytes, len(errs)*room)
		var group sync.WaitGroup
		for i := range errs {
			group.Go(func() {
				from, to := i*share, min((i+1)*share, rows)
				start, end := p.first+first+from, p.first+first+to
				low, high := start-start%model.LeafRows, min(roundUp(end, model.LeafRows), matrix.Rows) // whole leaves, for the hash
				leaves := m.bytes[i*room:][:(high-low)*size]
				if errs[i] = matrix.Read(leaves, low); errs[i] == nil {
					raw := leaves[(start-low)*size : (end-low)*size]
					kernel.Pack(m.words[from/kernel.Tile*tileWords:over(to, kernel.Tile)*tileWords], raw, matrix.Format, matrix.Cols)
				}
			})
		}
		group.Wait()
		for _, err := range append(errs, ctx.Err()) {
			if err != nil {
				return err
			}
		}
		if err := m.write(p.buffer, p.at+first/kernel.Tile*tileWords, bytesOf(m.words)); err != nil {
			return err
		}
	}
	return nil
}

func (m *Machine) write(b *buffer, at int, data []byte) error {
	return m.failed(m.device.driver.Write(b.handle, 4*int64(at), data))
}

package single

import (
	"fmt"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// shelf is the buffers that have a part of every snapshot, or of every entry, one after another.
type shelf struct {
	planned int
	count   int // as planned while memory is laid out, and then as allocated so far
	buffers []*buffer
}

func (s *shelf) add(l *layout, words int) *buffer {
	s.buffers = append(s.buffers, newBuffer(&l.cached, driver.Local, s.count*words))
	return s.buffers[len(s.buffers)-1]
}

// bank keeps the state of some of a convolution's channels, or of a delta net's value heads.
type bank struct {
	snapshots, journal *buffer
	first, count       int
}

// recurrence is a recurrent layer's part of a cache.
type recurrence struct{ convolution, delta []bank }

func (l *layout) addRecurrent(c *cache) (err error) {
	snapshots, entries := carry+1+c.SnapshotCount(), max(c.EntryCount(), 1)
	c.snapshots, c.journal = shelf{planned: snapshots, count: snapshots}, shelf{planned: entries, count: entries}
	c.recurrences = make([]recurrence, len(c.Layers))
	for layer, state := range c.Layers {
		r, banks := state.Recurrence, &c.recurrences[layer]
		if banks.convolution, err = l.addBanks(c, "channel", r.Channels, r.Taps-1, 1); err != nil {
			return err
		}
		if banks.delta, err = l.addBanks(c, "head", r.ValueHeads, r.KeyDim*r.ValueDim, kernel.HeadKey+r.KeyDim+r.ValueDim); err != nil {
			return err
		}
	}
	return nil
}

// addBanks cuts a state by its units, each of which has so many words in a snapshot and in an entry.
func (l *layout) addBanks(c *cache, unit string, units, snapshotWords, entryWords int) (banks []bank, err error) {
	if units == 0 {
		return nil, nil
	}
	words := max(c.snapshots.planned*snapshotWords, c.journal.planned*entryWords)
	if err := l.fit(words, fmt.Sprintf("one %s's recurrent state", unit), ""); err != nil {
		return nil, err
	}
	each := over(units, over(units, l.limit/words))
	for first := 0; first < units; first += each {
		count := min(each, units-first)
		banks = append(banks, bank{c.snapshots.add(l, count*snapshotWords), c.journal.add(l, count*entryWords), first, count})
	}
	return banks, nil
}

func (r *recorder) convolve(s *step, current *slab, op *ref.Convolve) {
	shape := r.cache.Layers[op.Layer].Recurrence
	for _, bank := range r.cache.recurrences[op.Layer].convolution {
		r.eachLeg(current, func(b *slab, starts, stretches int) {
			r.launch(gpu.Convolve{
				Threads: kernel.GroupSize,
				Scratch: b.scratch.whole(), Snapshots: bank.snapshots.whole(), Journal: bank.journal.whole(), Weights: s.vectors.whole(),
				Walks: b.walks, Starts: starts, Columns: bank.count, First: bank.first,
				Taps: shape.Taps, Channels: shape.Channels, X: r.at(op.X), Out: r.at(op.Out), Activation: int(op.Activation),
			}.Launch(stretches*over(bank.count, kernel.GroupSize)), cost{
				work: b.rows * bank.count * shape.Taps, bytes: 2 * 4 * bank.count * (b.rows + stretches*(shape.Taps-1)),
			})
		})
	}
}

// headWords is the size of a row's record for one value head.
func headWords(shape model.Recurrence) int { return kernel.HeadKey + 2*shape.KeyDim }

func (r *recorder) delta(s *step, current *slab, op *ref.Delta) {
	shape := r.cache.Layers[op.Layer].Recurrence
	query, key := ref.DeltaNorms(shape.KeyDim)
	dims, unroll := shape.KeyDim, shape.KeyDim
	if r.plain {
		dims, unroll = model.MaxDeltaDim, 4
	}
	for _, bank := range r.cache.recurrences[op.Layer].delta {
		heads, columns := current.rows*bank.count, bank.count*shape.ValueDim
		r.launch(gpu.DeltaRecords{
			Threads: kernel.GroupSize, NormAhead: r.ahead(shape.KeyDim),
			Scratch: current.scratch.whole(), Journal: bank.journal.whole(), Vectors: s.vectors.whole(), Walks: current.walks,
			KeyDim: shape.KeyDim, ValueDim: shape.ValueDim, KeyHeads: shape.KeyHeads, ValueHeads: shape.ValueHeads, FirstHead: bank.first, Heads: bank.count,
			X: r.at(op.X), Beta: r.at(op.Beta), Decay: r.at(op.Decay), Records: r.scratch.heads,
			Epsilon: bitsOf(key.Epsilon), Inverse: bitsOf(ref.Reciprocal(float32(shape.KeyDim))), QueryGain: bitsOf(query.Gain[0]), KeyGain: bitsOf(key.Gain[0]),
		}.Launch(heads), cost{bytes: 2 * 4 * heads * headWords(shape)})

		r.eachLeg(current, func(b *slab, starts, stretches int) {
			r.launch(gpu.Delta{
				Threads: kernel.GroupSize, Dims: dims, Unroll: unroll,
				Scratch: b.scratch.whole(), Snapshots: bank.snapshots.whole(), Journal: bank.journal.whole(), Walks: b.walks, Starts: starts, Columns: columns,
				KeyDim: shape.KeyDim, ValueDim: shape.ValueDim, KeyHeads: shape.KeyHeads, ValueHeads: shape.ValueHeads, FirstHead: bank.first, Heads: bank.count,
				X: r.at(op.X), Out: r.at(op.Out), Records: r.scratch.heads,
			}.Launch(stretches*over(columns, kernel.GroupSize)), cost{
				work: 4 * b.rows * columns * shape.KeyDim, bytes: 2 * 4 * columns * (b.rows + stretches*shape.KeyDim),
			})
		})
	}
}

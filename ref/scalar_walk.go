package ref

import (
	"fmt"
	"slices"
)

// scalarPlace is a layer's part of a snapshot or an entry.
type scalarPlace struct {
	layer int
	place int32
}

// scalarStates is what one kind of op keeps in the cache. An entry is an E.
type scalarStates[E any] struct {
	snapshots map[scalarPlace][]float32
	journal   map[scalarPlace]E
}

func newScalarStates[E any]() scalarStates[E] {
	return scalarStates[E]{map[scalarPlace][]float32{}, map[scalarPlace]E{}}
}

// walk takes a layer through the walks, on a state of the given size. To read
// what was never written is an error here; another backend may find anything.
func (s scalarStates[E]) walk(walks []Walk, layer, size int, advance func(state []float32, row int) E, replay func(state []float32, entry E)) error {
	state := make([]float32, size)
	for _, step := range slices.Concat(walks...) {
		at := scalarPlace{layer, step.Place}
		snapshot, saved := s.snapshots[at]
		entry, written := s.journal[at]
		switch {
		case step.Kind == Advance:
			s.journal[at] = advance(state, int(step.Row))
		case step.Kind == Save:
			s.snapshots[at] = slices.Clone(state)
		case step.Kind == Load && step.Place == Nowhere:
			clear(state)
		case step.Kind == Load && saved:
			copy(state, snapshot)
		case step.Kind == Replay && written:
			replay(state, entry)
		default:
			return fmt.Errorf("the step %+v reads what no batch has written", step)
		}
	}
	return nil
}

func (s *pass) convolve(op *Convolve) error {
	r := s.cache.Layers[op.Layer].Recurrence
	shift := func(past, x []float32) { copy(past[copy(past, past[len(x):]):], x) }
	return s.cache.convolutions.walk(s.batch.Walks, op.Layer, (r.Taps-1)*r.Channels, func(past []float32, row int) []float32 {
		x := slices.Clone(s.row(op.X, row))
		op.Apply(s.row(op.Out, row), x, past)
		shift(past, x)
		return x
	}, shift)
}

func (s *pass) delta(op *Delta) error {
	r := s.cache.Layers[op.Layer].Recurrence
	return s.cache.deltas.walk(s.batch.Walks, op.Layer, r.KeyDim*r.Values(), func(state []float32, row int) Change {
		return op.Apply(r, s.row(op.Out, row), s.row(op.X, row), s.row(op.Beta, row), s.row(op.Decay, row), state)
	}, func(state []float32, c Change) { c.Apply(r, state) })
}

package cpu

import (
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// states holds what a cache's recurrent layers keep.
type states struct {
	snapshots, journal places
	parts              []stateParts // by layer
	entries            []int32      // the one that each row of the batch writes, or ref.Nowhere
}

// places is the snapshots or the entries, each with a part for every layer.
type places struct {
	mapped [][]float32 // nil until a batch names it
	size   int
}

// stateParts is where a layer's parts start. A delta net's state is cut into
// blocks of ref.Lanes columns, each of which lies as [key][column].
type stateParts struct {
	inputs, blocks                   int // in a snapshot
	input, decays, keys, corrections int // in an entry
}

func newStates(c *ref.Cache) *states {
	s := &states{parts: make([]stateParts, len(c.Layers))}
	s.snapshots.mapped, s.journal.mapped = make([][]float32, c.SnapshotCount()), make([][]float32, c.EntryCount())
	for layer, state := range c.Layers {
		if r := state.Recurrence; state.Kind == model.Recurrent {
			columns := r.ValueHeads * padded(r.ValueDim)
			s.parts[layer] = stateParts{
				inputs: s.snapshots.add((r.Taps - 1) * padded(r.Channels)), blocks: s.snapshots.add(r.KeyDim * columns),
				input: s.journal.add(r.Channels), decays: s.journal.add(r.ValueHeads), keys: s.journal.add(r.Keys()), corrections: s.journal.add(columns),
			}
		}
	}
	return s
}

// add makes room for so many more floats in each place, and returns where they start.
func (p *places) add(floats int) (at int) {
	at, p.size = p.size, p.size+padded(floats)
	return at
}

// reserve maps the places that a batch's walks name.
func (s *states) reserve(arena *host.Arena, b *ref.Batch) error {
	s.entries = resized(s.entries, len(b.Rows))
	for _, walk := range b.Walks {
		for _, step := range walk {
			p := &s.journal
			switch step.Kind {
			case ref.Load, ref.Save:
				p = &s.snapshots
			case ref.Advance:
				s.entries[step.Row] = step.Place
			}
			if step.Place == ref.Nowhere {
				continue
			}
			if err := p.reserve(arena, int(step.Place), int(step.Place)+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *places) reserve(arena *host.Arena, first, end int) error {
	for place := first; place < end; place++ {
		if p.mapped[place] != nil {
			continue
		}
		memory, err := extend(arena, 4*int64(p.size), place == 0)
		if err != nil {
			return err
		}
		p.mapped[place] = host.View[float32](memory)
	}
	return nil
}

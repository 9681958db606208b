package ref

import "fmt"

// Walk tells the recurrent layers what to do for one sequence. Each layer takes
// the steps in order, on a working state that lasts only for the walk.
//
// A cache keeps two things for such layers. A snapshot is their whole state at
// one position. An entry of the journal is the little that it takes to repeat
// one row's change to a state. The rows of a draft leave entries and no
// snapshot, and those that are accepted are replayed in the sequence's next walk.
//
// A walk starts with a Load, and a batch's walks advance by each of its rows once.
// They may run in any order, or at once: a snapshot that one saves is not used by
// another. An entry is written at most once in a batch, and then is replayed
// only later in the same walk.
type Walk []Step

// Step is one step of a Walk.
type Step struct {
	Kind StepKind
	// Place is a snapshot or an entry, as the kind says, or Nowhere.
	Place int32
	Row   int32 // of the batch, for Advance
}

// StepKind is what a Step does.
type StepKind uint8

// The kinds of step.
const (
	Load    StepKind = iota // the state becomes a snapshot's; from Nowhere, that of an empty text, which is zeros
	Advance                 // the state takes in a row and gives its result. The change is written to an entry, unless that is Nowhere.
	Replay                  // the state changes as an entry says, to the bits that Advance left
	Save                    // the state is copied to a snapshot
)

// Nowhere stands for no snapshot and no entry.
const Nowhere = -1

// LoneWalk is the walk of rows that continue a text, in a cache that holds only that one.
func LoneWalk(rows []Row) []Walk {
	if len(rows) == 0 {
		return nil
	}
	walk := Walk{{Kind: Load}}
	if rows[0].Position == 0 {
		walk[0].Place = Nowhere
	}
	for r := range int32(len(rows)) {
		walk = append(walk, Step{Advance, Nowhere, r})
	}
	return []Walk{append(walk, Step{Kind: Save})}
}

// checkWalks refuses walks that leave the cache, or whose results could depend on a backend's order of work.
func (c *Cache) checkWalks(b *Batch) error {
	if len(b.Rows) == 0 && len(b.Walks) > 0 {
		return fmt.Errorf("a batch without rows has %d walks", len(b.Walks))
	}
	var room [1024]usage // which spares all but the largest passes an allocation
	rows, snapshots := len(b.Rows), c.SnapshotCount()
	uses := append(room[:0], make([]usage, rows+snapshots+c.EntryCount())...)
	advanced := 0
	for w, walk := range b.Walks {
		if len(walk) == 0 || walk[0].Kind != Load {
			return fmt.Errorf("walk %d does not start with a load", w)
		}
		for i, step := range walk {
			if !step.allowed(int32(w+1), uses[:rows], uses[rows:rows+snapshots], uses[rows+snapshots:]) {
				return fmt.Errorf("step %d of walk %d, %+v, is out of range or out of turn", i, w, step)
			}
			if step.Kind == Advance {
				advanced++
			}
		}
	}
	if advanced != rows {
		return fmt.Errorf("the walks advance by %d of a batch's %d rows", advanced, rows)
	}
	return nil
}

// usage has the first walk that has read something and the one that has written it, counted from 1.
type usage struct{ reader, writer int32 }

func (u *usage) read(walk int32) bool {
	if u.reader == 0 {
		u.reader = walk
	}
	return u.writer == 0 || u.writer == walk
}

func (u *usage) write(walk int32) bool {
	alone := u.read(walk) && u.reader == walk
	u.writer = walk
	return alone
}

func (u *usage) writeFirst(walk int32) bool { return *u == usage{} && u.write(walk) }

func (s Step) allowed(walk int32, rows, snapshots, entries []usage) bool {
	switch s.Kind {
	case Load:
		return s.Place == Nowhere || within(s.Place, len(snapshots)) && snapshots[s.Place].read(walk)
	case Advance:
		return within(s.Row, len(rows)) && rows[s.Row].writeFirst(walk) &&
			(s.Place == Nowhere || within(s.Place, len(entries)) && entries[s.Place].writeFirst(walk))
	case Replay:
		return within(s.Place, len(entries)) && entries[s.Place].read(walk)
	case Save:
		return within(s.Place, len(snapshots)) && snapshots[s.Place].write(walk)
	}
	return false
}

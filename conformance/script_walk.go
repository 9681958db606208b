package conformance

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// A script's sequences have snapshots of their own, and each row of a tree an entry.
const (
	scriptSnapshots = 3 // for each sequence
	scriptEntries   = scriptPasses * scriptRows
)

// walker writes a sequence's walks.
type walker struct {
	snapshots []int32 // that it may save to
	saved     int32   // which has the committed tokens, but for those owed
	owed      []int32 // entries
	walk      ref.Walk
	at        []int32 // the entries that the working state has taken in since it was saved or loaded
	unsaved   bool    // it has taken in committed rows, too
}

// planWalks sizes the cache's snapshots and journal, and deals them out.
func (s *script) planWalks(cache *ref.Cache) {
	if !cache.Recurrent() {
		return
	}
	cache.Snapshots.Least, cache.Journal.Least = scriptSequences*scriptSnapshots, scriptEntries
	for i, snapshot := range s.Perm(cache.Snapshots.Least) {
		w := &s.sequences[i%scriptSequences].walker
		w.snapshots, w.saved = append(w.snapshots, int32(snapshot)), ref.Nowhere
	}
	s.entries = s.Perm(scriptEntries)
}

// advance walks a row whose ancestors in a tree have left the given entries. It
// returns the row's own entry, which a committed row does not have.
func (s *script) advance(w *walker, row int, ancestors []int32, committed bool) (entry int32) {
	if w.snapshots == nil {
		return ref.Nowhere
	}
	if !committed {
		s.save(w)
	}
	path := slices.Concat(w.owed, ancestors)
	if len(w.walk) == 0 || len(w.at) > len(path) || !slices.Equal(w.at, path[:len(w.at)]) {
		w.walk, w.at = append(w.walk, ref.Step{Kind: ref.Load, Place: w.saved}), nil
	}
	for _, entry := range path[len(w.at):] {
		w.walk = append(w.walk, ref.Step{Kind: ref.Replay, Place: entry})
	}
	if committed {
		entry, w.owed, w.at, w.unsaved = ref.Nowhere, nil, nil, true
	} else {
		entry, s.entries = int32(s.entries[0]), s.entries[1:]
		w.at = append(path, entry)
	}
	w.walk = append(w.walk, ref.Step{Kind: ref.Advance, Place: entry, Row: int32(row)})
	if s.IntN(8) == 0 {
		s.save(w)
	}
	return entry
}

func (s *script) save(w *walker) {
	if w.unsaved {
		w.saved, w.unsaved = w.snapshots[s.IntN(len(w.snapshots))], false
		w.walk = append(w.walk, ref.Step{Kind: ref.Save, Place: w.saved})
	}
}

// endWalks hands the walks to their batch.
func (s *script) endWalks(batch *ref.Batch) {
	for i := range s.sequences {
		if w := &s.sequences[i].walker; len(w.walk) > 0 {
			s.save(w)
			batch.Walks, w.walk = append(batch.Walks, w.walk), nil
		}
	}
}

package draft

import (
	"cmp"
	"slices"
)

// maxEntries bounds a successorTable. A full one drops the half that it has left alone for longest.
const maxEntries = 1 << 17

// successorTable has the tokens that the target thought likely after each context. Its zero value is empty.
type successorTable struct {
	entries []entry
	places  map[uint64]int32 // by key
	filings uint64
}

type entry struct {
	key        uint64
	filed      uint64 // when, in filings
	rows       float32
	successors [successors]successor
}

type successor struct {
	token       int32
	probability float32
}

// bytes is an upper estimate, with the map's share.
func (s *successorTable) bytes() int { return 128 * cap(s.entries) }

// find returns a context's entry, or nil.
func (s *successorTable) find(key uint64) *entry {
	if place, found := s.places[key]; found {
		return &s.entries[place]
	}
	return nil
}

// update returns a context's entry, which may be new, and makes it the latest. It holds until the next call.
func (s *successorTable) update(key uint64) *entry {
	e := s.find(key)
	if e == nil {
		if s.places == nil || len(s.entries) == maxEntries {
			s.set(s.latest(maxEntries / 2))
		}
		s.places[key], s.entries = int32(len(s.entries)), append(s.entries, entry{key: key})
		e = &s.entries[len(s.entries)-1]
	}
	s.filings++
	e.filed = s.filings
	return e
}

// latest copies up to so many of the entries that were updated last, oldest first.
func (s *successorTable) latest(count int) []entry {
	order := make([]int32, len(s.entries))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Compare(s.entries[a].filed, s.entries[b].filed) })
	entries := make([]entry, min(count, len(order)))
	for i, place := range tail(order, count) {
		entries[i] = s.entries[place]
	}
	return entries
}

// set replaces the entries by some that are listed oldest first.
func (s *successorTable) set(entries []entry) {
	*s = successorTable{entries: entries, places: make(map[uint64]int32, len(entries)), filings: uint64(len(entries))}
	for i := range entries {
		s.places[entries[i].key], entries[i].filed = int32(i), uint64(i)
	}
}

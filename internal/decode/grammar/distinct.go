package grammar

import (
	"hash/maphash"
	"slices"
	"strings"
)

// No automaton of a useful size can keep the items of an array distinct, so a thread remembers them.

// memory is the texts that a thread has taken in the current array or object. It is immutable.
type memory struct {
	used  []string // sorted
	rule  ref      // of the text that is being taken, or deadEnd between texts
	text  string   // so far
	rival []string // those of used that begin with text
	id    fingerprint
}

// distinct calls a rule for a text that this array or object has not yet had. The rule must not itself use distinct.
func (b *builder) distinct(rule, next ref) ref {
	return b.add(node{op: opRecord, item: rule, next: b.call(rule, b.add(node{op: opRemember, next: next}))})
}

// ifUnused goes on only if the rule has a text left for distinct.
func (b *builder) ifUnused(rule, next ref) ref {
	return b.add(node{op: opIfUnused, item: rule, next: next})
}

// demand says how many texts a rule must have, so that a reply that needs them all meets no dead end.
type demand struct {
	rule           ref
	count          int32
	place, subject string
}

func (c *compiler) needDistinct(at *value, rule ref, count int32) {
	c.demands = append(c.demands, demand{rule, count, at.place(), c.subject})
}

// checkDemands counts the texts of each rule by length. Every prefix leads to at least one.
func (b *builder) checkDemands() {
	if len(b.demands) == 0 || b.err != nil {
		return
	}
	m := newMachine(b.nodes, nil)
	for _, d := range b.demands {
		ended, prefixes := 0, map[*State]int{m.state([]thread{{at: d.rule}}): 1}
		for open := 0; b.nodes[d.rule].live && ended+open < int(d.count) && b.spend(16*len(prefixes)); {
			if len(prefixes) == 0 {
				b.subject = d.subject
				b.failf("%s needs %d different values, and there are only %d; ask for fewer", d.place, d.count, ended)
			}
			longer := map[*State]int{}
			open = 0
			for s, n := range prefixes {
				if s.mayEnd {
					ended += n
				}
				for c := range 256 {
					if after := m.step(s, byte(c), false); after != m.dead {
						longer[after] += n
						open += n
					}
				}
			}
			prefixes = longer
		}
	}
}

func (m *machine) changed(before memory, event int32) *memory {
	type link struct {
		before fingerprint
		event  int32
	}
	l := link{before.id, event}
	before.id = fingerprint{maphash.Comparable(m.seeds[0], l), maphash.Comparable(m.seeds[1], l)}
	return &before
}

func (r *memory) isRecording() bool { return r != nil && r.rule != deadEnd }

// recall runs one of the operations on memory, and reports whether the thread goes on.
func (m *machine) recall(n *node, r *memory) (*memory, bool) {
	switch {
	case n.op == opRecord && r == nil:
		return m.changed(memory{rule: n.item}, -int32(n.item)), true
	case n.op == opRecord:
		return m.changed(memory{used: r.used, rule: n.item, rival: r.used, id: r.id}, -int32(n.item)), true
	case r == nil:
		return nil, true
	case n.op == opIfUnused:
		return r, m.hasUnused(n.item, "", r.used)
	}
	i, used := slices.BinarySearch(r.used, r.text)
	return m.changed(memory{used: slices.Insert(slices.Clone(r.used), i, r.text), id: r.id}, 256), !used
}

// record adds a byte to the text, and returns nil if only texts that are used begin so.
func (m *machine) record(r *memory, c byte) *memory {
	after := m.changed(*r, int32(c))
	after.text += string([]byte{c})
	if after.rival = beginning(r.rival, after.text); len(after.rival) > 0 && !m.hasUnused(r.rule, after.text, after.rival) {
		return nil
	}
	return after
}

// beginning returns those of some sorted texts that have a prefix.
func beginning(sorted []string, prefix string) []string {
	first, _ := slices.BinarySearch(sorted, prefix)
	end := first
	for end < len(sorted) && strings.HasPrefix(sorted[end], prefix) {
		end++
	}
	return sorted[first:end]
}

// hasUnused reports whether a rule has a text with this prefix, other than the used ones that have it.
func (m *machine) hasUnused(rule ref, prefix string, used []string) bool {
	if m.scout == nil {
		m.scout = newMachine(m.nodes, nil)
	}
	m.scout.meter = m.meter
	s := m.scout.state([]thread{{at: rule}})
	for _, c := range []byte(prefix) {
		s = m.scout.step(s, c, false)
	}
	return m.scout.leadsBeyond(s, prefix, used)
}

func (m *machine) leadsBeyond(s *State, prefix string, used []string) bool {
	if s.mayEnd && (len(used) == 0 || used[0] != prefix) {
		return true
	}
	var tried [256]bool
	for _, t := range s.threads {
		for c := int(m.nodes[t.at].low); c <= int(m.nodes[t.at].high); c++ {
			if tried[c] {
				continue
			}
			tried[c] = true
			longer := prefix + string([]byte{byte(c)})
			if rivals := beginning(used, longer); len(rivals) == 0 || m.leadsBeyond(m.step(s, byte(c), false), longer, rivals) {
				return true
			}
		}
	}
	return false
}

// forgetful returns the state that s would be with no memory, and so shares with many others.
func (m *machine) forgetful(s *State) *State {
	threads := slices.Clone(s.threads)
	for i := range threads {
		threads[i].memory = nil
	}
	return m.state(threads)
}

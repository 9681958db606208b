package kv

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// A prompt gets checkpoints this far before its end.
const (
	// The next turn's prompt lacks the last few tokens of this one, if they open the reply's reasoning.
	turnTail = 16
	// Another question about the same long text parts from it somewhat earlier.
	questionTail = 512
)

// recurrent is where a sequence's recurrent layers stand. It is zero if there are none.
type recurrent struct {
	own   *snapshot // which its walks save
	from  *snapshot // which its next walk loads: its own, a checkpoint, or nil for an empty text
	owed  []int32   // the entries of the committed tokens after that
	spare []int32   // entries that are reserved for nodes

	marks  []int       // the lengths at which it is to make checkpoints
	made   []*snapshot // checkpoints whose text is not committed yet
	latest *snapshot   // the last checkpoint that it has made or resumed from

	walked int // nodes that some walk has taken in
	walk   ref.Walk
}

// resume starts the recurrent layers from a checkpoint, which may be nil, for a prompt of so many tokens.
func (s *Sequence) resume(from *snapshot, prompt int) {
	r, all := &s.recurrent, &s.pool.snapshots
	all.refresh(from)
	r.own, r.from, r.latest = all.take(), from, from
	if from != nil && from.id == r.own.id { // there was no other, so the checkpoint is used up
		r.own.length, r.from = from.length, r.own
	} else if from != nil {
		all.acquire(from)
	}
	if r.marks = append(r.marks, prompt-turnTail); prompt-r.length() >= 2*questionTail {
		r.marks = append(r.marks, prompt-questionTail)
	}
}

// length is that of the text in the snapshot that the next walk loads.
func (r *recurrent) length() int {
	if r.from == nil {
		return 0
	}
	return r.from.length
}

// mark asks for a checkpoint from which a text that parts at a length can resume, unless one
// is near. It lies a token early, since a draft head pairs each state with the next token.
func (r *recurrent) mark(length int) {
	near := func(other int) bool { return other < length && length-other <= turnTail }
	if r.own != nil && !near(r.length()) && !slices.ContainsFunc(r.marks, near) {
		r.marks = append(r.marks, length-1)
	}
}

// reserveEntries reports whether it could hold entries for so many more nodes.
func (s *Sequence) reserveEntries(nodes int) bool {
	r, journal := &s.recurrent, &s.pool.journal
	if r.own != nil && !journal.has(nodes-len(r.spare)) {
		return false
	}
	for r.own != nil && len(r.spare) < nodes {
		r.spare = append(r.spare, journal.take())
	}
	return true
}

func (r *recurrent) takeEntry() (entry int32) {
	if r.own == nil {
		return ref.Nowhere
	}
	last := len(r.spare) - 1
	entry, r.spare = r.spare[last], r.spare[:last]
	return entry
}

func (r *recurrent) step(kind ref.StepKind, place, row int32) {
	r.walk = append(r.walk, ref.Step{Kind: kind, Place: place, Row: row})
}

// planWalk takes the state through what has been accepted and the new text, saves
// it, and then goes through the new drafts depth first. Call endWalk after it.
func (s *Sequence) planWalk() ref.Walk {
	r := &s.recurrent
	if r.walk = r.walk[:0]; r.from == nil {
		r.step(ref.Load, ref.Nowhere, 0)
	} else {
		r.step(ref.Load, r.from.id, 0)
	}
	for _, entry := range r.owed {
		r.step(ref.Replay, entry, 0)
	}
	for ; r.walked < s.text; r.walked++ {
		r.step(ref.Advance, ref.Nowhere, s.nodes[r.walked].row)
		if length := s.length + r.walked + 1; slices.Contains(r.marks, length) && s.pool.snapshots.available() {
			c := s.pool.snapshots.take()
			c.length, r.made = length, append(r.made, c)
			r.step(ref.Save, c.id, 0)
		}
	}
	if len(r.walk) > 1 || r.from != r.own {
		r.step(ref.Save, r.own.id, 0)
	}
	at := Node(s.text - 1)
	for n := Node(r.walked); int(n) < len(s.nodes); n++ {
		if int(s.nodes[n].parent) < r.walked {
			at = s.descend(at, n)
		}
	}
	return r.walk
}

// descend walks a draft and all below it, from the state at another node, and returns where it ends.
func (s *Sequence) descend(at, n Node) Node {
	if parent := s.nodes[n].parent; parent != at {
		s.recurrent.step(ref.Load, s.recurrent.own.id, 0)
		for _, ancestor := range s.pathTo(parent)[s.text:] {
			s.recurrent.step(ref.Replay, s.nodes[ancestor].entry, 0)
		}
	}
	s.recurrent.step(ref.Advance, s.nodes[n].entry, s.nodes[n].row)
	at = n
	for child := n + 1; int(child) < len(s.nodes); child++ {
		if s.nodes[child].parent == n {
			at = s.descend(at, child)
		}
	}
	return at
}

// endWalk lets go of what the walk reads, once no other walk of its batch can take that.
func (s *Sequence) endWalk() {
	r := &s.recurrent
	s.letGoOfPast()
	r.from, r.own.length, r.walked = r.own, s.length+s.text, len(s.nodes)
}

func (s *Sequence) letGoOfPast() {
	r := &s.recurrent
	if r.from != nil && r.from != r.own {
		s.pool.snapshots.release(r.from)
	}
	s.pool.journal.giveBack(r.owed...)
	r.owed = r.owed[:0]
}

// settle follows the commit of a path: the entries of its drafts are owed, and all others are free.
func (s *Sequence) settle(path []Node) {
	r := &s.recurrent
	if r.own == nil {
		return
	}
	for _, n := range path {
		if entry := &s.nodes[n].entry; *entry != ref.Nowhere {
			r.owed, *entry = append(r.owed, *entry), ref.Nowhere
		}
	}
	for _, n := range s.nodes {
		if n.entry != ref.Nowhere {
			s.pool.journal.giveBack(n.entry)
		}
	}
	s.pool.journal.giveBack(r.spare...)
	for _, c := range r.made {
		s.publish(c)
		r.latest = c
	}
	r.spare, r.made, r.walked = r.spare[:0], r.made[:0], 0
	s.pool.snapshots.refresh(r.latest) // so that it outlasts a long reply
}

// publish lets go of a snapshot, which becomes a checkpoint if its text is committed and has none.
func (s *Sequence) publish(c *snapshot) {
	if c.length > 0 && c.length <= s.length {
		g := s.pages[(c.length-1)/ref.PageSize]
		if other := g.checkpoint(c.length); other == nil || other.length < c.length {
			c.page, g.checkpoints = g, append(g.checkpoints, c)
		}
	}
	s.pool.snapshots.release(c)
}

// retire leaves the sequence's own snapshot as a checkpoint. That is short of
// the text's end by any drafts that the last pass accepted.
func (s *Sequence) retire() {
	if r := &s.recurrent; r.own != nil {
		s.settle(nil)
		s.letGoOfPast()
		s.publish(r.own)
		*r = recurrent{}
	}
}

package grammar

import (
	"hash/maphash"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

const (
	fewTokens     = 2048 // Few lists no more; where more are allowed, a scan of the logits soon meets one
	longestForced = 256
)

// State is a point in a constrained reply. It is immutable, and safe for concurrent use.
type State struct {
	machine   *machine
	threads   []thread // each waits for a byte
	mayEnd    bool
	recording bool // whether any thread is

	after []*State // by class of byte; filled as needed
	many  bool     // whether Few is known to give up
}

var _ sample.Constraint = (*State)(nil)

// Allows reports whether token may come next. An end token may when the reply is complete.
func (s *State) Allows(token int32) bool { return s.Next(token) != s.machine.dead }

// Hash is the same for all states of the grammars that one form compiles to.
func (s *State) Hash() uint64 {
	var h maphash.Hash
	h.SetSeed(hashSeed)
	for _, n := range s.machine.nodes {
		maphash.WriteComparable(&h, [...]int32{int32(n.op), int32(n.low), int32(n.high), int32(n.next), int32(n.body), int32(n.item), n.least, n.most})
		for _, option := range n.options {
			maphash.WriteComparable(&h, option)
		}
	}
	return h.Sum64()
}

var hashSeed = maphash.MakeSeed()

// Notes returns a few short lines on what the schemas say to no effect, such as a format that is not known.
func (s *State) Notes() []string { return slices.Clone(s.machine.notes) }

// Advance is Next, for package sample.
func (s *State) Advance(token int32) sample.Constraint { return s.Next(token) }

// Next returns the state after token. After a token that is not allowed, none is.
func (s *State) Next(token int32) *State {
	s.machine.mutex.Lock()
	defer s.machine.mutex.Unlock()
	return s.next(token)
}

func (s *State) next(token int32) *State {
	m := s.machine
	kind := m.vocabulary.kind(token)
	switch {
	case kind == endToken && s.mayEnd:
		return m.ended
	case kind == endToken || kind == emptyToken:
		return m.dead
	}
	for _, c := range m.vocabulary.pieces[token] {
		if s = m.step(s, c, kind == controlToken); s == m.dead {
			break
		}
	}
	return s
}

// Few appends every allowed token to dst, or gives up if there are thousands.
func (s *State) Few(dst []int32) (tokens []int32, complete bool) {
	s.machine.mutex.Lock()
	defer s.machine.mutex.Unlock()
	return s.few(dst)
}

func (s *State) few(dst []int32) (tokens []int32, complete bool) {
	m := s.machine
	limit := len(dst) + fewTokens
	if s.recording && !s.many { // each byte that is recorded makes a new state, which is slow
		like := m.forgetful(s)
		like.many = like.many || len(like.collect(dst, limit, &m.vocabulary.trie[0])) > limit
		s.many = like.many
	}
	if s.many {
		return dst, false
	}
	if dst = s.collect(dst, limit, &m.vocabulary.trie[0]); len(dst) > limit {
		s.many = true
		return dst, false
	}
	for _, token := range m.vocabulary.special {
		if s.next(token) != m.dead {
			dst = append(dst, token)
		}
	}
	return dst, true
}

// collect appends the allowed tokens at and below the branch that led to s, until dst is over the limit.
func (s *State) collect(dst []int32, limit int, b *branch) []int32 {
	m := s.machine
	dst = append(dst, m.vocabulary.sorted[b.firstToken:b.endToken]...)
	for i := b.firstChild; i < b.endChild && len(dst) <= limit; i++ {
		child := &m.vocabulary.trie[i]
		if after := m.step(s, child.last, false); after != m.dead {
			dst = after.collect(dst, limit, child)
		}
	}
	return dst
}

// Forced appends the bytes with which every continuation begins, up to 256 of them. They may stop
// inside a character.
func (s *State) Forced(dst []byte) []byte {
	s.machine.mutex.Lock()
	defer s.machine.mutex.Unlock()
	return s.forced(dst)
}

func (s *State) forced(dst []byte) []byte {
	m := s.machine
	for range longestForced {
		if s.mayEnd || len(s.threads) == 0 {
			break
		}
		c := m.nodes[s.threads[0].at].low
		for _, t := range s.threads {
			if n := &m.nodes[t.at]; n.low != c || n.high != c {
				return dst
			}
		}
		dst, s = append(dst, c), m.step(s, c, false)
	}
	return dst
}

package grammar

import (
	"hash/maphash"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

// fingerprint stands for a stack or a list of threads, so that comparing deep ones takes constant time.
// It is 128 bits under random seeds: no input can aim for a collision, and none will happen by chance.
type fingerprint [2]uint64

// thread is one reading of the text so far.
type thread struct {
	at     ref
	rounds int32 // of the loop it is in
	stack  *frame
	memory *memory
}

// frame is the thread that resumes when a rule finishes. Frames are immutable and shared.
type frame struct {
	resume thread
	id     fingerprint
}

// identity is equal for threads that will behave alike.
type identity struct {
	at     ref
	rounds int32
	stack  fingerprint // and memory
}

func (t thread) to(at ref, rounds int32) thread { return thread{at, rounds, t.stack, t.memory} }

func (t thread) identity() identity {
	id := identity{at: t.at, rounds: t.rounds}
	if t.stack != nil {
		id.stack = t.stack.id
	}
	if t.memory != nil {
		id.stack[0] ^= t.memory.id[0]
		id.stack[1] ^= t.memory.id[1]
	}
	return id
}

// cacheBudget bounds the cached states of one grammar, in threads and transitions: some tens of megabytes.
const cacheBudget = 1 << 20

// machine runs an automaton, making it deterministic as it goes. What it caches never changes a result.
type machine struct {
	nodes      []node
	vocabulary *Vocabulary
	notes      []string
	classOf    [256]uint8 // bytes that no node tells apart share a class
	classes    int
	seeds      [2]maphash.Seed

	dead, ended *State

	mutex   sync.Mutex // guards what follows, and the caches within each State
	states  map[fingerprint]*State
	meter   *sample.Meter // of whoever has the lock, or nil
	cached  int
	seen    map[identity]bool
	widest  int // that seen has been, which is what clearing it costs
	moved   []thread
	pending []thread
	scout   *machine // looks ahead for hasUnused
}

func newMachine(nodes []node, vocabulary *Vocabulary) *machine {
	m := &machine{
		nodes: nodes, vocabulary: vocabulary, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		states: map[fingerprint]*State{}, seen: map[identity]bool{},
	}
	m.dead, m.ended = &State{machine: m}, &State{machine: m, mayEnd: true}
	var endsClass [256]bool
	for _, n := range nodes {
		if n.op == opByte {
			endsClass[n.low-1], endsClass[n.high] = true, true // 0 wraps to 255, which ends a class anyway
		}
	}
	for c := range m.classOf {
		m.classOf[c] = uint8(m.classes)
		if endsClass[c] || c == 255 {
			m.classes++
		}
	}
	return m
}

func (m *machine) mix(before fingerprint, t thread) fingerprint {
	type link struct {
		before fingerprint
		thread identity
	}
	l := link{before, t.identity()}
	return fingerprint{maphash.Comparable(m.seeds[0], l), maphash.Comparable(m.seeds[1], l)}
}

// step returns the state after one byte, which is part of a control token or of ordinary text.
func (m *machine) step(s *State, c byte, control bool) *State {
	class := int(m.classOf[c])
	if control {
		class += m.classes
	}
	if s.after != nil && s.after[class] != nil {
		return s.after[class]
	}
	m.spend(1 + len(s.threads)/4)
	m.moved = m.moved[:0]
	var before, recorded *memory // threads that share a memory are mostly neighbours
	for _, t := range s.threads {
		if n := &m.nodes[t.at]; n.low <= c && c <= n.high && (n.control || !control) {
			if t.memory.isRecording() {
				if t.memory != before {
					before, recorded = t.memory, m.record(t.memory, c)
					m.cached += len(before.text) / 16
				}
				if t.memory = recorded; recorded == nil {
					continue
				}
			}
			m.moved = append(m.moved, t.to(n.next, t.rounds))
		}
	}
	after := m.state(m.moved)
	if s.recording { // memory tells apart the bytes of a class
		return after
	}
	if s.after == nil {
		s.after = make([]*State, 2*m.classes)
	}
	s.after[class] = after
	return after
}

// state returns the state that some threads lead to without taking a byte.
func (m *machine) state(threads []thread) *State {
	if len(threads) == 0 {
		return m.dead
	}
	var id fingerprint
	for _, t := range threads {
		id = m.mix(id, t)
	}
	if s, ok := m.states[id]; ok {
		return s
	}
	if m.cached > cacheBudget {
		m.forget()
	}
	s := m.expand(threads)
	m.states[id] = s
	m.cached += len(m.seen) + 2*m.classes // a thread that was passed through may have left a frame
	return s
}

// forget empties the cache. States that are still in use stay valid, and find their transitions again.
func (m *machine) forget() {
	for _, s := range m.states {
		s.after = nil
	}
	clear(m.states)
	m.cached = 0
}

// expand runs threads, first to last, until each waits for a byte. Every live thread can be finished
// alone, so dropping those beyond maxThreads narrows what may be written but never makes it invalid.
func (m *machine) expand(threads []thread) *State {
	s := &State{machine: m}
	m.widest = max(m.widest, len(m.seen))
	m.spend(m.widest / 64)
	clear(m.seen)
	pending := append(m.pending[:0], threads...)
	slices.Reverse(pending)
	for len(pending) > 0 && len(s.threads) < maxThreads {
		t := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		m.spend(1)
		n := &m.nodes[t.at]
		if !n.live || m.seen[t.identity()] {
			continue
		}
		m.seen[t.identity()] = true
		switch n.op {
		case opByte:
			s.threads, s.recording = append(s.threads, t), s.recording || t.memory.isRecording()
		case opEither:
			for _, option := range slices.Backward(n.options) {
				pending = append(pending, t.to(option, t.rounds))
			}
		case opCall:
			resume := t.to(n.next, t.rounds)
			var lent *memory // a rule that is not being recorded has a memory of its own
			if t.memory.isRecording() {
				lent, resume.memory = t.memory, nil
			}
			pending = append(pending, thread{n.body, 0, &frame{resume, m.mix(fingerprint{}, resume)}, lent})
		case opLoop:
			if n.most == unbounded {
				pending = append(pending, t.to(n.body, min(t.rounds+1, n.least)))
			} else if t.rounds < n.most {
				pending = append(pending, t.to(n.body, t.rounds+1))
			}
			if t.rounds >= n.least {
				pending = append(pending, t.to(n.next, 0))
			}
		case opReturn:
			if t.stack == nil {
				s.mayEnd = true
			} else {
				resume := t.stack.resume
				if t.memory.isRecording() {
					resume.memory = t.memory
				}
				pending = append(pending, resume)
			}
		default:
			if memory, ok := m.recall(n, t.memory); ok {
				pending = append(pending, thread{n.next, t.rounds, t.stack, memory})
			}
		}
	}
	m.pending = pending
	return s
}

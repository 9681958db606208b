package kv

import "github.com/lockstep/lockstep/ref"

// stock counts the things of one kind that a cache has, and has the backend find memory for them before they are handed out.
type stock struct {
	size    int // as planned
	touched int // that have ever been handed out
	enough  int // once this many are touched, idle ones are reused first

	grow    func(count int) error // nil if memory cannot run out
	backed  int                   // that have memory
	refused int                   // the fewest for which there has lately been none
	refusal error
}

// holds reports whether there are so many.
func (s *stock) holds(count int) bool {
	switch {
	case count > s.size || s.refusal != nil && count >= s.refused:
		return false
	case count <= s.backed || s.grow == nil:
		return true
	}
	if err := s.grow(count); err != nil {
		s.refused, s.refusal = count, err
		return false
	}
	s.backed = count
	return true
}

// spares is holds, with some more left in the plan.
func (s *stock) spares(count, more int) bool { return count+more <= s.size && s.holds(count) }

// roomy reports whether it is better to touch one more than to reuse one that is idle.
func (s *stock) roomy() bool {
	if s.touched < s.enough && !s.holds(s.touched+1) {
		s.enough = s.touched
	}
	return s.touched < s.enough
}

// NewPoolOn is NewPool for a program's cache on a machine. What the machine has no memory for is as good as in use.
func NewPoolOn(machine Grower, program *ref.Program) *Pool {
	p := NewPool(program.Cache)
	for part, s := range p.stocks() {
		s.grow = func(count int) error { return machine.Grow(program, ref.Part(part), count) }
	}
	return p
}

// Grower is what a pool needs of a ref.Machine.
type Grower interface {
	Grow(p *ref.Program, part ref.Part, count int) error
}

func (p *Pool) stocks() [ref.Parts]*stock {
	return [...]*stock{
		ref.FullPages: &p.stock, ref.WindowPages: &p.frames.stock, ref.Snapshots: &p.snapshots.stock, ref.Entries: &p.journal.stock,
	}
}

// Lacks returns why there is no memory for a text of so many cells, or nil if there is or other texts only stand in its way.
func (p *Pool) Lacks(cells int) error {
	f := &p.frames
	switch {
	case !p.holds(Pages(cells)):
		return p.refusal
	case f.window > 0 && !f.holds(min(Pages(cells), f.quota)):
		return f.refusal
	case p.snapshots.size > 0 && !p.snapshots.holds(1):
		return p.snapshots.refusal
	}
	return nil
}

// Retry has the pool ask again for memory that it was refused.
func (p *Pool) Retry() {
	for _, s := range p.stocks() {
		s.refusal = nil
	}
}

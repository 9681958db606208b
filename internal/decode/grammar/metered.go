package grammar

import (
	"math"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

// metered is a State whose work is charged to a meter. Only what is not in the cache counts: the rest is bounded by the vocabulary.
type metered struct {
	state *State
	meter *sample.Meter
}

// Metered returns the state as a constraint that allows nothing while its meter is spent, and never waits for another reply.
func (s *State) Metered(meter *sample.Meter) sample.Constraint { return metered{s, meter} }

// outOfWork is the panic that unwinds a machine. Its caches take only finished results, so they stay right.
type outOfWork struct{}

func (m *machine) spend(work int) {
	if !m.meter.Spend(work) {
		panic(outOfWork{})
	}
}

// try does as much of some work as the meter allows.
func (v metered) try(work func()) {
	m := v.state.machine
	for v.meter.Spent() || !m.mutex.TryLock() {
		if !v.meter.Spend(math.MaxInt32) { // whoever has the lock may be waiting for a turn
			return
		}
	}
	m.meter = v.meter
	defer func() {
		m.meter = nil
		m.mutex.Unlock()
		if cause := recover(); cause != nil && cause != (outOfWork{}) {
			panic(cause)
		}
	}()
	work()
}

func (v metered) next(token int32) *State {
	after := v.state.machine.dead
	v.try(func() { after = v.state.next(token) })
	return after
}

func (v metered) Allows(token int32) bool { return v.next(token) != v.state.machine.dead }

func (v metered) Advance(token int32) sample.Constraint { return metered{v.next(token), v.meter} }

func (v metered) Few(dst []int32) (tokens []int32, complete bool) {
	tokens, complete = dst, true
	v.try(func() { tokens, complete = v.state.few(dst) })
	return tokens, complete
}

func (v metered) Forced(dst []byte) []byte {
	v.try(func() { dst = v.state.forced(dst) })
	return dst
}

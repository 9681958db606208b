package sample

// Meter counts the work that a request's own settings add to its draws, so that whoever serves other requests too can
// give up on a costly one. A unit is about a tenth of a microsecond. A nil Meter never runs out.
type Meter struct {
	Left  int
	Renew func() // unless nil, is called when nothing is left, and may add more
}

// Spend reports whether some work may be done. Once it may not, all results are worthless until Left is set again.
func (m *Meter) Spend(work int) bool {
	if m == nil {
		return true
	}
	if m.Left = max(m.Left-work, -1); m.Left < 0 && m.Renew != nil {
		m.Renew()
	}
	return m.Left >= 0
}

// Spent reports whether some work has been refused.
func (m *Meter) Spent() bool { return m != nil && m.Left < 0 }

// perUnit is how many simple steps, such as a look at one logit, make a unit.
const perUnit = 16

// Meter has the sampler charge a meter from now on, and returns a state whose grammar does so too.
func (s *Sampler) Meter(m *Meter, state State) State {
	s.meter = m
	if grammar, ok := state.Grammar.(interface{ Metered(*Meter) Constraint }); ok {
		state.Grammar = grammar.Metered(m)
	}
	return state
}

package cpu

import "time"

// A lead is how far ahead of its reading a kernel may prefetch, in bytes. The
// far one hides memory behind much arithmetic. The near one leaves the work to
// the CPU's own prefetcher, which can be faster. Which wins depends on the CPU,
// the format and the number of tokens, so the machine tries both as it runs.
const farLead, nearLead = 8 << 10, 1 << 10

// mostWins bounds a lead's margin, so that a noisy trial changes nothing and a changed machine does.
const mostWins = 16

// tuner chooses the lead for one kernel.
type tuner struct {
	wins  int     // trials that the near lead has won, less those that the far has
	since int     // products since the last trial of the losing lead
	drift float64 // the latest product's time, against its own time before
}

// trial reports whether the next product tries the losing lead, which is rarer the more it has lost.
func (t *tuner) trial() bool { return t.since >= 10+8*max(t.wins, -t.wins) }

// near reports whether the next product has the near lead.
func (t *tuner) near() bool { return (t.wins > 0) != t.trial() }

// lead is that product's.
func (t *tuner) lead() int {
	if t.near() {
		return nearLead
	}
	return farLead
}

// observe takes the time of that product, and where it keeps its time outside trials.
func (t *tuner) observe(took time.Duration, usual *time.Duration) {
	change := float64(took) / float64(max(*usual, 1))
	if !t.trial() {
		t.since, t.drift, *usual = t.since+1, change, took
		return
	}
	win := -1
	if (change < t.drift) == t.near() {
		win = 1
	}
	if t.since = 0; *usual > 0 && change != t.drift {
		t.wins = min(max(t.wins+win, -mostWins), mostWins)
	}
}

package cpu

import "time"

// A lead is how far ahead of its reading a kernel may prefetch, in bytes. The
// far one hides memory behind much arithmetic. The near one leaves the work to
// the CPU's own prefetcher, which can be faster. Which wins depends on the CPU,
// the format and the number of tokens, so the machine tries both as it runs.
const farLead, nearLead = 8 << 10, 1 << 10

// mostVotes bounds a lead's majority, so that a noisy trial changes nothing and a changed machine does.
const mostVotes = 16

// election chooses the lead for one kernel.
type election struct {
	votes int     // for the near lead, less those for the far
	since int     // products since the last trial of the losing lead
	drift float64 // the latest product's time, against its own time before
}

// trial reports whether the next product tries the losing lead, which is rarer the more it has lost.
func (e *election) trial() bool { return e.since >= 10+8*max(e.votes, -e.votes) }

// near reports whether the next product has the near lead.
func (e *election) near() bool { return (e.votes > 0) != e.trial() }

// observe takes the time of that product, and where it keeps its time outside trials.
func (e *election) observe(took time.Duration, usual *time.Duration) {
	change := float64(took) / float64(max(*usual, 1))
	if !e.trial() {
		e.since, e.drift, *usual = e.since+1, change, took
		return
	}
	vote := -1
	if (change < e.drift) == e.near() {
		vote = 1
	}
	if e.since = 0; *usual > 0 && change != e.drift {
		e.votes = min(max(e.votes+vote, -mostVotes), mostVotes)
	}
}

package draft

import (
	"cmp"
	"fmt"
	"strings"
)

// Stats says what speculation did for a request.
type Stats struct {
	Drafted, Accepted int
	ByDrafter         []Count // those that drafted anything
	Gain              float64 // the estimated speed, as a multiple of plain decoding's; zero if that was never timed
	Idle              string  // why speculation, or the draft network, did little or nothing; or empty
}

// Count is one drafter's share of the Stats.
type Count struct {
	Kind              Kind
	Drafted, Accepted int
}

// String is a clause for the closing line.
func (s Stats) String() string {
	var parts []string
	for _, count := range s.ByDrafter {
		parts = append(parts, fmt.Sprintf("%s %d/%d", count.Kind, count.Accepted, count.Drafted))
	}
	if s.Drafted == 0 {
		return "speculation idle: " + cmp.Or(s.Idle, "the reply had not begun")
	}
	text := "accepted " + strings.Join(parts, ", ")
	if s.Gain > 0 {
		text += fmt.Sprintf(", about %.2f× plain", s.Gain)
	}
	if s.Idle != "" {
		text += "; " + s.Idle
	}
	return text
}

// tally adds up a request's rounds.
type tally struct {
	counts         [maxDrafters]Count
	rounds, tokens int
	stepped        int // rounds in which the stepper ran
	promising      int // rounds whose best guess was likely enough to pay on most devices
	crowded        bool
	accepted       int     // in the latest round
	unpriced       int     // tokens that plain does not count yet
	plain, seconds float64 // that plain decoding would have taken, and that it took
}

func (a *tally) add(t *Tree, plain, seconds float64) {
	root := t.Root()
	a.rounds, a.tokens = a.rounds+1, a.tokens+1+a.accepted
	if root.stepped {
		a.stepped++
	}
	if len(root.children) > 0 && root.children[0].given > 0.25 {
		a.promising++
	}
	for _, n := range t.draft {
		if n.Row >= 0 {
			a.counts[n.origin].Drafted++
		}
	}
	a.unpriced, a.seconds = a.unpriced+1+a.accepted, a.seconds+seconds
	if t.Fixed || t.controller.compared {
		a.plain, a.unpriced = a.plain+plain*float64(a.unpriced), 0
	}
	a.accepted = 0
}

// Accept returns the child of a node that the target checked and has now drawn, or nil.
func (n *Node) Accept(token int32) *Node {
	child := n.Child(token)
	if child == nil || child.Row < 0 {
		return nil
	}
	n.Tree.tally.counts[child.origin].Accepted++
	n.Tree.tally.accepted++
	return child
}

// Stats sums up the rounds so far.
func (t *Tree) Stats() Stats {
	s := Stats{Gain: 1}
	for d, drafter := range t.controller.drafters {
		if count := t.tally.counts[d]; count.Drafted > 0 {
			count.Kind = drafter.Kind()
			s.ByDrafter = append(s.ByDrafter, count)
			s.Drafted, s.Accepted = s.Drafted+count.Drafted, s.Accepted+count.Accepted
		}
	}
	if s.Drafted > 0 && t.tally.seconds > 0 {
		s.Gain = t.tally.plain / t.tally.seconds
	}
	s.Idle = t.whyIdle(s.Drafted > 0)
	return s
}

func (t *Tree) whyIdle(drafted bool) string {
	c, a := t.controller, &t.tally
	resting := c.config.Stepper != nil && t.uses[c.stepper()] && a.stepped*3 < a.rounds && a.rounds > 2
	switch {
	case t.settings.Off():
		return "it is turned off"
	case resting && c.failure != nil:
		return "the draft failed"
	case !drafted && a.crowded:
		return "the batch has no room for drafts"
	case resting && t.trust.stepRate() < 0.4:
		return "the draft seldom guesses right, so it mostly rested"
	case resting:
		share := c.stepSeconds(1) / c.passCost.cost(1)
		return fmt.Sprintf("a draft step costs %.0f%% of a target pass, more than it would add, so it mostly rested", 100*share)
	case drafted:
		return ""
	case a.rounds <= 2:
		return "the reply was too short"
	case a.promising*4 < a.rounds:
		return "no drafter had a likely guess"
	}
	return "checking a draft costs more than it saves, on this device at this load"
}

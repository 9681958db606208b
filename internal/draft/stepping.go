package draft

import (
	"fmt"
	"math"
	"slices"
)

const (
	// stepRows bounds the nodes of a request in one step, which is bound by memory like any small pass.
	stepRows = 6
	// maxStepRows bounds the nodes of all requests in one step.
	maxStepRows = 64
	// trialWindow is how much of a long prompt a stepper reads until it has proved useful.
	trialWindow = 96
	// contextShare is the share of a reply's expected time that reading the rest of the prompt may cost.
	contextShare = 0.08
	// usualReply is how many more tokens a reply is expected to have, if it may.
	usualReply = 200
)

// step runs the stepper once if that is expected to pay, and reports whether it did.
// The round has had so many steps already.
func (c *Controller) step(steps int) bool {
	r := &c.round
	if c.config.Stepper == nil || c.failure != nil || r.room == 0 {
		return false
	}
	if c.stepCost == nil {
		c.stepCost = newCurve(c.config.StepShare * c.passCost.cost(1))
	}
	gain, fixed := c.pickNodes(steps)
	if len(r.step) == 0 {
		return false
	}
	cost, share := c.stepTime()
	switch {
	case fixed || gain > r.rate*share:
		c.credit = 0
	case steps == 0 && c.credit >= cost:
		c.credit -= cost
	default:
		return false
	}
	if c.failure = c.runStep(); c.failure != nil {
		c.config.Notice(fmt.Sprintf("going on without the draft, which failed: %v", c.failure))
	}
	return len(r.step) > 0
}

// pickNodes lists the nodes for the next step, and returns the tokens that it
// should add to the round, less those that its new rows would cost or displace.
func (c *Controller) pickNodes(steps int) (gain float64, fixed bool) {
	r := &c.round
	r.step = r.step[:0]
	price := r.rate * (c.roundCost(r.taken+1) - c.roundCost(r.taken))
	if r.taken > 0 {
		price = min(price, r.order[r.taken-1].chance)
	}
	consider := func(n *Node) {
		t := n.Tree
		if n.stepped || n.Depth >= t.maxDepth() || steps >= t.maxDepth() || !t.uses[c.stepper()] || len(r.step) == maxStepRows {
			return
		}
		worth := n.chance * t.trust.stepRate()
		if !t.Fixed && (c.rounds == 1 || len(r.step) >= stepRows*len(r.trees) || (n.Parent != nil && worth < price)) {
			return
		}
		if n.Parent == nil || n.Parent.stepped || c.picked(n.Parent) {
			r.step, fixed = append(r.step, n), fixed || t.Fixed
			// A step also weeds out the guessers' wrong children, and takes over their rows.
			covered := n.covered(price)
			gain += max(0, worth*(1-covered*covered)-price/2)
		}
	}
	for _, t := range r.trees {
		consider(t.Root())
	}
	for _, n := range r.order[:r.taken] {
		consider(n)
	}
	return gain, fixed
}

func (c *Controller) picked(n *Node) bool { return slices.Contains(c.round.step, n) }

// covered is the chance that a node's successor is among its children that are worth a row.
func (n *Node) covered(price float64) (chance float64) {
	for _, child := range n.children {
		if child.chance > price {
			chance += child.given
		}
	}
	return chance
}

// stepTime returns the seconds that the picked step would take, and this
// round's fair share of them: a backlog is read once and serves many rounds.
func (c *Controller) stepTime() (cost, share float64) {
	cost = c.stepCost.cost(len(c.round.step))
	share = cost
	for _, n := range c.round.step {
		if t := n.Tree; n.Parent == nil {
			c.widen(t)
			backlog := c.stepCost.cost(1+c.config.Stepper.Backlog(t, t.window)) - c.stepCost.cost(1)
			cost, share = cost+backlog, share+backlog/t.roundsAhead()
		}
	}
	return cost, share
}

func (t *Tree) roundsAhead() float64 { return max(1, float64(min(t.remaining, usualReply))/2) }

// widen sets how much of the text the stepper reads. The end of a long prompt
// is enough to show whether it is any good; it gets the rest once it has, if
// the reply is long enough to repay that.
func (c *Controller) widen(t *Tree) {
	if t.window == math.MaxInt {
		return
	}
	budget := c.passCost.cost(1)
	if t.trust.step.tries >= 4 && t.trust.stepRate() > 0.45 {
		budget *= max(1, contextShare*2*t.roundsAhead())
	}
	t.window = math.MaxInt
	if !t.Fixed && c.stepCost.cost(c.config.Stepper.Backlog(t, t.window)) > budget {
		t.window = trialWindow
	}
}

// runStep brings the stepper up to date and steps. A tree whose backlog needs
// several passes gets one a round, so that no stream stalls for long.
func (c *Controller) runStep() error {
	r, stepper := &c.round, c.config.Stepper
	for _, t := range r.trees {
		if !c.picked(t.Root()) {
			continue
		}
		for more := true; more && stepper.Backlog(t, t.window) > StepBacklog; {
			began := c.config.Now()
			rows, err := stepper.CatchUp(t, t.window)
			if err != nil {
				return err
			}
			if more = rows > 0 && t.Fixed; rows > 0 {
				c.stepCost.observe(rows, c.config.Now().Sub(began))
			}
		}
		if stepper.Backlog(t, t.window) > StepBacklog {
			r.step = slices.DeleteFunc(r.step, func(n *Node) bool { return n.Tree == t })
		}
	}
	if len(r.step) == 0 {
		return nil
	}

	began := c.config.Now()
	c.voter = c.stepper()
	rows, err := stepper.Step(r.step)
	if err != nil {
		return err
	}
	for _, n := range r.step {
		n.stepped = true
		n.weigh()
	}
	elapsed := c.config.Now().Sub(began)
	if r.drafting += elapsed.Seconds(); rows > 0 {
		c.stepCost.observe(rows, elapsed)
	}
	return nil
}

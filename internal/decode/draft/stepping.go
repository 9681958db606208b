package draft

import (
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/kv"
)

const (
	// stepRows bounds the nodes of a request in one step, which is bound by memory like any small pass.
	stepRows = 8
	// maxStepRows bounds the nodes of all requests in one step.
	maxStepRows = 64
	// trialCost is how many target passes a stepper may spend on a prompt until it has proved useful.
	trialCost = 2
	// contextShare is the share of a reply's expected time that it may spend on the prompt after that.
	contextShare = 0.12
	// leastWindow is how many of a prompt's last tokens it reads otherwise.
	leastWindow = 24
	// A reply is expected to have from so many more tokens to so many, the more the longer it has lasted.
	shortReply, longReply = 30, 200
)

// step runs the stepper once if that is expected to pay, and reports whether it did.
// The round has had so many steps already.
func (c *Controller) step(steps int) bool {
	r := &c.round
	if c.config.Stepper == nil || c.failure != nil || r.room == 0 {
		return false
	}
	if c.stepCost.passes == 0 {
		c.stepCost.start(c.config.StepShare*c.passCost.cost(1), c.guessStepShape())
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
	if !fixed {
		c.lookAhead()
	}
	c.giveUpOn(c.runStep())
	return len(r.step) > 0
}

// guessStepShape takes a draft model's step to be bound by arithmetic as soon as the target's pass is, which has
// been timed on the prompt. A mixture's pass says nothing of that, since its rows wake more experts. A head
// gets the benefit of the doubt, since it has no prompt to read, and a high guess would keep it from being timed.
func (c *Controller) guessStepShape() shape {
	switch reads := c.config.Reads; {
	case c.stepShape != nil:
		return *c.stepShape
	case c.head != nil || reads != nil && reads(2) > 1:
		return usualShape(nil)
	}
	return c.passCost.shape()
}

// giveUpOn puts the stepper out of use if it has failed.
func (c *Controller) giveUpOn(err error) {
	if c.failure == nil && err != nil {
		c.failure = err
		c.config.Notice(fmt.Sprintf("going on without the draft, which failed: %v", err))
	}
}

// saveStates warns a head of the target's next pass.
func (c *Controller) saveStates() {
	if c.head != nil {
		c.giveUpOn(c.head.Save())
	}
}

// Reusable is how many of a new text's tokens may come from the target's cache,
// which has so many of them.
func (c *Controller) Reusable(scope kv.Scope, tokens []int32, cached int) int {
	if c.head == nil {
		return cached
	}
	return c.head.Reusable(scope, tokens, cached)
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
	total, kept := 0.0, 0 // the last nodes are dropped if they add less than their rows cost
	consider := func(n *Node) {
		t := n.Tree
		if n.stepped || n.Depth >= t.maxDepth() || steps >= t.maxDepth() || !t.uses[c.stepper()] || len(r.step) == maxStepRows {
			return
		}
		if c.head != nil && !c.head.Reaches(n) {
			return
		}
		worth := n.chance * t.trust.stepRate()
		if !t.Fixed && (c.rounds == 1 || len(r.step) >= stepRows*len(r.trees) || (n.Parent != nil && worth < price)) {
			return
		}
		if n.Parent == nil || n.Parent.stepped || c.picked(n.Parent) {
			r.step, fixed = append(r.step, n), fixed || t.Fixed
			// Where the guessers are unsure, a step also weeds out their wrong children and takes over those rows.
			covered := n.covered(price)
			total += max(0, worth*(1-covered)*(1+2*covered*(1-covered))-price/2) + c.deeperGain(t, covered, price)
			if kept == 0 || t.Fixed || total-gain > r.rate*(c.stepSeconds(len(r.step))-c.stepSeconds(kept)) {
				gain, kept = total, len(r.step)
			}
		}
	}
	for _, t := range r.trees {
		consider(t.Root())
	}
	for _, n := range r.order[:r.taken] {
		consider(n)
	}
	r.step = r.step[:kept]
	return gain, fixed
}

// lookAhead adds to the step some nodes that are not worth a row of the target's. A row of
// a step is far cheaper, and if such a node proves right, the next step has been done already.
func (c *Controller) lookAhead() {
	r := &c.round
	for c.head == nil && len(r.step) < min(stepRows*len(r.trees), maxStepRows) {
		n := c.likeliestUnpicked()
		if n == nil || n.chance*c.stepSeconds(1) < c.stepSeconds(len(r.step)+1)-c.stepSeconds(len(r.step)) {
			return
		}
		c.guess(n)
		r.step = append(r.step, n)
	}
}

// likeliestUnpicked returns the best child of the step's nodes that could join them, or nil.
func (c *Controller) likeliestUnpicked() (best *Node) {
	for _, n := range c.round.step {
		for _, child := range n.children[:min(len(n.children), n.Tree.settings.Width)] {
			child.chance = n.chance * child.given
			if (best == nil || child.chance > best.chance) && child.Depth < n.Tree.maxDepth() && !c.config.IsEnd(child.Token) && !c.picked(child) {
				best = child
			}
		}
	}
	return best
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
	cost = c.stepSeconds(len(c.round.step))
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

// roundsAhead guesses how many rounds the reply has left.
func (t *Tree) roundsAhead() float64 {
	tokensPerRound := (float64(t.tally.tokens) + 10) / (float64(t.tally.rounds) + 4)
	return max(1, float64(min(t.remaining, shortReply+2*t.tally.tokens, longReply))/max(2, tokensPerRound))
}

// widen sets how much of the text the stepper reads: all of it if that is cheap, or if the stepper has proved
// useful and the rest of the reply can repay it. Otherwise it reads the very end. More of a prompt's
// end is hardly better, since a reply draws on any part of it.
func (c *Controller) widen(t *Tree) {
	if t.window == math.MaxInt {
		return
	}
	passes := float64(trialCost)
	if t.trust.step.tries >= 3 && t.trust.stepRate() > 0.45 {
		passes = max(passes, contextShare*t.roundsAhead()*c.roundCost(c.round.taken)/c.passCost.cost(1))
	}
	t.window = leastWindow
	if t.Fixed || c.stepCost.cost(c.config.Stepper.Backlog(t, math.MaxInt)) <= passes*c.passCost.cost(1) {
		t.window = math.MaxInt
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
		for more := true; more && !t.Abandoned() && stepper.Backlog(t, t.window) > StepBacklog; {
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
	if c.block != nil {
		c.choose() // which asks it at the deeper nodes, and so is part of the step's time
	}
	elapsed := c.config.Now().Sub(began)
	if r.drafting += elapsed.Seconds(); rows > 0 {
		c.stepCost.observe(rows, elapsed)
	}
	return nil
}

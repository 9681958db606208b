package draft

import (
	"container/heap"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
)

// Config is what a Controller works with.
type Config struct {
	Guessers   []Guesser
	Stepper    Stepper                // or nil
	StepShare  float64                // a first guess at a step's time, as a share of the target's
	Reads      func(rows int) float64 // the weights that a pass reads, as a multiple of one row's; nil if always the same
	Vocabulary int                    // the length of the target's logits
	IsEnd      func(token int32) bool
	Now        func() time.Time
	Notice     func(line string)
}

// Controller grows the trees of all running requests together, and gives the
// rows of a pass to the nodes that yield the most expected tokens per second.
// It serves one goroutine.
type Controller struct {
	config    Config
	drafters  []Drafter // the guessers, then the stepper
	head      Head      // the stepper, if it is one
	block     Block     // likewise
	voter     int       // the drafter whose turn it is to offer tokens
	memories  memories
	passCost  curve
	stepCost  curve
	stepShape *shape  // from an earlier run, or nil
	credit    float64 // seconds that may go to steps that do not seem to pay
	failure   error   // that put the stepper out of use
	rounds    int
	compared  bool // a pass with few drafts has been timed, so it is known what plain decoding takes
	taught    bool // some request has had a round of its choosing

	round round
}

// round is the state of one call of Propose.
type round struct {
	trees      []*Tree
	rows, room int
	start      time.Time
	drafting   float64 // seconds spent so far
	frontier   frontier
	order      []*Node // by falling chance
	taken      int     // how many of them are worth a row
	rate       float64 // the expected tokens per second, with those
	step       []*Node
}

// NewController returns a controller that knows nothing of the device yet.
func NewController(config Config) (*Controller, error) {
	c := &Controller{config: config}
	c.passCost.start(0.01, usualShape(config.Reads))
	for _, guesser := range config.Guessers {
		c.drafters = append(c.drafters, guesser)
	}
	if config.Stepper != nil {
		c.drafters = append(c.drafters, config.Stepper)
		c.head, _ = config.Stepper.(Head)
		c.block, _ = config.Stepper.(Block)
	}
	if len(c.drafters) > maxDrafters {
		return nil, fmt.Errorf("%d drafters are more than the %d that can share a tree", len(c.drafters), maxDrafters)
	}
	return c, nil
}

func (c *Controller) knows(token int32) bool { return token >= 0 && int(token) < c.config.Vocabulary }

// stepper is the stepper's index among the drafters, if there is one.
func (c *Controller) stepper() int { return len(c.config.Guessers) }

// Request is what the drafters are told of one.
type Request struct {
	Settings   Settings
	Sampler    *sample.Sampler // that draws its tokens
	Greedy     bool
	Scope      kv.Scope
	Prompt     int        // its length
	Recipe     uint64     // a hash of what decides its reply
	Prediction *Predicted // or nil
}

// Begin starts a request.
func (c *Controller) Begin(r Request) *Tree {
	m := c.memories.of(r.Scope)
	t := &Tree{
		Sampler: r.Sampler, Greedy: r.Greedy, Fixed: r.Settings.Fixed, Abandoned: func() bool { return false },
		prompt: r.Prompt, recipe: r.Recipe, cursor: cursor{Predicted: r.Prediction, inStep: true}, memory: m,
		controller: c, settings: r.Settings.withDefaults(), trust: m.trust[r.Greedy],
	}
	for d, drafter := range c.drafters {
		t.uses[d] = r.Settings.Uses(drafter.Kind(), c.config.Stepper != nil)
	}
	return t
}

// End frees what the drafters hold for a request. If it was only pre-empted,
// the tree can go on later.
func (c *Controller) End(t *Tree) {
	for d, drafter := range c.drafters {
		if t.uses[d] {
			drafter.End(t)
		}
	}
	if t.tally.rounds > 0 && !t.Fixed && !t.settings.Off() {
		t.memory.trust[t.Greedy], c.taught = t.trust, true
	}
	c.memories.trim()
	r := &c.round
	r.trees, r.frontier, r.order, r.step = nil, released(r.frontier), released(r.order), released(r.step)
}

// Forget drops what finished requests taught about text. The device's costs stay.
func (c *Controller) Forget() {
	for _, m := range c.memories {
		m.forget()
	}
	c.credit = 0
	for _, drafter := range c.drafters {
		drafter.Forget()
	}
}

// exploreEvery is how many rounds pass between those that give uncertain costs the benefit of the doubt.
const exploreEvery = 12

// Propose sets the Draft of each tree, which has been Reset. The pass has so
// many rows already, the roots among them, and room for so many more.
func (c *Controller) Propose(trees []*Tree, rows, room int) {
	r := &c.round
	r.trees, r.rows, r.room, r.start, r.drafting = trees, rows, room, c.config.Now(), 0
	defer c.saveStates()
	if len(trees) == 0 {
		return
	}
	if c.rounds++; c.rounds%exploreEvery == 0 {
		c.passCost.tabulate(1.5)
	}
	c.choose()
	for steps := 0; c.step(steps); steps++ {
		c.choose()
	}
	for _, n := range r.order[:r.taken] {
		n.chosen = true
	}
	for _, t := range trees {
		t.list(t.Root())
		t.tally.crowded = room == 0
	}
}

// choose grows the trees best first, for as long as more rows could raise the
// rate, and notes how many gave the highest.
func (c *Controller) choose() {
	r := &c.round
	r.frontier, r.order, r.taken = r.frontier[:0], r.order[:0], 0
	for _, t := range r.trees {
		c.open(t.Root())
	}
	tokens := float64(r.rows) // a row of a prompt is worth as much as one that draws a token
	r.rate = tokens / c.roundCost(0)
	for len(r.frontier) > 0 && len(r.order) < r.room {
		n := heap.Pop(&r.frontier).(*Node)
		if !n.sure() && !c.couldPay(tokens, n.chance) {
			break
		}
		r.order, tokens = append(r.order, n), tokens+n.chance
		if rate := tokens / c.roundCost(len(r.order)); rate > r.rate || n.sure() {
			r.rate, r.taken = rate, len(r.order)
		}
		c.open(n)
	}
}

// roundCost is the time of this round if so many nodes are checked.
func (c *Controller) roundCost(nodes int) float64 {
	return c.round.drafting + c.passCost.cost(c.round.rows+nodes)
}

// couldPay reports whether any number of further nodes, none likelier than
// chance, would beat the best rate so far. The first round is plain, so that
// there is a time to compare with.
func (c *Controller) couldPay(tokens, chance float64) bool {
	r := &c.round
	for nodes := len(r.order) + 1; nodes <= r.room && c.rounds > 1; nodes++ {
		if tokens += chance; tokens > r.rate*c.roundCost(nodes) {
			return true
		}
	}
	return false
}

// open puts a node's children on the frontier.
func (c *Controller) open(n *Node) {
	t := n.Tree
	if n.Depth >= t.maxDepth() {
		return
	}
	c.guess(n)
	c.follow(n)
	for _, child := range n.children[:min(len(n.children), t.settings.Width)] {
		// A row would only tell what follows its token, and nothing follows the end.
		if child.chance = n.chance * child.given; !c.config.IsEnd(child.Token) {
			heap.Push(&c.round.frontier, child)
		}
	}
}

// guess asks the guessers what follows a node, unless they have been asked.
func (c *Controller) guess(n *Node) {
	if n.guessed {
		return
	}
	n.guessed = true
	if n.Parent != nil {
		n.state = n.Tree.Sampler.Advance(n.Parent.state, sample.Choice{Token: n.Token, Probability: n.probability})
	}
	for d, guesser := range c.config.Guessers {
		if n.Tree.uses[d] {
			c.voter = d
			guesser.Guess(n)
		}
	}
	n.weigh()
}

// Learn tells the drafters what a pass did for a request, and scores their votes.
func (c *Controller) Learn(t *Tree, o Outcome) {
	if o.Last != nil {
		for n := o.Last; n != nil; n = n.Parent {
			if next := len(t.Tokens) + n.Depth; next < len(o.Tokens) {
				t.trust.observe(n, o.Tokens[next], c.stepper())
			}
		}
	}
	for d, drafter := range c.drafters {
		if t.uses[d] {
			drafter.Learn(t, o)
		}
	}
}

// probeShare is the share of the time that may go to trying an idle stepper again.
const probeShare = 0.01

// Finish ends a round, after Learn. The pass had so many rows, and began at the given time.
func (c *Controller) Finish(rows int, began time.Time) {
	r, now := &c.round, c.config.Now()
	c.passCost.observe(rows, now.Sub(began))
	seconds := now.Sub(r.start).Seconds()
	if len(r.trees) > 0 {
		c.credit += probeShare * seconds
	}
	// This pass's own time, scaled by the curve, is a fairer guess than the curve's level.
	plain := now.Sub(began).Seconds() * c.passCost.cost(r.rows) / c.passCost.cost(rows)
	c.compared = c.compared || len(r.trees) > 0 && rows <= 4*r.rows
	for _, t := range r.trees {
		t.tally.add(t, plain, seconds)
	}
}

// frontier is a heap of nodes: those of fixed drafts first, then the likeliest.
type frontier []*Node

func (f frontier) Len() int      { return len(f) }
func (f frontier) Swap(i, j int) { f[i], f[j] = f[j], f[i] }
func (f *frontier) Push(n any)   { *f = append(*f, n.(*Node)) }

func (f frontier) Less(i, j int) bool {
	if f[i].Tree.Fixed != f[j].Tree.Fixed {
		return f[i].Tree.Fixed
	}
	return f[i].chance > f[j].chance
}

func (f *frontier) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}

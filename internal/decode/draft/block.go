package draft

import "math"

// Block is a Head whose step at a root guesses at many depths. It reaches no
// other node: those are asked as the tree grows, as a Guesser is.
type Block interface {
	Head
	// Size is the rows of a whole block, and how many of the first guess nothing.
	// A step takes Tree.BlockRows of them for each tree.
	Size() (rows, idle int)
	// Follow offers successors of a node whose root was in a step of this round.
	// It reports false if it has none, as beyond the block's end.
	Follow(n *Node) (bool, error)
}

// follow asks a Block what follows a node, once its root has stepped.
func (c *Controller) follow(n *Node) {
	if c.block == nil || n.stepped || !n.Tree.Root().stepped || c.failure != nil {
		return
	}
	c.voter = c.stepper()
	offered, err := c.block.Follow(n)
	if c.giveUpOn(err); offered {
		n.stepped = true
		n.weigh()
	}
}

// shortBlock is the fewest rows that a block is cut to. Its first guesses are assumed to stay much as they were.
const shortBlock = 8

// BlockRows is the length of the tree's next block. A fixed draft takes no shortcut.
func (t *Tree) BlockRows() int {
	if whole, _ := t.controller.block.Size(); t.Fixed {
		return whole
	}
	return t.controller.blockRows()
}

// blockRows doubles a short block for as long as the guesses that this adds could
// repay its rows and the target's. Where a pass is bound by arithmetic they cannot.
func (c *Controller) blockRows() int {
	whole, idle := c.block.Size()
	trees, right := max(len(c.round.trees), 1), 0.0
	for _, t := range c.round.trees {
		right = max(right, (1+t.trust.stepRate())/2) // more than the average, since the easy stretches are what goes deep
	}
	rate := func(rows int) float64 {
		depth := rows - idle
		return (1 - math.Pow(right, float64(depth+1))) / (c.stepCost.cost(trees*rows) + c.passCost.cost(c.round.rows+trees*depth))
	}
	rows := min(shortBlock, whole)
	for rows < whole && rate(min(2*rows, whole)) > rate(rows) {
		rows = min(2*rows, whole)
	}
	return rows
}

// stepSeconds is the expected time of a step over so many nodes.
func (c *Controller) stepSeconds(nodes int) float64 {
	if c.block != nil {
		nodes *= c.blockRows()
	}
	return c.stepCost.cost(nodes)
}

// deeperGain is the tokens that a Block's step should add beyond the root's
// children, less the price of their rows. The guessers have covered the root
// with some chance, and are taken to do as well at each further depth.
func (c *Controller) deeperGain(t *Tree, covered, price float64) (gain float64) {
	if c.block == nil {
		return 0
	}
	_, idle := c.block.Size()
	rate := t.trust.stepRate()
	with, without := covered+rate*(1-covered), covered // the chances that the tree is right down to a depth
	together := with
	for range min(t.BlockRows()-idle, t.maxDepth()) - 1 {
		with, without = with*together, without*covered
		gain += max(0, with-price) - max(0, without-price)
	}
	return gain
}

package draft

// Block is a Head whose step at a root guesses at many depths. It reaches no
// other node: those are asked as the tree grows, as a Guesser is.
type Block interface {
	Head
	// Size is the rows that a step takes for each tree, and the depths at which it guesses.
	Size() (rows, depth int)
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

// stepSeconds is the expected time of a step over so many nodes.
func (c *Controller) stepSeconds(nodes int) float64 {
	if c.block != nil {
		rows, _ := c.block.Size()
		nodes *= rows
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
	_, depth := c.block.Size()
	rate := t.trust.stepRate()
	with, without := covered+rate*(1-covered), covered // the chances that the tree is right down to a depth
	together := with
	for range min(depth, t.maxDepth()) - 1 {
		with, without = with*together, without*covered
		gain += max(0, with-price) - max(0, without-price)
	}
	return gain
}

package draft

const (
	// leastVouch is the least chance that is taken on a drafter's word.
	leastVouch = 0.9
	// sureChance is the chance of a path down to which vouched tokens are checked whatever the clock
	// says. No row costs more than a pass, so little can be lost, and a short reply has no time to
	// learn what long passes cost.
	sureChance = 0.7
)

// vouch is Offer for a drafter that follows one known text, and so can tell its chance
// better than a calibration, which mixes many texts and needs many tokens to move.
func (n *Node) vouch(token int32, chance float64) {
	n.Offer(token, chance)
	voter := n.Tree.controller.voter
	if child := n.Child(token); child != nil && child.votes[voter] >= leastVouch {
		child.vouched, child.voucher = max(child.vouched, child.votes[voter]), voter
	}
}

// bestVouched returns the child with the strongest vouch, or nil.
func (n *Node) bestVouched() (best *Node) {
	for _, child := range n.children {
		if child.vouched > 0 && (best == nil || child.vouched > best.vouched) {
			best = child
		}
	}
	return best
}

// honourVouch gives that child at least its vouched chance, at the cost of the others.
func (n *Node) honourVouch() {
	best := n.bestVouched()
	if best == nil {
		return
	}
	given := max(best.given, best.vouched)
	rest := (1 - given) / (1 - best.given)
	for _, child := range n.children {
		child.given *= rest
	}
	best.given, best.origin = given, best.voucher
}

// sure reports whether the node is checked whatever its row costs.
func (n *Node) sure() bool { return n.Tree.Fixed || n.vouched > 0 && n.chance > sureChance }

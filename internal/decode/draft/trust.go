package draft

import (
	"cmp"
	"math"
	"slices"
)

const (
	leastConfidence, mostConfidence = 1e-9, 0.998

	// memory is the share of the evidence that is left after each token. Text
	// changes its nature, and a drafter that was written off gets another try.
	memory = 0.99
)

// binEdges divide confidences, more finely near the ends, where the odds change fastest.
var binEdges = [...]float64{0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95}

// score counts how often guesses were right, with old ones fading.
type score struct{ hits, tries float64 }

func (s *score) add(hit bool, tries float64) {
	s.tries += tries
	if hit {
		s.hits++
	}
}

func (s *score) fade() { s.hits, s.tries = s.hits*memory, s.tries*memory }

// rate is the share of hits, starting from a prior that is worth so many tries.
func (s score) rate(prior, worth float64) float64 { return (s.hits + prior*worth) / (s.tries + worth) }

// calibration maps a confidence to the chance of being right.
type calibration struct {
	overall score // hits against the sum of the confidences
	byBin   [len(binEdges) + 1]score
}

// scaleOdds multiplies the odds of a chance, which keeps it below one.
func scaleOdds(chance, factor float64) float64 { return chance * factor / (1 - chance + chance*factor) }

func bin(confidence float64) int {
	i, _ := slices.BinarySearch(binEdges[:], confidence)
	return i
}

func (c *calibration) chance(confidence float64) float64 {
	ratio := c.overall.rate(1, 10)
	prior := confidence * ratio
	if ratio > 1 {
		prior = scaleOdds(confidence, ratio)
	}
	return c.byBin[bin(confidence)].rate(prior, 4+4/confidence)
}

func (c *calibration) observe(confidence float64, hit bool) {
	c.overall.add(hit, confidence)
	c.byBin[bin(confidence)].add(hit, 1)
}

func (c *calibration) fade() {
	c.overall.fade()
	for i := range c.byBin {
		c.byBin[i].fade()
	}
}

// trust is what is known about the drafters' guesses. Each request works on a
// copy, since one text repeats itself and another does not.
type trust struct {
	alone  [maxDrafters]calibration
	agreed [2]calibration // of combined votes: without the stepper's opinion, and with it
	step   score          // of the stepper's two best guesses
}

// stepRate is the chance that a step finds a node's successor. Drafts tend
// to be either good or useless, so a few misses in a row say more than an
// average would take from them.
func (t *trust) stepRate() float64 {
	const good, useless, oddsOfGood = 0.75, 0.03, 12
	s := t.step
	odds := oddsOfGood * math.Pow(good/useless, s.hits) * math.Pow((1-good)/(1-useless), s.tries-s.hits)
	ifUseless := s.rate(useless, 3)
	return ifUseless + (s.rate(good, 4)-ifUseless)*odds/(1+odds)
}

func (t *trust) agreement(n *Node) *calibration {
	if n.stepped {
		return &t.agreed[1]
	}
	return &t.agreed[0]
}

func (n *Node) voters() (count int) {
	for _, vote := range n.votes {
		if vote > 0 {
			count++
		}
	}
	return count
}

// weigh turns the votes for a node's children into chances, and sorts them.
//
// Votes combine by Dempster's rule: each drafter's unspent belief goes along
// with any token, and beliefs in different tokens cancel. Drafters that agree
// are seldom independent, so their joint result is calibrated once more.
func (n *Node) weigh() {
	t := n.Tree
	for _, child := range n.children {
		child.combined, child.given = 0, 0
	}
	unspent := 1.0
	for d := range t.controller.drafters {
		unspent = n.combine(d, unspent)
	}
	total := 0.0
	for _, child := range n.children {
		if !t.Fixed && !n.stepped { // the guessers read the same text, so a second vote counts half
			child.combined = min(child.combined, (child.combined+child.given)/2)
		}
		child.given = child.combined
		if !t.Fixed && child.voters() > 1 {
			child.given = t.trust.agreement(n).chance(child.combined)
		}
		total += child.given
	}
	for _, child := range n.children {
		child.given *= min(1, mostConfidence/total)
	}
	n.honourVouch()
	slices.SortStableFunc(n.children, func(a, b *Node) int { return cmp.Compare(b.given, a.given) })
	if t.Fixed && len(n.children) > 0 {
		n.children[0].given = mostConfidence // so that one chain reaches the full depth
	}
}

// combine adds one drafter's votes to the children's combined beliefs, and
// returns the belief that is still unspent. Meanwhile Node.given holds each
// child's strongest vote.
func (n *Node) combine(d int, unspent float64) float64 {
	belief := func(child *Node) float64 {
		if vote := child.votes[d]; vote == 0 || n.Tree.Fixed {
			return vote
		}
		return n.Tree.trust.alone[d].chance(child.votes[d])
	}
	spent := 0.0
	for _, child := range n.children {
		spent += belief(child)
	}
	if spent == 0 {
		return unspent
	}
	scale := min(1, mostConfidence/spent)
	rest := 1 - spent*scale
	total := unspent * rest
	for _, child := range n.children {
		b := belief(child) * scale
		child.combined = child.combined*(b+rest) + unspent*b
		total += child.combined
		if b > child.given {
			child.given, child.origin = b, d
		}
	}
	for _, child := range n.children {
		child.combined /= total
	}
	return unspent * rest / total
}

// observe scores every vote at a node against the token that followed it,
// whether or not the target was asked to check it. That is how an idle
// guesser is heard at no cost.
func (t *trust) observe(n *Node, next int32, stepper int) {
	if known := n.bestVouched(); known != nil && known.Token == next {
		return // a text that was known beforehand flatters the drafters that have seen it
	}
	for d := range t.alone {
		t.alone[d].fade()
	}
	t.agreed[0].fade()
	t.agreed[1].fade()
	t.step.fade()

	for _, child := range n.children {
		for d, vote := range child.votes {
			if vote > 0 {
				t.alone[d].observe(vote, child.Token == next)
			}
		}
		if child.voters() > 1 {
			t.agreement(n).observe(child.combined, child.Token == next)
		}
	}
	if n.stepped {
		t.step.add(n.amongBestTwo(next, stepper), 1)
	}
}

func (n *Node) amongBestTwo(token int32, drafter int) bool {
	right := n.Child(token)
	if right == nil || right.votes[drafter] == 0 {
		return false
	}
	better := 0
	for _, child := range n.children {
		if child.votes[drafter] > right.votes[drafter] {
			better++
		}
	}
	return better < 2
}

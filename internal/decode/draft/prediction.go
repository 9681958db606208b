package draft

import (
	"cmp"
	"math"
	"slices"
)

const (
	anchorLength = 3  // of the shortest match that is looked for all over a prediction
	anchors      = 32 // of its occurrences that are tried, from the cursor on
	nearby       = 24 // places on either side of the cursor at which any match is tried

	// The odds that a match of one token is the reply's place, and what each further token multiplies them by.
	nearOdds, farOdds, tokenOdds = 8, 0.05, 4
	// The odds of a near match are halved by so many places of distance, and by so many tokens out of step.
	halfDistance, halfDelay = 2, 4
	// settled is the chance of being in place from which the cursor moves there.
	settled = 0.95

	// A caller's word counts as so many differences in so many tokens.
	priorDifferences, priorTokens = 0.5, 24
)

// Predicted is a text that a reply is likely to resemble. It never changes, so requests may share it.
type Predicted struct {
	tokens []int32
	places []int32 // in order of the anchorLength tokens before each, and then rising
}

// NewPredicted indexes a prediction's tokens.
func NewPredicted(tokens []int32) *Predicted {
	p := &Predicted{tokens: tokens}
	for place := anchorLength; place < len(tokens); place++ {
		p.places = append(p.places, int32(place))
	}
	slices.SortFunc(p.places, func(a, b int32) int { return cmp.Or(slices.Compare(p.anchor(a), p.anchor(b)), cmp.Compare(a, b)) })
	return p
}

func (p *Predicted) anchor(place int32) []int32 { return p.tokens[place-anchorLength : place] }

// cursor is how far a reply has followed its prediction.
type cursor struct {
	*Predicted
	place   int  // of the token that it expected when it was last in step
	replied int  // the reply's length then
	inStep  bool // it still is

	differences score // among the tokens that came while it was in step
}

// locate finds the likeliest place of the token that follows a reply, given its length
// and its last tokens, and the chance that the reply is there. That is zero if nothing matches.
func (c *cursor) locate(suffix []int32, replied int) (place int, chance float64) {
	suffix = tail(suffix, replied)
	since := replied - c.replied
	expected, best := c.place+since, 0.0
	if c.inStep && expected <= len(c.tokens) && commonSuffix(c.tokens[:expected], suffix) >= min(since, len(suffix)) {
		return expected, 1
	}
	// The likeliest places lie between the cursor and where the reply would be had it only replaced tokens.
	try := func(at int) {
		length := commonSuffix(c.tokens[:at], suffix)
		if length == 0 {
			return
		}
		distance := float64(max(at-expected, 4*(c.place-at), 0))
		odds := farOdds + nearOdds/(1+distance/halfDistance)/(1+float64(since)/halfDelay)
		if odds *= math.Pow(tokenOdds, float64(length-1)); odds > best {
			place, best = at, odds
		}
	}
	for at := max(c.place-nearby, 1); at <= min(c.place+min(since, nearby)+nearby, len(c.tokens)); at++ {
		try(at)
	}
	anchor := tail(suffix, anchorLength)
	first, _ := slices.BinarySearchFunc(c.places, int32(c.place), func(at, from int32) int {
		return cmp.Or(slices.Compare(c.anchor(at), anchor), cmp.Compare(at, from))
	})
	for _, at := range c.places[max(first-anchors/4, 0):min(first+anchors, len(c.places))] {
		try(int(at))
	}
	return place, best / (1 + best)
}

// advance takes in the last token of a reply.
func (c *cursor) advance(reply []int32) {
	if c.inStep && c.place < len(c.tokens) {
		c.differences.fade()
		c.differences.add(reply[len(reply)-1] != c.tokens[c.place], 1)
	}
	place, chance := c.locate(tail(reply, longestMatch), len(reply))
	if c.inStep = chance >= settled; c.inStep {
		c.place, c.replied = place, len(reply)
	}
}

// Predictor is the drafter that follows a request's prediction. After a difference it
// looks for the reply's last tokens near where they parted, and then anywhere.
type Predictor struct{ suffix []int32 }

func (*Predictor) Kind() Kind { return Prediction }
func (*Predictor) End(*Tree)  {}
func (*Predictor) Forget()    {}

// Learn implements Drafter.
func (*Predictor) Learn(t *Tree, o Outcome) {
	if t.cursor.Predicted == nil || o.Last == nil {
		return
	}
	for end := len(t.Tokens) + 1; end <= len(o.Tokens); end++ {
		t.cursor.advance(o.Tokens[t.prompt:end])
	}
}

// Guess implements Guesser.
func (p *Predictor) Guess(n *Node) {
	c := &n.Tree.cursor
	if c.Predicted == nil {
		return
	}
	p.suffix = n.suffix(p.suffix)
	place, chance := c.locate(p.suffix, n.replied())
	if chance > 0 && place < len(c.tokens) {
		n.vouch(c.tokens[place], chance*(1-c.differences.rate(priorDifferences/priorTokens, priorTokens)))
	}
	// The new tokens may have been inserted, or have replaced as many.
	if since := n.replied() - c.replied; chance < 0.5 && n.Parent == nil {
		for _, place := range []int{c.place, c.place + since} {
			if place < len(c.tokens) {
				n.Offer(c.tokens[place], 0.3/float64(since))
			}
		}
	}
}

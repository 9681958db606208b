package draft

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/ref"
)

// maxDrafters bounds the drafters of one controller.
const maxDrafters = 8

// Tree is one request's speculation: the tree of the current round, and what
// has been learnt about its text.
type Tree struct {
	Tokens    []int32 // the prompt and the output; the last is the root's
	Sampler   *sample.Sampler
	Greedy    bool
	Fixed     bool        // the draft is not chosen by its cost, so drafters should take no shortcut
	Abandoned func() bool // nobody waits for the reply any more; the engine sets it
	// Lend adds the request's pages in the target's cache to a batch that only reads them,
	// and returns their Row.Sequence. They hold the text before the root. The engine sets it.
	Lend      func(*ref.Batch) (int32, error)
	remaining int // tokens that the reply may still have

	prompt int // its length
	recipe uint64
	cursor cursor // in its prediction
	memory *scopeMemory

	controller *Controller
	settings   Settings
	uses       [maxDrafters]bool
	trust      trust
	tally      tally
	window     int // the limit on the stepper's backlog

	nodes   []*Node // reused from round to round
	used    int
	draft   []*Node
	path    []int32
	choices []sample.Choice
}

// Node is a token that may follow its ancestors.
type Node struct {
	Tree   *Tree
	Parent *Node
	Token  int32
	Depth  int
	Row    int     // of its logits in the target's pass, or −1; the engine sets it
	Cell   kv.Node // in the target's cache; the engine sets it
	Step   kv.Node // in the stepper's cache, or kv.Base; the stepper sets it

	children    []*Node // likeliest first
	votes       [maxDrafters]float64
	origin      int     // the drafter with the strongest vote
	vouched     float64 // the chance that a drafter has vouched for, or zero
	voucher     int
	probability float64 // by a drafter's sampler, which mirostat needs
	state       sample.State
	combined    float64 // the votes together, before calibration
	given       float64 // the chance that it is right if its parent is
	chance      float64 // that the whole path is right
	guessed     bool    // the guessers have been asked what follows it
	stepped     bool    // and the stepper
	chosen      bool
}

// Reset begins a round: the tree is the last of the tokens alone.
func (t *Tree) Reset(tokens []int32, state sample.State, remaining int) {
	t.Tokens, t.remaining, t.used, t.draft = tokens, remaining, 0, t.draft[:0]
	root := t.newNode(nil, tokens[len(tokens)-1])
	root.state, root.chance = state, 1
}

// Root is the last token that is certain.
func (t *Tree) Root() *Node { return t.nodes[0] }

// Draft lists the nodes that the target should check, parents first. It starts
// with the likeliest chain, which the cache can then commit where it lies.
func (t *Tree) Draft() []*Node { return t.draft }

func (t *Tree) scope() kv.Scope { return t.memory.scope }

// maxDepth leaves room for the token that the target draws after the last accepted one.
func (t *Tree) maxDepth() int { return min(t.settings.Depth, t.remaining-1) }

func (t *Tree) newNode(parent *Node, token int32) *Node {
	if t.used == len(t.nodes) {
		t.nodes = append(t.nodes, new(Node))
	}
	n := t.nodes[t.used]
	t.used++
	*n = Node{Tree: t, Parent: parent, Token: token, Row: -1, Step: kv.Base, children: n.children[:0]}
	if parent != nil {
		n.Depth, parent.children = parent.Depth+1, append(parent.children, n)
	}
	return n
}

func (t *Tree) list(n *Node) {
	for _, child := range n.children {
		if child.chosen {
			t.draft = append(t.draft, child)
			t.list(child)
		}
	}
}

// released empties a list that outlives requests. A node left in its spare
// room would keep a finished request's sampler, text and stream in memory.
func released(nodes []*Node) []*Node {
	clear(nodes[:cap(nodes)])
	return nodes[:0]
}

// Child returns the child with a token, or nil.
func (n *Node) Child(token int32) *Node {
	for _, child := range n.children {
		if child.Token == token {
			return child
		}
	}
	return nil
}

// Origin is the drafter that the node owes most to.
func (n *Node) Origin() Kind { return n.Tree.controller.drafters[n.origin].Kind() }

// History is the text that ends with the node. It holds until the next call in its tree.
func (n *Node) History() sample.History {
	t := n.Tree
	t.path = slices.Grow(t.path[:0], n.Depth)[:n.Depth]
	for ; n.Parent != nil; n = n.Parent {
		t.path[n.Depth-1] = n.Token
	}
	return sample.History{Committed: t.Tokens, Path: t.path}
}

// BestSuffice reports whether the token after the node depends on a row's best
// logits alone. A stepper then needs no more of its own row, either.
func (n *Node) BestSuffice() bool {
	return n.Tree.Sampler.BestSuffice(n.History(), n.Tree.Root().state) // a grammar holds for all of a tree
}

// BestSuffice reports whether they do for each of some nodes.
func BestSuffice(nodes []*Node) bool {
	return !slices.ContainsFunc(nodes, func(n *Node) bool { return !n.BestSuffice() })
}

// Back returns the token so many places before the node's, or −1 before the text's start.
func (n *Node) Back(places int) int32 {
	for ; places > 0 && n.Parent != nil; places-- {
		n = n.Parent
	}
	if places == 0 {
		return n.Token
	}
	if i := len(n.Tree.Tokens) - 1 - places; i >= 0 {
		return n.Tree.Tokens[i]
	}
	return -1
}

// Offer is the calling drafter's vote that a token follows the node. The
// confidence should be near the chance of that; the controller learns the rest.
// Of two votes for a token, the stronger holds. A token that the target could not draw is ignored.
func (n *Node) Offer(token int32, confidence float64) {
	if grammar := n.state.Grammar; n.Tree.controller.knows(token) && (grammar == nil || grammar.Allows(token)) {
		if child := n.Child(token); child != nil {
			confidence = max(confidence, child.votes[n.Tree.controller.voter])
		}
		n.vote(token, confidence)
	}
}

// How sharply a drafter's scores tell which of its tokens the target will pick.
const greedySharpness, sampledSharpness = 1.15, 0.8

// OfferLogits votes for the tokens that the target's own filters and noise rank
// first among a drafter's logits. They share the given confidence.
func (n *Node) OfferLogits(logits sample.Logits, confidence float64) {
	t := n.Tree
	t.choices = t.Sampler.Children(t.choices, logits, n.History(), n.state, max(freeWidth, t.settings.Width))
	if len(t.choices) == 0 {
		return
	}
	sharpness, best := sampledSharpness, t.choices[0].Score
	if t.Greedy {
		sharpness = greedySharpness
	}
	var total, covered float64
	for i := range t.choices {
		choice := &t.choices[i]
		choice.Score = math.Exp(sharpness * (choice.Score - best))
		total, covered = total+choice.Score, covered+choice.Probability
	}
	// Where the distribution is flat, much of the chance lies beyond these few.
	confidence *= (1 + covered) / 2 / total
	for _, choice := range t.choices {
		n.vote(choice.Token, confidence*choice.Score).probability = choice.Probability
	}
}

// temper moves the calling drafter's best vote halfway to a second estimate of its
// chance. Its other votes shrink with it if it falls, and make room if it rises.
func (n *Node) temper(estimate float64) {
	voter, best := n.Tree.controller.voter, 0.0
	for _, child := range n.children {
		best = max(best, child.votes[voter])
	}
	tempered := (best + estimate) / 2
	for _, child := range n.children {
		switch vote := child.votes[voter]; vote {
		case 0:
		case best:
			n.vote(child.Token, tempered)
		default:
			n.vote(child.Token, vote*min(tempered/best, (1-tempered)/(1-best)))
		}
	}
}

func (n *Node) vote(token int32, confidence float64) *Node {
	child := n.Child(token)
	if child == nil {
		child = n.Tree.newNode(n, token)
	}
	if !(confidence > leastConfidence) {
		confidence = leastConfidence
	}
	child.votes[n.Tree.controller.voter] = min(confidence, mostConfidence)
	return child
}

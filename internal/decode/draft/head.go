package draft

import (
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Head is a Stepper that reads the target's hidden states, and cannot compute them itself.
type Head interface {
	Stepper
	// Reaches reports whether a node can be in the next step. None can in a request that
	// has resumed wholly from the cache, until a pass has left a state for it.
	Reaches(n *Node) bool
	// Save comes before each target pass, which overwrites the states of the one before.
	Save() error
	// Reusable is how many of a new text's tokens may come from the target's
	// cache, which has so many of them.
	Reusable(scope kv.Scope, tokens []int32, cached int) int
}

// Watcher sees the logits that a head offers for a node, which hold until it
// returns. A misread head leaves every reply right, so only these can show one.
// The acceptance is the head's own estimate of that, or zero.
type Watcher func(n *Node, logits sample.Logits, acceptance float64)

// NewHead returns the network that drafts with a head. The watcher may be nil.
func NewHead(h head.Head, target *tokenizer.Tokenizer, watch Watcher) Network {
	link := h.Link()
	p := proposer{link: link, shortlist: newShortlist(link.Columns, link.Outputs, target), watch: watch}
	if link.Reduced {
		p.shortlist.keepAll() // it is a shortlist already
	}
	switch h := h.(type) {
	case *head.Medusa:
		return &medusa{proposer: p, head: h, requests: map[*Tree]*medusaRequest{}}
	case *head.DFlash:
		return &dflash{tracker: tracker{proposer: p, spare: h.Rows}, head: h, blocks: map[*Tree][]blockRow{}}
	case *head.Assistant:
		return &assistant{proposer: p, head: h}
	default:
		return &eagle{tracker: tracker{proposer: p, lead: 1}, head: h.(*head.Eagle), slots: map[*Node]int32{}}
	}
}

// proposer offers a head's likeliest tokens to the draft tree.
type proposer struct {
	link      *head.Coupling
	shortlist *shortlist
	watch     Watcher
}

// Kind implements Network and Drafter.
func (p *proposer) Kind() Kind { return Kind(p.link.Kind) }

func (p *proposer) offer(n *Node, logits sample.Logits, acceptance float64) {
	if p.watch != nil {
		p.watch(n, logits, acceptance)
	}
	n.OfferLogits(logits, 0.95)
	if acceptance > 0 {
		n.temper(acceptance)
	}
}

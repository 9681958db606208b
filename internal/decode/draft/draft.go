// Package draft proposes trees of tokens for the target to check. Drafters
// vote on what follows each node, and a Controller decides how much of the
// tree is worth its time.
//
// Nothing here can change a reply: the engine draws every token from the
// target's logits, and only looks whether the tree has it. That leaves this
// package free to decide by the clock and to use package math.
//
// It is one of Lockstep's insides, with no compatibility promise.
package draft

import (
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/ref"
)

// Drafter is a source of guesses: a Guesser or a Stepper. It serves every
// request, each of which it knows by its Tree, from one goroutine.
type Drafter interface {
	Kind() Kind
	// Learn hears of each target pass that had rows of the request, before the next one runs.
	Learn(t *Tree, o Outcome)
	// End says that the request is over, or has lost its place in the cache.
	End(t *Tree)
	// Forget drops whatever finished requests have left behind.
	Forget()
}

// Guesser is a drafter whose guesses cost next to nothing, so it is asked at every node.
type Guesser interface {
	Drafter
	// Guess offers successors of a node, through Node.Offer or Node.OfferLogits.
	Guess(n *Node)
}

// Stepper is a drafter that runs a program, so it is asked only when that pays.
type Stepper interface {
	Drafter
	// Backlog is the number of rows that it must read, besides the root, before it
	// can step in a tree. It may skip old text so as to stay near limit.
	Backlog(t *Tree, limit int) int
	// CatchUp reads part of that backlog in one pass, and returns the number of
	// rows: zero if it has no room for the request.
	CatchUp(t *Tree, limit int) (rows int, err error)
	// Step offers successors of nodes, of any trees, in one pass. Each node's
	// parent is earlier in the list or was in an earlier step, and each tree's
	// backlog is at most StepBacklog. It may pass over nodes for lack of room.
	Step(nodes []*Node) (rows int, err error)
}

// StepBacklog is the most rows of backlog that a tree brings to a Step.
const StepBacklog = 8

// Outcome is what a target pass did for one request.
type Outcome struct {
	Tokens []int32 // the prompt and the output, with what this pass drew
	// Slots has the Row.Keep of each row that was committed, from Position on.
	// The next pass overwrites those slots.
	Slots    []int32
	Position int
	Last     *Node      // the deepest node that was right; nil for a chunk of the prompt that drew nothing
	Logits   ref.Values // by Node.Row; whole rows, or only their best
}

// top overwrites dst with the target's likeliest successors of a node, best first.
func (o Outcome) top(dst []sample.Candidate, n *Node) []sample.Candidate {
	columns, values := o.Logits.Sparse(n.Row)
	if columns == nil {
		return sample.Top(dst, values, successors)
	}
	dst = dst[:0]
	for i := range min(len(columns), successors) {
		dst = append(dst, sample.Candidate{Token: columns[i], Logit: values[i]})
	}
	return dst
}

// Network is a draft model or a head that has not been loaded yet.
type Network interface {
	Kind() Kind
	// Record returns the programs that it will run, and what the target must
	// keep for it. Each row of a target pass keeps the slot of its own index.
	// The first program is a typical step.
	Record(limits Limits) ([]*ref.Program, ref.Taps)
	// Start returns its drafter, once a machine has loaded those programs.
	Start(machine ref.Machine) Stepper
}

// Limits are what a Network must plan for.
type Limits struct {
	Rows     int  // in a target pass
	Context  int  // the most tokens of a request that it needs to hold
	Requests int  // that run at once
	Once     bool // only one will ever run

	Cache *ref.Cache // the target's
}

package draft

import (
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/ref"
)

// assistant drafts with Gemma 4's assistant. It reads the target's cache and writes
// none, so it has no backlog and nothing to undo. A node's row takes the state of
// its parent, as an EAGLE's does.
type assistant struct {
	proposer
	head    *head.Assistant
	program *ref.Program
	first   int32 // of the store's slots, that the target does not write
	machine ref.Machine

	roots map[*Tree]int32 // the slot of the state from which each root was drawn
	slots map[*Node]int32 // of the states of this round's nodes
	batch ref.Batch
	asked []*Node // by row
}

// Record implements Network.
func (a *assistant) Record(limits Limits) ([]*ref.Program, ref.Taps) {
	states, rows := &ref.Store{Slots: limits.Rows + roundStates, Width: a.link.Width}, min(limits.Rows, maxStepRows)
	a.first, a.program = int32(limits.Rows), &ref.Program{Cache: limits.Cache, MaxRows: rows, MaxGathered: rows}
	next, logits := a.head.Forward(a.program, a.program.Recall(states))
	a.program.Keep(next, states)
	a.program.Output(logits)
	return []*ref.Program{a.program}, a.link.KeepIn(states)
}

// Start implements Network.
func (a *assistant) Start(machine ref.Machine) Stepper {
	a.machine, a.roots, a.slots = machine, map[*Tree]int32{}, map[*Node]int32{}
	return a
}

func (*assistant) Backlog(*Tree, int) int                         { return 0 }
func (*assistant) CatchUp(*Tree, int) (int, error)                { return 0, nil }
func (*assistant) Reusable(_ kv.Scope, _ []int32, cached int) int { return cached }
func (*assistant) Forget()                                        {}

// state finds the slot that a node's row takes.
func (a *assistant) state(n *Node) (slot int32, found bool) {
	if n.Parent == nil {
		slot, found = a.roots[n.Tree]
	} else {
		slot, found = a.slots[n.Parent]
	}
	return slot, found
}

// Reaches implements Head.
func (a *assistant) Reaches(n *Node) bool {
	_, found := a.state(n)
	return found
}

// Step implements Stepper.
func (a *assistant) Step(nodes []*Node) (rows int, err error) {
	defer func() { a.asked = released(a.asked) }()
	b := &a.batch
	b.Rows, b.Sequences, b.Windows = b.Rows[:0], b.Sequences[:0], b.Windows[:0]
	sequences := map[*Tree]int32{}
	for _, n := range nodes[:min(len(nodes), a.program.MaxRows, roundStates-len(a.slots))] {
		t := n.Tree
		if _, listed := sequences[t]; !listed {
			if sequences[t], err = t.Lend(b); err != nil {
				return 0, err
			}
		}
		state, _ := a.state(n)
		slot := a.first + int32(len(a.slots))
		b.Rows = append(b.Rows, ref.Row{Token: n.Token, Sequence: sequences[t], Position: int32(len(t.Tokens) - 2), Logits: true, Recall: state, Keep: slot})
		a.slots[n], a.asked = slot, append(a.asked, n)
	}
	if len(a.asked) == 0 {
		return 0, nil
	}
	b.Stripes, b.Best = a.shortlist.cutFor(a.asked), BestSuffice(a.asked)
	outputs, err := a.machine.Run(a.program, b)
	if err != nil {
		return 0, err
	}
	for i, n := range a.asked {
		a.offer(n, a.shortlist.gather(outputs[0], i), 0)
	}
	return len(a.asked), nil
}

// Learn implements Drafter.
func (a *assistant) Learn(t *Tree, o Outcome) {
	if _, known := a.roots[t]; !known {
		a.shortlist.begin(t.scope(), o.Tokens, len(a.roots) == 0)
	}
	a.shortlist.learn(t, o)
	a.roots[t] = o.Slots[len(o.Slots)-1]
}

// Save implements Head. The next pass keeps a new state for every request that drafts.
func (a *assistant) Save() error {
	clear(a.slots)
	return nil
}

// End implements Drafter.
func (a *assistant) End(t *Tree) { delete(a.roots, t) }

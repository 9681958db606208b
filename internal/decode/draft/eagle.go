package draft

import (
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/ref"
)

// roundStates bounds the nodes that an EAGLE head steps in one round, over all requests.
const roundStates = 8 * maxStepRows

// eagle drafts with an EAGLE head. A node's row takes the state of its parent:
// the target's own for a root, and the head's guess for any other.
type eagle struct {
	tracker
	head *head.Eagle

	roots    *ref.Program // steps from the target's states
	branches *ref.Program // steps from the head's

	slots map[*Node]int32 // of the states of this round's nodes
	asked []*Node         // by row of logits
}

// Record implements Network.
func (e *eagle) Record(limits Limits) ([]*ref.Program, ref.Taps) {
	kept := e.record(limits, &e.head.Config, func(p *ref.Program, kept ref.Tensor) { e.head.Fill(p, e.head.State(p, kept)) })
	cache, states := e.fill.Cache, &ref.Store{Slots: roundStates, Width: e.head.Config.Width}

	step := func(p *ref.Program, state ref.Tensor) {
		next, logits := e.head.Forward(p, state)
		p.Keep(next, states)
		p.Output(logits)
	}
	trees, nodes := min(limits.Requests, maxStepRows), min(limits.Rows, maxStepRows)
	e.roots = &ref.Program{Cache: cache, MaxRows: trees * shelfRows, MaxGathered: trees}
	step(e.roots, e.head.State(e.roots, e.roots.Recall(kept)))
	e.branches = &ref.Program{Cache: cache, MaxRows: nodes, MaxGathered: nodes}
	step(e.branches, e.branches.Recall(states))

	return []*ref.Program{e.roots, e.branches, e.fill, e.save}, e.link.KeepIn(kept)
}

// Start implements Network.
func (e *eagle) Start(machine ref.Machine) Stepper {
	e.start(machine)
	return e
}

// Reaches implements Head. A node cannot share a pass with its parent, whose output it takes.
func (e *eagle) Reaches(n *Node) bool {
	return e.requests[n.Tree] != nil && (n.Parent == nil || n.Parent.Step != kv.Base)
}

// Step implements Stepper.
func (e *eagle) Step(nodes []*Node) (rows int, err error) {
	defer func() { e.asked = released(e.asked) }()
	stripes := e.shortlist.cutFor(nodes)
	for _, p := range []*ref.Program{e.roots, e.branches} {
		e.batch.Reset()
		e.batch.Stripes, e.asked = stripes, e.asked[:0]
		for _, n := range nodes {
			if (n.Parent == nil) == (p == e.roots) && len(e.asked) < p.MaxGathered && len(e.slots) < roundStates {
				e.place(n)
			}
		}
		if len(e.asked) == 0 {
			continue
		}
		e.batch.Best = BestSuffice(e.asked)
		outputs := e.run(p, e.batch.Seal(e.pool))
		if e.failure != nil {
			break
		}
		for i, n := range e.asked {
			e.offer(n, e.shortlist.gather(outputs[0], i), 0)
		}
		rows += len(e.batch.Rows)
	}
	return rows, e.failure
}

// place adds a node's rows to the batch, if there is room. A root is the last of its backlog.
func (e *eagle) place(n *Node) {
	r := e.requests[n.Tree]
	switch {
	case n.Parent == nil:
		if n.Step = e.addBacklog(r, len(r.backlog)); n.Step == kv.Base {
			return
		}
	case r.sequence.Position(n.Parent.Step)+1 < e.context && r.sequence.Reserve(1):
		n.Step = e.batch.Add(r.sequence, n.Parent.Step, n.Token)
		e.lastRow().Recall = e.slots[n.Parent]
	default:
		return
	}
	slot := int32(len(e.slots))
	e.slots[n], e.lastRow().Keep = slot, slot
	e.batch.WantLogits()
	e.asked = append(e.asked, n)
}

// Learn implements Drafter. Of the round's rows only the root's had a true state;
// the accepted tokens are read again with theirs.
func (e *eagle) Learn(t *Tree, o Outcome) {
	if r := e.requests[t]; r != nil && o.Last != nil && t.Root().Step != kv.Base {
		r.sequence.Commit(t.Root().Step)
	}
	e.tracker.Learn(t, o)
}

// Save implements Head.
func (e *eagle) Save() error {
	clear(e.slots)
	return e.tracker.Save()
}

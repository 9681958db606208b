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
	proposer
	head *head.Eagle

	fill     *ref.Program // puts the target's states into the cache
	save     *ref.Program // moves them out of the next target pass's way
	roots    *ref.Program // steps from the target's states
	branches *ref.Program // steps from the head's

	context int

	machine  ref.Machine
	pool     *kv.Pool
	failure  error // that Learn or End could not report
	requests map[*Tree]*eagleRequest
	shelves  []int32 // the first slots of those that no request has
	states   int32   // slots in use in this round
	batch    kv.Batch
	asked    []*Node // by row of logits
}

// Record implements Network.
func (e *eagle) Record(limits Limits) ([]*ref.Program, ref.Taps) {
	e.context, e.shelves = limits.Context, nil
	for i := range int32(limits.Requests) {
		e.shelves = append(e.shelves, int32(limits.Rows)+i*shelfRows)
	}
	kept := &ref.Store{Slots: limits.Rows + limits.Requests*shelfRows, Width: e.link.Width}
	states := &ref.Store{Slots: roundStates, Width: e.head.Config.Width}
	cache := kv.NewCache(&e.head.Config, kv.Load{Context: e.context, Least: 1, Requests: limits.Requests, Rows: limits.Rows + shelfRows})

	e.fill = &ref.Program{Cache: cache, MaxRows: limits.Rows + shelfRows, MaxGathered: 1}
	e.head.Fill(e.fill, e.head.State(e.fill, e.fill.Recall(kept)))

	e.save = &ref.Program{MaxRows: limits.Requests * shelfRows, MaxGathered: 1}
	e.save.Keep(e.save.Recall(kept), kept)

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
	e.machine, e.pool = machine, kv.NewPool(e.roots.Cache)
	e.context = min(e.context, e.pool.Size()*ref.PageSize)
	return e
}

// Reaches implements Head. A node cannot share a pass with its parent, whose output it takes.
func (e *eagle) Reaches(n *Node) bool { return n.Parent == nil || n.Parent.Step != kv.Base }

// Step implements Stepper.
func (e *eagle) Step(nodes []*Node) (rows int, err error) {
	defer func() { e.asked = released(e.asked) }()
	stripes := e.shortlist.cutFor(nodes)
	for _, p := range []*ref.Program{e.roots, e.branches} {
		e.batch.Reset()
		e.batch.Stripes, e.asked = stripes, e.asked[:0]
		for _, n := range nodes {
			if (n.Parent == nil) == (p == e.roots) && len(e.asked) < p.MaxGathered && e.states < roundStates {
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
			e.offer(n, e.shortlist.gather(outputs[0], i))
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
		e.lastRow().Recall = r.states[n.Parent.Step]
	default:
		return
	}
	r.states[n.Step], e.lastRow().Keep = e.states, e.states
	e.states++
	e.batch.WantLogits()
	e.asked = append(e.asked, n)
}

func (e *eagle) lastRow() *ref.Row { return &e.batch.Rows[len(e.batch.Rows)-1] }

// run runs a pass, unless one has failed.
func (e *eagle) run(p *ref.Program, b *ref.Batch) (outputs []ref.Values) {
	if e.failure == nil {
		outputs, e.failure = e.machine.Run(p, b)
	}
	return outputs
}

package draft

import (
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/ref"
)

// medusa drafts with Medusa's heads. Each is a program of its own, so a round
// pays only for the depths that it reaches.
type medusa struct {
	proposer
	head     *head.Medusa
	programs []*ref.Program // by depth
	machine  ref.Machine
	requests map[*Tree]*medusaRequest
	batch    ref.Batch
	asked    []*medusaGuess // by row
}

type medusaRequest struct {
	slot    int32         // of the state from which the root was drawn
	guesses []medusaGuess // by depth
}

// medusaGuess is one head's logits, which serve every node of its depth in a round.
type medusaGuess struct {
	sample.Logits
	known bool
}

// Record implements Network.
func (m *medusa) Record(limits Limits) ([]*ref.Program, ref.Taps) {
	kept, rows := &ref.Store{Slots: limits.Rows, Width: m.link.Width}, min(limits.Requests, maxStepRows)
	m.programs = nil
	for k := range m.head.Heads() {
		p := &ref.Program{MaxRows: rows, MaxGathered: rows}
		p.Output(m.head.Forward(p, k, p.Recall(kept)))
		m.programs = append(m.programs, p)
	}
	return m.programs, m.link.KeepIn(kept)
}

// Start implements Network.
func (m *medusa) Start(machine ref.Machine) Stepper {
	m.machine = machine
	return m
}

// Medusa reads one state, which the latest pass has always just kept.

func (*medusa) Backlog(*Tree, int) int                         { return 0 }
func (*medusa) CatchUp(*Tree, int) (int, error)                { return 0, nil }
func (*medusa) Save() error                                    { return nil }
func (*medusa) Reusable(_ kv.Scope, _ []int32, cached int) int { return cached }
func (*medusa) Forget()                                        {}

// Reaches implements Head.
func (m *medusa) Reaches(n *Node) bool { return m.requests[n.Tree] != nil && n.Depth < len(m.programs) }

// Step implements Stepper.
func (m *medusa) Step(nodes []*Node) (rows int, err error) {
	m.batch.Stripes, m.batch.Best = m.shortlist.cutFor(nodes), BestSuffice(nodes)
	for depth := range m.programs {
		if err := m.guess(nodes, depth); err != nil {
			return 0, err
		}
		rows += len(m.asked)
	}
	for _, n := range nodes {
		m.offer(n, m.requests[n.Tree].guesses[n.Depth].Logits, 0)
	}
	return rows, nil
}

// guess runs one head for the trees whose nodes need it for the first time in this round.
func (m *medusa) guess(nodes []*Node, depth int) error {
	m.batch.Rows, m.asked = m.batch.Rows[:0], m.asked[:0]
	for _, n := range nodes {
		r := m.requests[n.Tree]
		if guess := &r.guesses[depth]; n.Depth == depth && !guess.known {
			guess.known, m.asked = true, append(m.asked, guess)
			m.batch.Rows = append(m.batch.Rows, ref.Row{Recall: r.slot, Keep: -1, Logits: true})
		}
	}
	if len(m.asked) == 0 {
		return nil
	}
	outputs, err := m.machine.Run(m.programs[depth], &m.batch)
	if err != nil {
		return err
	}
	for i, guess := range m.asked {
		logits := m.shortlist.gather(outputs[0], i)
		guess.Tokens, guess.Values = append(guess.Tokens[:0], logits.Tokens...), append(guess.Values[:0], logits.Values...)
	}
	return nil
}

// Learn implements Drafter.
func (m *medusa) Learn(t *Tree, o Outcome) {
	r := m.requests[t]
	if r == nil {
		m.shortlist.begin(t.scope(), o.Tokens, len(m.requests) == 0)
		r = &medusaRequest{guesses: make([]medusaGuess, len(m.programs))}
		m.requests[t] = r
	}
	m.shortlist.learn(t, o)
	r.slot = o.Slots[len(o.Slots)-1]
	for depth := range r.guesses {
		r.guesses[depth].known = false
	}
}

// End implements Drafter.
func (m *medusa) End(t *Tree) {
	delete(m.requests, t)
	m.asked = nil
}

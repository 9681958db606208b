package draft

import (
	"slices"

	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/ref"
)

// dflash drafts with DFlash, DFlash2 or DSpark. One pass gives a row of logits for
// each depth, which serves every node of that depth. The last two then adjust
// it for each node, by the node's own token.
type dflash struct {
	tracker
	head *head.DFlash

	forward *ref.Program // over blocks
	project *ref.Program // from their final states to hints, or nil
	bias    *ref.Program // from a token to its Markov bias, or nil

	blocks map[*Tree][]blockRow // what this round has guessed, by depth
	asked  []*Node              // the roots in the pass
	rows   ref.Batch
	scores sample.Logits
	top    []sample.Candidate
}

type blockRow struct {
	sample.Logits
	hint []float32
}

// Record implements Network.
func (d *dflash) Record(limits Limits) ([]*ref.Program, ref.Taps) {
	kept := d.record(limits, &d.head.Config, d.head.Fill)
	rows := min(limits.Requests, maxStepRows/d.head.Rows) * d.head.Rows
	d.forward = &ref.Program{Cache: d.fill.Cache, MaxRows: rows, MaxGathered: rows}
	final, logits := d.head.Forward(d.forward)
	programs := []*ref.Program{d.forward, d.fill, d.save}

	// The hints have a program of their own, since Batch.Stripes and Batch.Best would cut a second output too.
	if projection := d.head.Projection(); projection.Matrix != nil {
		finals := &ref.Store{Slots: rows, Width: d.head.Config.Width}
		d.forward.Keep(final, finals)
		d.project = &ref.Program{MaxRows: rows, MaxGathered: 1}
		d.project.Output(d.project.Multiply(d.project.Recall(finals), projection)[0])
		programs = append(programs, d.project)
	}
	d.forward.Output(logits)
	if d.head.Markov != nil {
		d.bias = &ref.Program{MaxRows: 1, MaxGathered: 1}
		d.bias.Output(d.head.Markov.Bias(d.bias))
		programs = append(programs, d.bias)
	}
	return programs, d.link.KeepIn(kept)
}

// Start implements Network.
func (d *dflash) Start(machine ref.Machine) Stepper {
	d.start(machine)
	return d
}

// Size implements Block.
func (d *dflash) Size() (rows, idle int) { return d.head.Rows, d.head.First }

// Reaches implements Head.
func (d *dflash) Reaches(n *Node) bool { return d.requests[n.Tree] != nil && n.Parent == nil }

// Backlog implements Stepper. The states are read whether it steps or not, so they are no cost of a step.
func (*dflash) Backlog(*Tree, int) int { return 0 }

// Step implements Stepper.
func (d *dflash) Step(roots []*Node) (rows int, err error) {
	defer func() { d.asked = released(d.asked) }()
	d.readAll(roots)
	stripes := d.shortlist.cutFor(roots)
	for some := range slices.Chunk(roots, d.forward.MaxRows/d.head.Rows) {
		d.batch.Reset()
		d.asked = d.asked[:0]
		for _, root := range some {
			d.place(root)
		}
		if len(d.asked) > 0 {
			d.batch.Stripes, d.batch.Best = stripes, d.bestSuffice()
			d.guess()
		}
		rows += len(d.batch.Rows)
	}
	for _, root := range roots {
		if _, err := d.Follow(root); err != nil {
			return 0, err
		}
	}
	return rows, d.failure
}

// readAll empties the backlogs of some roots' requests, in as few passes as hold them.
func (d *dflash) readAll(roots []*Node) {
	for some := range slices.Chunk(roots, d.fill.MaxRows/shelfRows) {
		d.batch.Reset()
		for _, root := range some {
			r := d.requests[root.Tree]
			root.Step = d.addBacklog(r, len(r.backlog))
		}
		if len(d.batch.Rows) > 0 {
			d.run(d.fill, d.batch.Seal(d.pool))
		}
		for _, root := range some {
			if root.Step != kv.Base {
				d.requests[root.Tree].sequence.Commit(root.Step)
			}
		}
	}
}

// depth is how many of a block's guesses a tree can use.
func (d *dflash) depth(t *Tree) int { return min(t.BlockRows()-d.head.First, t.maxDepth()) }

// place adds a root's block to the batch, if there is room.
func (d *dflash) place(root *Node) {
	s, size := d.requests[root.Tree].sequence, root.Tree.BlockRows()
	if s == nil || !s.Reserve(size) {
		return
	}
	last, token, before, depth := kv.Base, root.Token, int32(d.forward.MaxRows), d.depth(root.Tree)
	for i := range size {
		last = d.batch.Add(s, last, token)
		row := d.lastRow()
		row.Ahead, row.Recall, row.Keep = int32(size-1-i), before, int32(len(d.batch.Rows)-1)
		if i >= d.head.First && i < d.head.First+depth {
			d.batch.WantLogits()
		}
		token, before = d.head.Mask, row.Keep
	}
	d.asked = append(d.asked, root)
}

// bestSuffice reports whether the host can do with each row's best logits. A Markov bias may raise any.
func (d *dflash) bestSuffice() bool {
	if selector := d.head.Selector; selector != nil {
		return selector.Candidates <= ref.BestCount
	}
	return d.head.Markov == nil && BestSuffice(d.asked)
}

// guess runs the batch, keeps what it gives for each tree, and drops the blocks from the cache.
func (d *dflash) guess() {
	outputs := d.run(d.forward, d.batch.Seal(d.pool))
	for _, root := range d.asked {
		d.requests[root.Tree].sequence.Commit(kv.Base)
	}
	if d.failure != nil {
		return
	}
	gathered := 0
	for _, root := range d.asked {
		depth := d.depth(root.Tree)
		rows := slices.Grow(d.blocks[root.Tree], depth)[:depth]
		for i := range rows {
			d.keep(&rows[i].Logits, d.shortlist.gather(outputs[0], gathered))
			gathered++
		}
		d.blocks[root.Tree] = rows
	}
	if d.project != nil {
		d.findHints()
	}
}

// keep copies a row's logits, or just those that a selector considers.
func (d *dflash) keep(kept *sample.Logits, row sample.Logits) {
	kept.Tokens, kept.Values = kept.Tokens[:0], kept.Values[:0]
	if d.head.Selector == nil {
		kept.Tokens, kept.Values = append(kept.Tokens, row.Tokens...), append(kept.Values, row.Values...)
		return
	}
	d.top = sample.Top(d.top, row.Values, d.head.Selector.Candidates)
	for _, candidate := range d.top {
		kept.Tokens, kept.Values = append(kept.Tokens, row.Tokens[candidate.Token]), append(kept.Values, candidate.Logit)
	}
}

// findHints gives one to each row that wanted logits in the latest pass.
func (d *dflash) findHints() {
	d.rows = ref.Batch{Rows: d.rows.Rows[:0]}
	for _, row := range d.batch.Rows {
		if row.Logits {
			d.rows.Rows = append(d.rows.Rows, ref.Row{Recall: row.Keep, Keep: -1})
		}
	}
	outputs, next := d.run(d.project, &d.rows), 0
	for _, root := range d.asked {
		for i, rows := 0, d.blocks[root.Tree]; i < len(rows) && d.failure == nil; i++ {
			rows[i].hint = append(rows[i].hint[:0], outputs[0].Row(next)...)
			next++
		}
	}
}

// Follow implements Block.
func (d *dflash) Follow(n *Node) (offered bool, err error) {
	rows := d.blocks[n.Tree]
	if n.Depth >= len(rows) || d.failure != nil {
		return false, d.failure
	}
	row, markov := &rows[n.Depth], d.head.Markov
	logits := row.Logits
	if d.head.Selector != nil || markov != nil {
		d.scores.Tokens, d.scores.Values = row.Tokens, append(d.scores.Values[:0], row.Values...)
		logits = d.scores
	}
	switch {
	case d.head.Selector != nil:
		err = d.head.Selector.Rescore(logits, n.Token, row.hint)
	case markov != nil && markov.Knows(n.Token):
		err = d.addBias(logits, n.Token)
	}
	acceptance := 0.0
	if markov != nil && d.project != nil && err == nil {
		acceptance, err = markov.Acceptance(n.Token, row.hint)
	}
	if err == nil {
		d.offer(n, logits, acceptance)
	}
	return err == nil, err
}

func (d *dflash) addBias(logits sample.Logits, previous int32) error {
	d.rows = ref.Batch{Rows: append(d.rows.Rows[:0], ref.Row{Token: previous, Keep: -1}), Stripes: d.shortlist.cut()}
	outputs := d.run(d.bias, &d.rows)
	if d.failure != nil {
		return d.failure
	}
	bias := outputs[0].Row(0)
	for i, token := range logits.Tokens {
		if column := int(d.link.Columns[token]); column < len(bias) {
			logits.Values[i] += bias[column]
		}
	}
	return nil
}

// Learn implements Drafter.
func (d *dflash) Learn(t *Tree, o Outcome) {
	d.blocks[t] = d.blocks[t][:0]
	d.tracker.Learn(t, o)
}

// End implements Drafter.
func (d *dflash) End(t *Tree) {
	delete(d.blocks, t)
	d.tracker.End(t)
}

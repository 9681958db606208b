package engine

import (
	"errors"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/ref"
)

// share is a job's part of a pass: a chunk of its unread tokens, and after
// the last of them, which is the root of its tree, any draft.
type share struct {
	rows, firstRow     int // of the chunk
	scores, firstScore int // logits for the prompt's logprobs
	last               kv.Node
	root               bool // the chunk reaches the root
	firstDraft         int  // row
}

// round runs one pass: draft, check, walk down each tree, commit.
// Plain decoding is a round whose trees are empty.
func (e *Engine) round() error {
	e.batch.Reset()
	defer func() { e.trees = slices.Delete(e.trees, 0, len(e.trees)) }() // which lets go of them, too
	e.addTexts()
	room := min(e.program.MaxRows-len(e.batch.Rows), e.program.MaxGathered-e.batch.Gathered)
	e.controller.Propose(e.trees, len(e.batch.Rows), room)
	if e.unmoved != nil {
		return e.unmoved
	}
	for _, j := range e.running {
		if j.share.root {
			e.addDraft(j)
		}
	}
	for i := range e.batch.Rows {
		e.batch.Rows[i].Keep = int32(i)
	}
	e.batch.Best = e.batch.Gathered > 0 && !slices.ContainsFunc(e.running, (*job).needsWholeRows)

	began, batch := e.config.Now(), e.batch.Seal(e.pool)
	reader := e.loneReader()
	if reader != nil {
		batch.Interrupt = func() bool { return e.wantedElsewhere(reader) }
	}
	outputs, err := e.machine.Run(e.program, batch)
	if batch.Interrupt = nil; reader != nil && errors.Is(err, ref.ErrInterrupted) {
		reader.sequence.Commit(kv.Base)
		reader.undisturbedUntil = reader.sequence.Len() + giant*len(batch.Rows) // which bounds the share of its work that is lost
		return nil
	} else if err != nil {
		return err
	}
	e.pace.observe(len(e.batch.Rows), e.config.Now().Sub(began))
	for _, j := range e.running {
		if j.share.rows > 0 {
			e.advance(j, outputs[0])
		}
	}
	e.controller.Finish(len(e.batch.Rows), began)
	e.setAside()
	return nil
}

// lend lets a drafter read a job's cells before the pass. The moves that the pool
// owes are the target's to make, since a draft may fail and be done without.
func (e *Engine) lend(j *job, b *ref.Batch) (int32, error) {
	if moves := e.pool.TakeMoves(nil); len(moves) > 0 && e.unmoved == nil {
		_, e.unmoved = e.machine.Run(e.program, &ref.Batch{Moves: moves})
	}
	return j.sequence.ListIn(b), e.unmoved
}

// addTexts gives a row to each job that is decoding, and what is left to prompts.
func (e *Engine) addTexts() {
	for _, j := range e.running {
		if j.share = (share{}); j.decoding() {
			e.addChunk(j, 1)
			e.trees = append(e.trees, j.tree)
			j.stats.TargetPasses++
		}
	}
	e.addPrompts()
}

// addChunk adds up to so many of a job's unread tokens.
func (e *Engine) addChunk(j *job, rows int) {
	b, s := &e.batch, &j.share
	*s = share{firstRow: len(b.Rows), firstScore: b.Gathered, last: kv.Base}
	for position := j.sequence.Len(); position < len(j.tokens) && s.rows < rows; position++ {
		root := position == len(j.tokens)-1
		if (root || j.scoring()) && b.Gathered == e.program.MaxGathered || !j.sequence.ReserveText(1) {
			return
		}
		s.last = b.Extend(j.sequence, j.tokens[position])
		s.rows++
		if root {
			s.root, j.meter.Left = true, allowance
			j.tree.Reset(j.tokens, j.state, j.end-len(j.tokens))
			j.tree.Root().Cell, j.tree.Root().Row = s.last, b.WantLogits()
		} else if j.scoring() && position >= j.scored {
			b.WantLogits()
			s.scores++
		}
	}
}

// addDraft adds as much of a job's draft as the cache has room for.
func (e *Engine) addDraft(j *job) {
	j.share.firstDraft = len(e.batch.Rows)
	for _, n := range j.tree.Draft() {
		if !j.sequence.Reserve(1) {
			return
		}
		n.Cell = e.batch.Add(j.sequence, n.Parent.Cell, n.Token)
		n.Row = e.batch.WantLogits()
	}
}

// advance takes a job as far as the pass allows, and commits the rows that it used.
func (e *Engine) advance(j *job, logits ref.Values) {
	s := &j.share
	for i := range s.scores {
		j.score(logits.Row(s.firstScore + i))
	}
	e.slots = e.slots[:0]
	for i := range s.rows {
		e.slots = append(e.slots, int32(s.firstRow+i))
	}
	outcome := draft.Outcome{Position: j.sequence.Len(), Logits: logits}
	if s.root {
		outcome.Last = e.walk(j, logits)
		s.last = outcome.Last.Cell
	}
	j.sequence.Commit(s.last)
	outcome.Tokens, outcome.Slots = j.tokens, e.slots
	e.controller.Learn(j.tree, outcome)
}

// walk draws tokens for as long as the tree has foreseen them, streams them,
// and returns the last node that was right.
func (e *Engine) walk(j *job, logits ref.Values) *draft.Node {
	node := j.tree.Root()
	if j.stats.Tokens == 0 {
		j.stream.sendPrompt(j.scores)
	}
	if len(j.tokens) == j.end {
		j.finish = Length
	}
	e.drawn = e.drawn[:0]
	for next := node; next != nil && !j.over(); {
		j.meter.Left = allowance
		columns, values := logits.Sparse(node.Row)
		token, err := j.draw(sample.Logits{Tokens: columns, Values: values}, e.config.Tokenizer)
		if errors.Is(err, errCostly) {
			e.undone = append(e.undone, &aside{job: j, logits: sample.Logits{Tokens: slices.Clone(columns), Values: slices.Clone(values)}})
			break
		} else if j.err = err; err != nil {
			break
		}
		if next = node.Accept(token.ID); next != nil {
			node, token.Origin = next, next.Origin()
			e.slots = append(e.slots, int32(j.share.firstDraft)+int32(node.Cell-j.tree.Root().Cell-1))
		}
		e.drawn = append(e.drawn, token)
	}
	e.deliver(j, e.drawn)
	return node
}

// deliver streams the tokens that a job has just drawn.
func (e *Engine) deliver(j *job, tokens []Token) {
	j.stream.send(tokens)
	j.Owner.drawn += len(tokens)
	now := e.config.Now()
	if j.stats.Tokens == len(tokens) {
		j.firstAt, j.stats.PromptTime = now, now.Sub(j.started)
	}
	j.stats.DecodeTime = now.Sub(j.firstAt)
}

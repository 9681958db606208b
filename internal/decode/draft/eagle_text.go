package draft

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/ref"
)

// shelfRows is how many of the target's states a request may have waiting. An
// idle head reads them that many at a time, which keeps it current at little cost.
const shelfRows = StepBacklog + 1

// eagleRequest is an EAGLE head's view of one request. Its row i is made of the
// target's state at position i and the token at i+1.
type eagleRequest struct {
	sequence *kv.Sequence // nil while the cache has no room
	opening  []int32      // the keys of the first rows
	gapped   bool         // rows are missing, so the later ones are not for sharing
	backlog  []eagleRow   // not in the cache yet
	shelf    int32        // the first of its own slots
	states   map[kv.Node]int32
}

type eagleRow struct{ token, key, slot int32 }

// rowKey is what the cache knows row i of a text by. The first token is in no
// row, yet every state depends on it, so the first key stands for it too.
func rowKey(tokens []int32, i int) int32 {
	if i == 0 {
		return (tokens[0]*1000003 + tokens[1]) & math.MaxInt32
	}
	return tokens[i+1]
}

func rowKeys(tokens []int32, rows int) []int32 {
	keys := make([]int32, rows)
	for i := range keys {
		keys[i] = rowKey(tokens, i)
	}
	return keys
}

// Reusable implements Head. Where a text parts from a cached one, the head lacks
// the row that pairs the last shared state with the new token.
func (e *eagle) Reusable(tokens []int32, cached int) int {
	if cached == 0 {
		return 0
	}
	for _, r := range e.requests {
		e.read(r, len(r.backlog)-1)
	}
	if e.pool.Cached(rowKeys(tokens, cached)) == cached-1 {
		return cached - 1
	}
	return cached
}

// Learn implements Drafter. Of the round's rows only the root's had a true state;
// the accepted tokens join the backlog, to be read again with theirs.
func (e *eagle) Learn(t *Tree, o Outcome) {
	r := e.requests[t]
	if r == nil {
		r = e.open(o)
		e.requests[t] = r
	} else if o.Last != nil && t.Root().Step != kv.Base {
		r.sequence.Commit(t.Root().Step)
	}
	clear(r.states)
	e.shortlist.learn(t, o)
	for i, slot := range o.Slots[:min(len(o.Slots), len(o.Tokens)-1-o.Position)] {
		r.backlog = append(r.backlog, eagleRow{o.Tokens[o.Position+i+1], rowKey(o.Tokens, o.Position+i), slot})
	}
	if len(r.backlog) > shelfRows {
		e.read(r, len(r.backlog)-1)
	}
}

// open starts a request from what the head has cached of the part that the target did not read again.
func (e *eagle) open(o Outcome) *eagleRequest {
	e.shortlist.begin(o.Tokens, len(e.requests) == 0)
	last := len(e.shelves) - 1
	r := &eagleRequest{
		opening: rowKeys(o.Tokens, min(sinkTokens, e.context/4, len(o.Tokens)-1)),
		shelf:   e.shelves[last], states: map[kv.Node]int32{},
	}
	e.shelves = e.shelves[:last]
	e.restart(r, rowKeys(o.Tokens, o.Position))
	r.gapped = r.sequence == nil || r.sequence.Len() < o.Position
	return r
}

// restart gives a request the cached rows that begin with some keys, in place of those it had.
func (e *eagle) restart(r *eagleRequest, keys []int32) {
	if r.sequence != nil {
		r.sequence.Close()
	}
	cached := e.pool.Cached(keys)
	r.sequence = e.pool.Open(keys[:cached], cached, 0)
}

// addBacklog moves so many rows from a request's backlog to the batch, and returns
// the last, or kv.Base if they are lost for lack of room. A text that outgrows the
// cache keeps its opening, on which attention leans, and goes on from there.
func (e *eagle) addBacklog(r *eagleRequest, count int) kv.Node {
	rows, last := r.backlog[:count], kv.Base
	fits := func() bool {
		return r.sequence != nil && r.sequence.Len()+len(rows) <= e.context && r.sequence.Reserve(len(rows))
	}
	if !fits() {
		e.restart(r, r.opening)
		r.gapped, rows = true, rows[max(0, count-max(1, e.context/2)):]
	}
	if fits() {
		for _, row := range rows {
			if r.gapped {
				row.key = -1
			}
			last = e.batch.Add(r.sequence, last, row.key)
			e.lastRow().Token, e.lastRow().Recall = row.token, row.slot
		}
	}
	r.backlog = slices.Delete(r.backlog, 0, count)
	return last
}

// read puts so many rows of a request's backlog into the cache.
func (e *eagle) read(r *eagleRequest, count int) {
	if count <= 0 {
		return
	}
	e.batch.Reset()
	if last := e.addBacklog(r, count); last != kv.Base {
		e.run(e.fill, e.batch.Seal(e.pool))
		r.sequence.Commit(last)
	}
}

// Backlog implements Stepper.
func (e *eagle) Backlog(t *Tree, _ int) int { return max(0, len(e.requests[t].backlog)-1) }

// CatchUp implements Stepper. Learn never leaves more than a step can bring.
func (*eagle) CatchUp(*Tree, int) (int, error) { return 0, nil }

// Save implements Head. It has nothing to move for a request that stepped in this round.
func (e *eagle) Save() error {
	e.states = 0
	e.batch.Reset()
	for _, r := range e.requests {
		for i := range r.backlog {
			if row, own := &r.backlog[i], r.shelf+int32(i); row.slot != own {
				e.batch.Rows = append(e.batch.Rows, ref.Row{Recall: row.slot, Keep: own})
				row.slot = own
			}
		}
	}
	if len(e.batch.Rows) > 0 {
		e.run(e.save, &ref.Batch{Rows: e.batch.Rows})
	}
	return e.failure
}

// End implements Drafter. The backlog is read, for whoever continues the text.
func (e *eagle) End(t *Tree) {
	r := e.requests[t]
	if r == nil {
		return
	}
	e.read(r, len(r.backlog))
	if r.sequence != nil {
		r.sequence.Close()
	}
	e.shelves = append(e.shelves, r.shelf)
	delete(e.requests, t)
}

// Forget implements Drafter.
func (e *eagle) Forget() { e.pool.Forget() }

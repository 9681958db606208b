package draft

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// shelfRows is how many of the target's states a request may have waiting. An
// idle head reads them that many at a time, which keeps it current at little cost.
const shelfRows = StepBacklog + 1

// tracker keeps a head's own cache in step with the texts. Row i of a text is made
// of the target's state at position i, and in an EAGLE of the token at i+1.
type tracker struct {
	proposer
	lead  int // how far a row's token is ahead of its state. A step starts with so many rows of the backlog.
	spare int // cells that a step needs beyond the context

	fill    *ref.Program // puts the target's states into the cache
	save    *ref.Program // moves them out of the next target pass's way
	context int

	machine  ref.Machine
	pool     *kv.Pool
	failure  error // that Learn or End could not report
	requests map[*Tree]*tracked
	shelves  []int32 // the first slots of those that no request has
	batch    kv.Batch
}

// record makes the tracker's programs, and returns the store of the target's states.
func (k *tracker) record(limits Limits, c *model.Config, fill func(p *ref.Program, kept ref.Tensor)) *ref.Store {
	k.context, k.shelves = limits.Context, nil
	for i := range int32(limits.Requests) {
		k.shelves = append(k.shelves, int32(limits.Rows)+i*shelfRows)
	}
	kept, rows := &ref.Store{Slots: limits.Rows + limits.Requests*shelfRows, Width: k.link.Width}, limits.Rows+shelfRows
	// A head cannot read a text again by itself, so its layers with a window keep all of it too.
	// They do where a pass may be as long as the context.
	context := k.context + k.spare
	cache := kv.NewCache(c, kv.Load{Context: context, Least: 1 + k.spare, Requests: limits.Requests, Rows: max(rows, context)})

	k.fill = &ref.Program{Cache: cache, MaxRows: rows, MaxGathered: 1}
	fill(k.fill, k.fill.Recall(kept))

	k.save = &ref.Program{MaxRows: limits.Requests * shelfRows, MaxGathered: 1}
	k.save.Keep(k.save.Recall(kept), kept)
	return kept
}

func (k *tracker) start(machine ref.Machine) {
	k.machine, k.pool, k.requests = machine, kv.NewPoolOn(machine, k.fill), map[*Tree]*tracked{}
	k.context = min(k.context, k.pool.Size()*ref.PageSize-k.spare)
}

// run runs a pass, unless one has failed.
func (k *tracker) run(p *ref.Program, b *ref.Batch) (outputs []ref.Values) {
	if k.failure == nil {
		outputs, k.failure = k.machine.Run(p, b)
	}
	return outputs
}

func (k *tracker) lastRow() *ref.Row { return &k.batch.Rows[len(k.batch.Rows)-1] }

// tracked is a head's view of one request.
type tracked struct {
	scope    kv.Scope
	sequence *kv.Sequence // nil while the cache has no room
	opening  []int32      // the keys of the first rows
	gapped   bool         // rows are missing, so the later ones are not for sharing
	backlog  []stateRow   // not in the cache yet
	shelf    int32        // the first of its own slots
}

type stateRow struct{ token, key, slot int32 }

// rowKey is what the cache knows row i of a text by. An EAGLE's first token is in no
// row, yet every state depends on it, so the first key stands for it too.
func (k *tracker) rowKey(tokens []int32, i int) int32 {
	if i < k.lead {
		return (tokens[0]*1000003 + tokens[1]) & math.MaxInt32
	}
	return tokens[i+k.lead]
}

func (k *tracker) rowKeys(tokens []int32, rows int) []int32 {
	keys := make([]int32, rows)
	for i := range keys {
		keys[i] = k.rowKey(tokens, i)
	}
	return keys
}

// Reusable implements Head. Where a text parts from a cached one, an EAGLE lacks
// the row that pairs the last shared state with the new token.
func (k *tracker) Reusable(scope kv.Scope, tokens []int32, cached int) int {
	if cached == 0 {
		return 0
	}
	for _, r := range k.requests {
		k.read(r, len(r.backlog)-k.lead)
	}
	if k.pool.Cached(scope, k.rowKeys(tokens, cached)) == cached-k.lead {
		return cached - k.lead
	}
	return cached
}

// Learn implements Drafter. The committed rows join the backlog.
func (k *tracker) Learn(t *Tree, o Outcome) {
	r := k.requests[t]
	if r == nil {
		r = k.open(t.scope(), o)
		k.requests[t] = r
	}
	k.shortlist.learn(t, o)
	for i, slot := range o.Slots[:min(len(o.Slots), len(o.Tokens)-k.lead-o.Position)] {
		r.backlog = append(r.backlog, stateRow{o.Tokens[o.Position+i+k.lead], k.rowKey(o.Tokens, o.Position+i), slot})
	}
	if len(r.backlog) > shelfRows {
		k.read(r, len(r.backlog)-k.lead)
	}
}

// open starts a request from what the head has cached of the part that the target did not read again.
func (k *tracker) open(scope kv.Scope, o Outcome) *tracked {
	k.shortlist.begin(scope, o.Tokens, len(k.requests) == 0)
	last := len(k.shelves) - 1
	r := &tracked{
		scope:   scope,
		opening: k.rowKeys(o.Tokens, min(sinkTokens, k.context/4, len(o.Tokens)-1)),
		shelf:   k.shelves[last],
	}
	k.shelves = k.shelves[:last]
	k.restart(r, k.rowKeys(o.Tokens, o.Position))

	// A target that could not read a token again leaves one row without its state. The next state stands
	// in, since a gap would keep all the later rows from the texts that go on from this one.
	if k.lead > 0 && r.sequence != nil && r.sequence.Len() == o.Position-1 {
		r.backlog = append(r.backlog, stateRow{o.Tokens[o.Position], k.rowKey(o.Tokens, o.Position-1), o.Slots[0]})
	}
	r.gapped = r.sequence == nil || r.sequence.Len()+len(r.backlog) < o.Position
	return r
}

// restart gives a request the cached rows that begin with some keys, in place of those it had.
func (k *tracker) restart(r *tracked, keys []int32) {
	if r.sequence != nil {
		r.sequence.Close()
	}
	cached := k.pool.Cached(r.scope, keys)
	r.sequence = k.pool.Open(r.scope, keys[:cached], cached, 0)
}

// addBacklog moves so many rows from a request's backlog to the batch, and returns
// the last, or kv.Base if they are lost for lack of room. A text that outgrows the
// cache keeps its opening, on which attention leans, and goes on from there.
func (k *tracker) addBacklog(r *tracked, count int) kv.Node {
	rows, last := r.backlog[:count], kv.Base
	fits := func() bool {
		return r.sequence != nil && r.sequence.Len()+len(rows) <= k.context && r.sequence.Reserve(len(rows)+k.spare)
	}
	if !fits() {
		k.restart(r, r.opening)
		r.gapped, rows = true, rows[max(0, count-max(1, k.context/2)):]
	}
	if fits() {
		for _, row := range rows {
			if r.gapped {
				row.key = -1
			}
			last = k.batch.Add(r.sequence, last, row.key)
			k.lastRow().Token, k.lastRow().Recall = row.token, row.slot
		}
	}
	r.backlog = slices.Delete(r.backlog, 0, count)
	return last
}

// read puts so many rows of a request's backlog into the cache.
func (k *tracker) read(r *tracked, count int) {
	if count <= 0 {
		return
	}
	k.batch.Reset()
	if last := k.addBacklog(r, count); last != kv.Base {
		k.run(k.fill, k.batch.Seal(k.pool))
		r.sequence.Commit(last)
	}
}

// Backlog implements Stepper.
func (k *tracker) Backlog(t *Tree, _ int) int { return max(0, len(k.requests[t].backlog)-1) }

// CatchUp implements Stepper. Learn never leaves more than a step can bring.
func (*tracker) CatchUp(*Tree, int) (int, error) { return 0, nil }

// Save implements Head. It has nothing to move for a request that stepped in this round.
func (k *tracker) Save() error {
	k.batch.Reset()
	for _, r := range k.requests {
		for i := range r.backlog {
			if row, own := &r.backlog[i], r.shelf+int32(i); row.slot != own {
				k.batch.Rows = append(k.batch.Rows, ref.Row{Recall: row.slot, Keep: own})
				row.slot = own
			}
		}
	}
	if len(k.batch.Rows) > 0 {
		k.run(k.save, &ref.Batch{Rows: k.batch.Rows})
	}
	return k.failure
}

// End implements Drafter. The backlog is read, for whoever continues the text.
func (k *tracker) End(t *Tree) {
	r := k.requests[t]
	if r == nil {
		return
	}
	k.read(r, len(r.backlog))
	if r.sequence != nil {
		r.sequence.Close()
	}
	k.shelves = append(k.shelves, r.shelf)
	delete(k.requests, t)
}

// Forget implements Drafter.
func (k *tracker) Forget() { k.pool.Forget() }

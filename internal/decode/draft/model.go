package draft

import (
	"errors"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// sinkTokens is how many of a text's first tokens stay when its middle is
// skipped. Attention leans on them, whatever they say.
const sinkTokens = 4

// Decoder is the drafter that runs a smaller language model. It is a Network,
// and its own Stepper. It reads a request's text only when it is asked to step.
type Decoder struct {
	model     *model.Model
	bridge    *bridge
	shortlist *shortlist
	context   int

	program *ref.Program
	machine ref.Machine
	pool    *kv.Pool
	readers map[*Tree]*reader
	batch   kv.Batch
	asked   []*Node // by row of logits
}

// reader is the draft's view of one request.
type reader struct {
	tokens   []int32 // in the draft's vocabulary, perhaps without the middle
	read     int     // how many of the request's tokens those stand for
	limit    int     // under which the view was cut
	whole    bool    // nothing was left out
	sequence *kv.Sequence
}

// NewDecoder pairs a draft model with a target. If their tokenizers differ, it
// also returns a line that says how much they overlap.
func NewDecoder(draft *model.Model, tok *tokenizer.Tokenizer, target *model.Model, targetTok *tokenizer.Tokenizer) (*Decoder, string, error) {
	b := newBridge(targetTok, tok, target.Vocabulary, draft.Vocabulary)
	if b.shared == 0 {
		return nil, "", errors.New("the draft and the target share no token; choose a draft from the target's family")
	}
	d := &Decoder{model: draft, bridge: b, shortlist: newShortlist(b.columns, draft.Vocabulary, targetTok), readers: map[*Tree]*reader{}}
	if b.same {
		return d, "", nil
	}
	return d, b.overlap(), nil
}

// Kind implements Network and Drafter.
func (*Decoder) Kind() Kind { return Model }

// Record implements Network.
func (d *Decoder) Record(limits Limits) ([]*ref.Program, ref.Taps) {
	d.context = min(limits.Context, d.model.Context)
	rows := max(limits.Rows, maxStepRows)
	cache := kv.NewCache(&d.model.Config, kv.Load{Context: d.context, Least: 1, Requests: limits.Requests, Rows: rows, Once: limits.Once})
	d.program = &ref.Program{Cache: cache, MaxRows: rows, MaxGathered: min(limits.Rows, maxStepRows)}
	ref.Forward(d.program, d.model, ref.Taps{})
	return []*ref.Program{d.program}, ref.Taps{}
}

// Start implements Network.
func (d *Decoder) Start(machine ref.Machine) Stepper {
	d.machine, d.pool = machine, kv.NewPoolOn(machine, d.program)
	d.context = min(d.context, d.pool.Size()*ref.PageSize)
	return d
}

// Backlog implements Stepper.
func (d *Decoder) Backlog(t *Tree, limit int) int {
	if r := d.readers[t]; r != nil && !d.outgrown(r, t, limit) {
		return len(r.tokens) - 1 - r.sequence.Len()
	}
	view := d.view(t, limit)
	return len(view.tokens) - 1 - d.pool.Cached(t.scope(), view.tokens[:len(view.tokens)-1])
}

// outgrown reports whether a view has to be cut anew: it no longer fits, or may now be wider.
func (d *Decoder) outgrown(r *reader, t *Tree, limit int) bool {
	d.follow(r, t)
	return len(r.tokens) > d.context || (limit > r.limit && !r.whole)
}

// follow brings a view up to the end of the request's text.
func (d *Decoder) follow(r *reader, t *Tree) {
	for _, token := range t.Tokens[r.read:] {
		r.tokens = append(r.tokens, d.bridge.translate(token)...)
	}
	r.read = len(t.Tokens)
}

// view returns the request's text as the draft would read it afresh: all of
// it if that fits and is within the limit or cached, or else its two ends.
func (d *Decoder) view(t *Tree, limit int) *reader {
	r := &reader{tokens: d.bridge.opening(t.Tokens[0]), limit: limit}
	d.follow(r, t)
	keep := min(limit, d.context/2)
	r.whole = len(r.tokens) <= d.context && len(r.tokens)-d.pool.Cached(t.scope(), r.tokens) <= limit
	if !r.whole && len(r.tokens) > keep {
		sink := min(sinkTokens, keep/2)
		r.tokens = append(r.tokens[:sink], tail(r.tokens, max(1, keep-sink))...)
	}
	return r
}

// open returns the request's reader, or nil if the cache has no room for it.
func (d *Decoder) open(t *Tree, limit int) *reader {
	if r := d.readers[t]; r != nil && !d.outgrown(r, t, limit) {
		return r
	}
	d.End(t)
	r := d.view(t, limit)
	if r.sequence = d.pool.Open(t.scope(), r.tokens[:len(r.tokens)-1], len(r.tokens), 0); r.sequence == nil {
		return nil
	}
	r.sequence.Mark(d.pool.Seen(t.scope(), r.tokens[:len(r.tokens)-1]))
	d.shortlist.begin(t.scope(), t.Tokens, len(d.readers) == 0)
	d.readers[t] = r
	return r
}

// CatchUp implements Stepper.
func (d *Decoder) CatchUp(t *Tree, limit int) (rows int, err error) {
	r := d.open(t, limit)
	if r == nil {
		return 0, nil
	}
	backlog := r.tokens[r.sequence.Len() : len(r.tokens)-1]
	backlog = backlog[:min(len(backlog), d.program.MaxRows)]
	if len(backlog) == 0 || !r.sequence.ReserveText(len(backlog)) {
		return 0, nil
	}
	d.batch.Reset()
	last := d.batch.Extend(r.sequence, backlog...)
	if _, err := d.machine.Run(d.program, d.batch.Seal(d.pool)); err != nil {
		return 0, err
	}
	r.sequence.Commit(last)
	return len(backlog), nil
}

// Step implements Stepper.
func (d *Decoder) Step(nodes []*Node) (rows int, err error) {
	d.batch.Reset()
	defer func() { d.asked = released(d.asked) }()
	for _, n := range nodes {
		d.place(n)
	}
	if len(d.asked) == 0 {
		return 0, nil
	}
	d.batch.Stripes, d.batch.Best = d.shortlist.cutFor(d.asked), BestSuffice(d.asked)
	outputs, err := d.machine.Run(d.program, d.batch.Seal(d.pool))
	if err != nil {
		return 0, err
	}
	for i, n := range d.asked {
		n.OfferLogits(d.shortlist.gather(outputs[0], i), 0.95)
	}
	return len(d.batch.Rows), nil
}

// place adds a node's rows to the batch, if there is room. The root brings the backlog with it.
func (d *Decoder) place(n *Node) {
	r, parent, tokens := d.readers[n.Tree], kv.Base, d.bridge.translate(n.Token)
	if n.Parent == nil {
		if r = d.open(n.Tree, n.Tree.window); r == nil {
			return
		}
		tokens = r.tokens[r.sequence.Len():]
	} else if parent = n.Parent.Step; parent == kv.Base {
		return
	}
	fits := len(d.batch.Rows)+len(tokens) <= d.program.MaxRows && len(d.asked) < d.program.MaxGathered
	switch {
	case !fits || r.sequence.Position(parent)+len(tokens) >= d.context:
		return
	case n.Parent == nil && r.sequence.ReserveText(len(tokens)):
		n.Step = d.batch.Extend(r.sequence, tokens...)
	case n.Parent != nil && r.sequence.Reserve(len(tokens)):
		n.Step = d.batch.Chain(r.sequence, parent, tokens)
	default:
		return
	}
	d.batch.WantLogits()
	d.asked = append(d.asked, n)
}

// Learn implements Drafter: the draft keeps the part of the accepted path that
// it has read, and lists the tokens that the target thought likely.
func (d *Decoder) Learn(t *Tree, o Outcome) {
	r := d.readers[t]
	if r == nil || o.Last == nil {
		return
	}
	n := o.Last
	for n.Step == kv.Base && n.Parent != nil {
		n = n.Parent
	}
	r.sequence.Commit(n.Step)
	d.shortlist.learn(t, o)
}

// End implements Drafter.
func (d *Decoder) End(t *Tree) {
	if r := d.readers[t]; r != nil {
		r.sequence.Close()
		delete(d.readers, t)
	}
}

// Forget implements Drafter.
func (d *Decoder) Forget() { d.pool.Forget() }

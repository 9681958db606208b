package draft

import (
	"cmp"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

// successors is how many tokens are kept for each context.
const successors = 8

// recurrence is how far the target's earlier predictions hold when their context comes again.
const recurrence = 0.7

// contexts are the keys under which a row's best successors are filed, most
// telling first. Each takes its share of the belief that the earlier ones leave.
var contexts = [...]struct {
	places []int // counted back from the row's token
	share  float64
	memory float64 // how many rows it averages
}{
	{[]int{0, 1}, 0.6, 2},
	{[]int{0}, 0.38, 4},
	{[]int{1}, 0.35, 2}, // a rejected sibling's row often shows what follows the right token too
	{nil, 0.15, 50},
}

// Recycler is the drafter that recycles the target's own predictions. Every
// row of a pass has logits, even a rejected one; their best tokens are filed
// under the row's last tokens, in the table of its scope, and guessed when those come again.
type Recycler struct {
	top   []sample.Candidate
	mix   []successor
	guess sample.Logits
}

func (*Recycler) Kind() Kind { return Recycle }
func (*Recycler) End(*Tree)  {}
func (*Recycler) Forget()    {}

// contextKey is what one of a node's contexts is filed under.
func contextKey(n *Node, context int) uint64 {
	tokens := [3]int32{int32(context)}
	for i, place := range contexts[context].places {
		tokens[1+i] = n.Back(place)
	}
	return hash(tokens[:])
}

// Learn implements Drafter. The rows that were right come last, so they count most.
func (r *Recycler) Learn(t *Tree, o Outcome) {
	if o.Last == nil {
		return
	}
	for _, n := range slices.Backward(t.Draft()) {
		if n.Row >= 0 {
			r.file(n, o)
		}
	}
	r.file(t.Root(), o)
}

func (r *Recycler) file(n *Node, o Outcome) {
	r.top = o.top(r.top, n)
	sharpness := 1.0
	if n.Tree.Greedy {
		sharpness = greedySharpness
	}
	var fresh [successors]successor
	var total float32
	for i, c := range r.top {
		fresh[i] = successor{c.Token, float32(math.Exp(sharpness * float64(c.Logit-r.top[0].Logit)))}
		total += fresh[i].probability
	}
	for i, context := range contexts {
		e := n.Tree.memory.recycled.update(contextKey(n, i))
		e.rows = min(e.rows+1, float32(context.memory))
		r.mix = r.mix[:0]
		r.blend(&e.successors, 1-1/e.rows)
		r.blend(&fresh, 1/e.rows/total)
		slices.SortFunc(r.mix, func(a, b successor) int { return cmp.Compare(b.probability, a.probability) })
		clear(e.successors[copy(e.successors[:], r.mix):])
	}
}

// blend adds weighted successors to the mix.
func (r *Recycler) blend(from *[successors]successor, weight float32) {
	for _, s := range from {
		if s.probability *= weight; s.probability == 0 {
			continue
		}
		if i := slices.IndexFunc(r.mix, func(m successor) bool { return m.token == s.token }); i >= 0 {
			r.mix[i].probability += s.probability
		} else {
			r.mix = append(r.mix, s)
		}
	}
}

// Guess implements Guesser. The mix goes through the request's sampler, so
// above temperature 0 the keyed noise ranks it as it will rank the target's logits.
func (r *Recycler) Guess(n *Node) {
	r.mix = r.mix[:0]
	left := 1.0
	for i, context := range contexts {
		if e := n.Tree.memory.recycled.find(contextKey(n, i)); e != nil {
			r.blend(&e.successors, float32(left*context.share))
			left *= 1 - context.share
		}
	}
	if len(r.mix) == 0 {
		return
	}
	r.guess.Tokens, r.guess.Values = r.guess.Tokens[:0], r.guess.Values[:0]
	total := 0.0
	for _, s := range r.mix {
		r.guess.Tokens = append(r.guess.Tokens, s.token)
		r.guess.Values = append(r.guess.Values, float32(math.Log(float64(s.probability))))
		total += float64(s.probability)
	}
	n.OfferLogits(r.guess, recurrence*total)
}

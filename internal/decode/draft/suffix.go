package draft

// promptDiscount is how many matching tokens of a prompt count as one of a reply, since a template ends all prompts alike.
const promptDiscount = 8

// Recaller is the suffix drafter. It finds the longest suffix of the text in the
// earlier replies of the request's scope, and guesses what followed it there.
// Where the n-gram drafter is left out, it looks in the request's own text too.
type Recaller struct {
	own   *Lookup
	texts map[*Tree][]int32 // the prompt and the reply so far
}

// NewRecaller returns the suffix drafter, given each token's text.
func NewRecaller(piece func(token int32) []byte) *Recaller {
	return &Recaller{own: NewLookup(piece), texts: map[*Tree][]int32{}}
}

func (*Recaller) Kind() Kind                 { return Suffix }
func (*Recaller) Forget()                    {}
func (r *Recaller) Learn(t *Tree, o Outcome) { r.texts[t] = o.Tokens }

// End implements Drafter: the reply joins its scope's.
func (r *Recaller) End(t *Tree) {
	if text := r.texts[t]; len(text) > t.prompt+1 { // a first token is never drafted
		t.memory.replies.add(t.recipe, text[:t.prompt], text[t.prompt:])
	}
	delete(r.texts, t)
	r.own.End(t)
}

// Guess implements Guesser.
func (r *Recaller) Guess(n *Node) {
	t, l, replied := n.Tree, r.own, n.replied()
	l.suffix, l.rivals = n.suffix(l.suffix), l.rivals[:0]

	// Replies are reproducible, so a request that comes again will go the same way.
	if before := t.memory.replies.replyTo(t.recipe); replied < len(before) &&
		commonSuffix(before[:replied], l.suffix) == min(replied, longestMatch) {
		n.vouch(before[replied], mostConfidence)
		return
	}
	for i := range t.memory.replies {
		v := &t.memory.replies[i]
		for age, place := range v.index.places(l.suffix) {
			length := commonSuffix(v.text[:place], l.suffix)
			if length > replied {
				length = replied + (length-replied)/promptDiscount
			}
			if length > 1 { // the recycler knows better what follows one token
				l.rivals.count(v.text[place], length, age+i*occurrences)
			}
		}
	}
	l.offerRivals(n, 4, 8)
	if !t.settings.Uses(Ngram, t.controller.config.Stepper != nil) {
		l.Guess(n)
	}
}

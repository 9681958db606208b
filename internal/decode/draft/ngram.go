package draft

import (
	"unicode"
	"unicode/utf8"
)

// wordOdds is how much likelier a match is to go on within a word than past its end.
const wordOdds = 6

// Lookup is the n-gram drafter. It finds the longest suffix of the text that
// occurs earlier in the prompt or the output, and guesses what followed it there.
type Lookup struct {
	piece   func(token int32) []byte
	indexes map[*Tree]*suffixIndex
	suffix  []int32
	rivals  rivals
}

// NewLookup returns the n-gram drafter, given each token's text.
func NewLookup(piece func(token int32) []byte) *Lookup {
	return &Lookup{piece: piece, indexes: map[*Tree]*suffixIndex{}}
}

func (*Lookup) Kind() Kind           { return Ngram }
func (*Lookup) Learn(*Tree, Outcome) {}
func (*Lookup) Forget()              {}
func (l *Lookup) End(t *Tree)        { delete(l.indexes, t) }

// Guess implements Guesser.
func (l *Lookup) Guess(n *Node) {
	tokens, index := n.Tree.Tokens, l.indexes[n.Tree]
	if index == nil {
		index = new(suffixIndex)
		l.indexes[n.Tree] = index
	}
	index.extend(tokens, 0)
	l.suffix, l.rivals = n.suffix(l.suffix), l.rivals[:0]
	for age, place := range index.places(l.suffix) {
		l.rivals.count(tokens[place], commonSuffix(tokens[:place], l.suffix), age)
	}
	l.offerRivals(n, 2.5, 2)
}

// offerRivals votes for each rival. The odds against one with evidence e are doubt/e + shortDoubt/e².
func (l *Lookup) offerRivals(n *Node, doubt, shortDoubt float64) {
	total := l.rivals.weight()
	for _, r := range l.rivals {
		evidence := r.evidence()
		confidence := evidence / (evidence + doubt + shortDoubt/evidence) * r.weight / total
		if withinWord(l.piece(n.Token), l.piece(r.token)) {
			confidence = scaleOdds(confidence, wordOdds)
		}
		n.Offer(r.token, confidence)
	}
}

// withinWord reports whether two pieces meet inside a word. Scripts without
// lower case are left out, since some of them put no space between words.
func withinWord(before, after []byte) bool {
	last, _ := utf8.DecodeLastRune(before)
	first, _ := utf8.DecodeRune(after)
	return unicode.IsLetter(last) && unicode.IsLower(first)
}

package draft

import (
	"math"
	"slices"
	"unicode"
	"unicode/utf8"
)

const (
	longestMatch = 64 // beyond this, a longer match says no more
	occurrences  = 12 // of a suffix that are looked at, latest first
	wordOdds     = 6  // how much likelier a match is to go on within a word than past its end
)

// suffixLengths are those that are indexed. A match is looked for under the
// longest first, so that a long one is not lost among many short ones.
var suffixLengths = [...]int{8, 4, 2, 1}

// Lookup is the n-gram drafter. It finds the longest suffix of the text that
// occurs earlier in the prompt or the output, and guesses what followed it there.
type Lookup struct {
	piece   func(token int32) []byte
	indexes map[*Tree]*suffixIndex
	suffix  []int32
	rivals  []rival
}

// suffixIndex chains the places at which equal suffixes end.
type suffixIndex [len(suffixLengths)]struct {
	latest   map[uint64]int32 // by hash: the place of the token that followed
	previous []int32          // by that place: the one before, or 0
}

// rival is a token that followed some of the occurrences.
type rival struct {
	token  int32
	length int // of its longest match
	count  int
	weight float64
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
	tokens, history := n.Tree.Tokens, n.History()
	l.suffix = append(append(l.suffix[:0], tail(tokens, longestMatch)...), history.Path...)
	l.suffix, l.rivals = l.suffix[:copy(l.suffix, tail(l.suffix, longestMatch))], l.rivals[:0]

	index := l.index(n.Tree)
	for i, length := range suffixLengths {
		if length > len(l.suffix) || len(l.rivals) > 0 {
			continue
		}
		place := index[i].latest[hash(tail(l.suffix, length))]
		for age := 0; place > 0 && age < occurrences; age++ {
			l.count(tokens[place], commonSuffix(tokens[:place], l.suffix), age)
			place = index[i].previous[place]
		}
	}

	total := 0.0
	for _, r := range l.rivals {
		total += r.weight
	}
	for _, r := range l.rivals {
		// A match that has recurred is as good as a longer one.
		evidence := float64(r.length) + 0.5*float64(r.count-1)
		confidence := evidence / (evidence + 2.5 + 2/evidence) * r.weight / total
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

func (l *Lookup) count(token int32, length, age int) {
	if length == 0 {
		return // only the hashes were equal
	}
	i := slices.IndexFunc(l.rivals, func(r rival) bool { return r.token == token })
	if i < 0 {
		i, l.rivals = len(l.rivals), append(l.rivals, rival{token: token})
	}
	r := &l.rivals[i]
	r.length, r.count = max(r.length, length), r.count+1
	r.weight += float64(length*length) / math.Sqrt(float64(1+age))
}

// index returns a request's index, brought up to date.
func (l *Lookup) index(t *Tree) *suffixIndex {
	index := l.indexes[t]
	if index == nil {
		index = new(suffixIndex)
		for i := range index {
			index[i].latest = make(map[uint64]int32, len(t.Tokens))
		}
		l.indexes[t] = index
	}
	for i, length := range suffixLengths {
		chain := &index[i]
		for place := len(chain.previous); place < len(t.Tokens); place++ {
			key := hash(tail(t.Tokens[:place], length))
			chain.previous = append(chain.previous, chain.latest[key])
			chain.latest[key] = int32(place)
		}
	}
	return index
}

func tail(tokens []int32, n int) []int32 { return tokens[max(0, len(tokens)-n):] }

func hash(tokens []int32) (h uint64) {
	for _, token := range tokens {
		h = (h ^ h>>29 + uint64(token) + 1) * 0x9e3779b97f4a7c15
	}
	return h
}

func commonSuffix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}

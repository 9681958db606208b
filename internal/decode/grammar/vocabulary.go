package grammar

import (
	"bytes"
	"slices"
)

type tokenKind uint8

const (
	emptyToken tokenKind = iota // padding, which would let a reply go on for ever without a byte
	textToken
	controlToken
	endToken
)

// Vocabulary is a model's tokens, indexed for constrained decoding. It is immutable.
type Vocabulary struct {
	pieces  [][]byte
	kinds   []tokenKind
	special []int32  // the control and end tokens
	sorted  []int32  // the text tokens, by piece
	trie    []branch // of those; the root is first
}

// branch is a prefix of some pieces.
type branch struct {
	last                 byte
	firstToken, endToken int32 // in sorted: the tokens whose piece is exactly the prefix
	firstChild, endChild int32
}

// NewVocabulary indexes the tokens 0 to size−1, which takes about as long as sorting them: do it once
// for a model, when a grammar is first needed. It keeps the slices that piece returns. Control tokens
// may spell a Literal if piece gives their text, and never appear in JSON; ends are the end tokens.
func NewVocabulary(size int, piece func(token int32) []byte, isControl func(token int32) bool, ends []int32) *Vocabulary {
	v := &Vocabulary{pieces: make([][]byte, size), kinds: make([]tokenKind, size)}
	for token := range int32(size) {
		v.pieces[token] = piece(token)
		switch {
		case slices.Contains(ends, token):
			v.kinds[token], v.special = endToken, append(v.special, token)
		case len(v.pieces[token]) == 0:
		case isControl(token):
			v.kinds[token], v.special = controlToken, append(v.special, token)
		default:
			v.kinds[token], v.sorted = textToken, append(v.sorted, token)
		}
	}
	slices.SortFunc(v.sorted, func(a, b int32) int { return bytes.Compare(v.pieces[a], v.pieces[b]) })
	v.trie = []branch{{endToken: int32(len(v.sorted))}}
	v.split(0, 0)
	return v
}

// split takes a branch that lists every token with its prefix, and hands the longer ones to new children.
func (v *Vocabulary) split(index int32, depth int) {
	piece := func(i int32) []byte { return v.pieces[v.sorted[i]] }
	b := v.trie[index]
	i, end := b.firstToken, b.endToken
	for i < end && len(piece(i)) == depth {
		i++
	}
	b.endToken, b.firstChild = i, int32(len(v.trie))
	for i < end {
		child := branch{last: piece(i)[depth], firstToken: i}
		for i < end && piece(i)[depth] == child.last {
			i++
		}
		child.endToken = i
		v.trie = append(v.trie, child)
	}
	b.endChild = int32(len(v.trie))
	v.trie[index] = b
	for child := b.firstChild; child < b.endChild; child++ {
		v.split(child, depth+1)
	}
}

func (v *Vocabulary) kind(token int32) tokenKind {
	if token < 0 || int(token) >= len(v.kinds) {
		return emptyToken
	}
	return v.kinds[token]
}

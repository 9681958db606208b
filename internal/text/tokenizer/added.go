package tokenizer

import "iter"

// maxAddedLength bounds the search for added tokens at each byte of a text.
const maxAddedLength = 256

// addedTokens is a trie of the tokens that are cut out of a text before any merging.
type addedTokens struct {
	starts [256]bool        // the bytes that begin one
	edges  map[uint64]int32 // node<<8 | byte leads to a node; the root is 0
	tokens map[int32]int32  // the token that ends at a node
}

// margins are tokenizer.json's rules for the text around an added token.
type margins struct {
	StripLeft  bool `json:"lstrip"`      // it swallows the white space before it
	StripRight bool `json:"rstrip"`      // and after it
	SingleWord bool `json:"single_word"` // it does not match inside a word
}

func (a *addedTokens) add(text string, id int32) {
	if a.edges == nil {
		a.edges, a.tokens = map[uint64]int32{}, map[int32]int32{}
	}
	a.starts[text[0]] = true
	var node int32
	for i := range len(text) {
		edge := uint64(node)<<8 | uint64(text[i])
		if node = a.edges[edge]; node == 0 {
			node = int32(len(a.edges) + 1)
			a.edges[edge] = node
		}
	}
	a.tokens[node] = id
}

// prefixes yields the id and length of each token that text starts with, the shortest first.
func (a *addedTokens) prefixes(text string) iter.Seq2[int32, int] {
	return func(yield func(int32, int) bool) {
		var node int32
		for i := range len(text) {
			if node = a.edges[uint64(node)<<8|uint64(text[i])]; node == 0 {
				return
			}
			if id, ok := a.tokens[node]; ok && !yield(id, i+1) {
				return
			}
		}
	}
}

package draft

import "github.com/lockstep/lockstep/internal/text/tokenizer"

// Forced drafts the text that a request's grammar leaves no choice about.
type Forced struct {
	tokenizer *tokenizer.Tokenizer
	text      []byte
}

// NewForced returns the grammar's drafter for a vocabulary.
func NewForced(t *tokenizer.Tokenizer) *Forced { return &Forced{tokenizer: t} }

func (*Forced) Kind() Kind           { return Grammar }
func (*Forced) Learn(*Tree, Outcome) {}
func (*Forced) End(*Tree)            {}
func (*Forced) Forget()              {}

// longestPiece bounds the tokens that are looked for, in bytes.
const longestPiece = 24

// Guess implements Guesser. The bytes are certain but their split into tokens
// is not; a model most often takes the longest token.
func (f *Forced) Guess(n *Node) {
	if n.state.Grammar == nil {
		return
	}
	f.text = n.state.Grammar.Forced(f.text[:0])
	confidence := 0.8
	for length := min(len(f.text), longestPiece); length > 0; length-- {
		if token, ok := f.tokenizer.Lookup(string(f.text[:length])); ok {
			n.Offer(token, confidence)
			confidence /= 6
		}
	}
}

package draft

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// sentencePiece is laid out as Llama 2's vocabulary is: marks, bytes, then pieces.
func sentencePiece(t *testing.T) *tokenizer.Tokenizer {
	v := tokenizer.Vocabulary{SentencePiece: true, BOS: 1, EOS: 2, AddBOS: true, AddSpacePrefix: true}
	add := func(kind tokenizer.Kind, tokens ...string) {
		for _, token := range tokens {
			v.Tokens, v.Kinds, v.Scores = append(v.Tokens, token), append(v.Kinds, kind), append(v.Scores, -float32(len(v.Tokens)))
		}
	}
	add(tokenizer.Unknown, "<unk>")
	add(tokenizer.Control, "<s>", "</s>")
	for b := range 256 {
		add(tokenizer.Byte, fmt.Sprintf("<0x%02X>", b))
	}
	add(tokenizer.Normal, "▁", "a", "b", ",", "▁a")
	tok, err := tokenizer.New(v)
	require.NoError(t, err)
	return tok
}

func byteLevel(t *testing.T) *tokenizer.Tokenizer {
	tok, err := tokenizer.New(tokenizer.Tiny(400))
	require.NoError(t, err)
	return tok
}

func bridgeOf(target, draft *tokenizer.Tokenizer) *bridge {
	return newBridge(target, draft, target.Size(), draft.Size())
}

func TestATranslationHasTheTokensText(t *testing.T) {
	for _, b := range []*bridge{bridgeOf(byteLevel(t), sentencePiece(t)), bridgeOf(sentencePiece(t), byteLevel(t))} {
		for id := range int32(b.target.Size()) {
			if kind := b.target.Kind(id); kind != tokenizer.Normal && kind != tokenizer.Byte {
				continue
			}
			var text []byte
			for _, token := range b.translate(id) {
				text = append(text, b.draft.Piece(token)...)
			}
			require.Equal(t, string(b.target.Piece(id)), string(text))
		}
	}
}

func TestADraftProposesACharacterAndNotItsByte(t *testing.T) {
	b := bridgeOf(sentencePiece(t), byteLevel(t))
	const firstByte = 3
	comma, _ := b.target.Lookup(",")
	require.EqualValues(t, ',', b.columns[comma])
	require.EqualValues(t, -1, b.columns[firstByte+','])
	require.EqualValues(t, '\n', b.columns[firstByte+'\n'], "which has no other token")
}

func TestADraftWithAnotherTokenizerReadsItsOwnBOS(t *testing.T) {
	pieces, bytes := sentencePiece(t), byteLevel(t)
	require.Equal(t, []int32{pieces.BOS()}, bridgeOf(bytes, pieces).opening('a'))
	require.Empty(t, bridgeOf(pieces, bytes).opening(pieces.BOS()))
	require.Equal(t, []int32{bytes.BOS()}, bridgeOf(pieces, bytes).translate(pieces.BOS()))
}

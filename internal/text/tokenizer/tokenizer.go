// Package tokenizer turns text into a model's token ids and back. It knows byte-level BPE and SentencePiece BPE
// with byte fallback, read from GGUF metadata or from a Hugging Face folder.
//
// It is one of Lockstep's insides, with no compatibility promise.
package tokenizer

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// None stands in for the id of a token that a vocabulary lacks.
const None int32 = -1

// Kind is a token's role. The values are GGUF's.
type Kind uint8

// The kinds of token.
const (
	Normal      Kind = 1 + iota // made by merges
	Unknown                     // stands for text that the vocabulary cannot spell
	Control                     // gives a prompt its structure, so users' text must not yield it
	UserDefined                 // ordinary text that is always one token, such as <think>
	Unused                      // padding, with no text
	Byte                        // SentencePiece's <0xNN>
)

// Vocabulary describes a tokenizer in plain values, as GGUF does.
type Vocabulary struct {
	SentencePiece  bool      // otherwise byte-level BPE
	Pre            string    // GGUF's name for the pre-tokenizer, such as "qwen2"; SentencePiece needs none
	Tokens         []string  // by id, spelled as in the files: a space is "Ġ", or "▁" in SentencePiece
	Kinds          []Kind    // by id; nil if all are Normal
	Scores         []float32 // by id, for SentencePiece: the highest merges first
	Merges         []string  // "left right", the first merging first; they take the place of Scores
	BOS, EOS       int32     // or None
	Ends           []int32   // the tokens beside EOS that end a reply
	AddBOS         bool      // whether the model expects BOS before a text
	AddSpacePrefix bool      // whether SentencePiece puts a space before a text
	Gemma          bool      // whether the model is of a Gemma family, whose marks and runs of spaces have rules of their own
}

// Tokenizer is a loaded vocabulary with its rules. It is safe for concurrent use.
type Tokenizer struct {
	Notes []string // what had to be assumed or left out of its file

	pieces  []byte   // the bytes of every token, end to end
	offsets []uint32 // where each token starts in pieces, and where the last ends
	kinds   []Kind

	normal    map[string]int32 // the Normal tokens by their bytes: all that merges can make
	added     addedTokens
	byteToken [256]int32
	unknown   int32

	merges      map[uint64]merge // by pair of ids
	scoreRanks  []uint32         // by id, when there are scores in place of merges
	spaceInside bool             // some SentencePiece token has a space after something else
	spaceRuns   bool             // runs of spaces are added tokens, as in Gemma 2 and 3

	bos, eos      int32
	ends          []int32
	addBOS        bool
	sentencePiece bool
	gemma         bool
	harmony       bool // replies have channels, as gpt-oss's do
	pipeline
}

// endNames are tokens that end a turn in their families, and that many files forget to list as such.
var endNames = []string{
	"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>", "<｜end▁of▁sentence｜>",
	"<end_of_turn>", "<end_of_utterance>", "<|eot|>", "<EOT>",
}

// gemmaEndNames end a turn in Gemma's families alone.
var gemmaEndNames = []string{"<eos>", "<turn|>", "<|tool_response>"}

// harmonyEndNames end a reply in channels. A vocabulary that has both is Harmony's, in which <|end|> ends only
// one message of a reply, whatever the files say.
var harmonyEndNames = []string{"<|return|>", "<|call|>"}

// New builds a tokenizer from plain values.
func New(v Vocabulary) (*Tokenizer, error) {
	p, err := namedPipeline(v)
	if err != nil {
		return nil, err
	}
	return build(v, p)
}

func build(v Vocabulary, p pipeline) (*Tokenizer, error) {
	if err := v.check(); err != nil {
		return nil, err
	}
	t := &Tokenizer{
		bos: v.BOS, eos: v.EOS, addBOS: v.AddBOS && v.BOS != None, unknown: None,
		sentencePiece: v.SentencePiece, gemma: v.Gemma, pipeline: p,
	}
	t.classify(v)
	if err := t.spell(v.Tokens); err != nil {
		return nil, err
	}
	if err := t.index(); err != nil {
		return nil, err
	}
	if v.SentencePiece && len(v.Merges) == 0 {
		t.rankByScore(v.Scores)
		return t, nil
	}
	if err := t.rankByMerges(v.Merges); err != nil {
		return nil, err
	}
	return t, nil
}

func (v Vocabulary) check() error {
	size := len(v.Tokens)
	switch {
	case size == 0:
		return errors.New("the vocabulary has no tokens")
	case v.Kinds != nil && len(v.Kinds) != size:
		return fmt.Errorf("the vocabulary has %d tokens but %d token types", size, len(v.Kinds))
	case v.Scores != nil && len(v.Scores) != size:
		return fmt.Errorf("the vocabulary has %d tokens but %d scores", size, len(v.Scores))
	}
	for id, kind := range v.Kinds {
		if kind < Normal || kind > Byte {
			return fmt.Errorf("token %d has the unknown type %d", id, kind)
		}
	}
	for _, id := range append([]int32{v.BOS, v.EOS}, v.Ends...) {
		if id < None || int(id) >= size {
			return fmt.Errorf("the BOS or end token %d is outside the vocabulary of %d tokens", id, size)
		}
	}
	return nil
}

// classify settles each token's kind and finds the end tokens. Files often leave the marks of a turn unflagged,
// so an added token in <|bars|> is a control token whatever they say, and so is one that starts or ends a text.
func (t *Tokenizer) classify(v Vocabulary) {
	t.kinds = slices.Clone(v.Kinds)
	if t.kinds == nil {
		t.kinds = slices.Repeat([]Kind{Normal}, len(v.Tokens))
	}
	t.ends = append([]int32{v.EOS}, v.Ends...)
	var harmonyEnds []int32
	for id, token := range v.Tokens {
		if t.kinds[id] != Control && t.kinds[id] != UserDefined {
			continue
		}
		if isEndName(token, t.gemma) {
			t.ends = append(t.ends, int32(id))
		}
		if slices.Contains(harmonyEndNames, token) {
			harmonyEnds = append(harmonyEnds, int32(id))
		}
		if isMark(token, t.gemma) {
			t.kinds[id] = Control
		}
	}
	if t.harmony = len(harmonyEnds) == len(harmonyEndNames); t.harmony {
		endsMessage := func(id int32) bool { return id != None && v.Tokens[id] == "<|end|>" }
		t.ends = append(slices.DeleteFunc(t.ends, endsMessage), harmonyEnds...)
		if endsMessage(t.eos) {
			t.eos = harmonyEnds[0]
		}
	}
	slices.Sort(t.ends)
	t.ends = slices.DeleteFunc(slices.Compact(t.ends), func(id int32) bool { return id == None })
	for _, id := range append([]int32{v.BOS}, t.ends...) {
		if id != None && (t.kinds[id] == UserDefined || enclosed(v.Tokens[id], "<", ">") && t.kinds[id] != Byte) {
			t.kinds[id] = Control
		}
	}
}

func isEndName(token string, gemma bool) bool {
	return slices.Contains(endNames, token) || gemma && slices.Contains(gemmaEndNames, token)
}

func isMark(token string, gemma bool) bool {
	return enclosed(token, "<|", "|>") || enclosed(token, "<｜", "｜>") || gemma && isGemmaMark(token)
}

// isGemmaMark knows the marks that Gemma's GGUF files may call text, though its folders call them special.
func isGemmaMark(token string) bool {
	return token == "<start_of_turn>" || enclosed(token, "<|", ">") || enclosed(token, "<", "|>")
}

func enclosed(text, before, after string) bool {
	return strings.HasPrefix(text, before) && strings.HasSuffix(text, after)
}

// spell stores the bytes that each token stands for.
func (t *Tokenizer) spell(tokens []string) error {
	t.offsets = make([]uint32, 1, len(tokens)+1)
	for id, token := range tokens {
		switch t.kinds[id] {
		case Normal:
			t.pieces = t.appendBytes(t.pieces, token)
		case Byte:
			b, ok := fallbackByte(token)
			if !ok {
				return fmt.Errorf("token %d is marked as a byte, but reads %.40q and not <0xNN>", id, token)
			}
			t.pieces = append(t.pieces, b)
		case Control, UserDefined, Unknown:
			if t.gemma && t.sentencePiece && t.prefix == prefixNever && token != "" && strings.Trim(token, " "+string(spaceMark)) == "" {
				token, t.spaceRuns = strings.ReplaceAll(token, string(spaceMark), " "), true
			}
			t.pieces = append(t.pieces, token...)
		}
		t.offsets = append(t.offsets, uint32(len(t.pieces)))
	}
	return nil
}

// fallbackByte reads a token of the form <0xNN>.
func fallbackByte(token string) (byte, bool) {
	if len(token) != len("<0xNN>") || !enclosed(token, "<0x", ">") {
		return 0, false
	}
	b, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(b), err == nil
}

// index builds the tables that lead from text to tokens.
func (t *Tokenizer) index() error {
	t.normal = make(map[string]int32, len(t.kinds))
	for b := range t.byteToken {
		t.byteToken[b] = None
	}
	all := string(t.pieces)                            // the keys share one allocation
	for id := int32(len(t.kinds)) - 1; id >= 0; id-- { // of two equal tokens, the first wins
		text, kind := all[t.offsets[id]:t.offsets[id+1]], t.kinds[id]
		switch {
		case text == "":
		case kind == Normal:
			t.normal[text] = id
			t.spaceInside = t.spaceInside || t.sentencePiece && strings.Contains(strings.TrimLeft(text, " "), " ")
			if len(text) == 1 && !t.sentencePiece {
				t.byteToken[text[0]] = id
			}
		case kind == Byte:
			t.byteToken[text[0]] = id
		case len(text) > maxAddedLength:
			return fmt.Errorf("added token %d is %d bytes long; the limit is %d", id, len(text), maxAddedLength)
		default:
			t.added.add(text, id)
			if kind == Unknown && t.sentencePiece {
				t.unknown = id
			}
		}
	}
	if !t.sentencePiece && len(t.normal) >= len(t.byteToken) && t.byteToken[' '] == None {
		return errors.New(`the vocabulary lacks "Ġ", the space, as if its characters had been re-encoded; download it again`)
	}
	return nil
}

// Size returns the number of tokens. A model's matrices may have more rows.
func (t *Tokenizer) Size() int { return len(t.kinds) }

// Piece returns the bytes that a token stands for, which may be part of a character. For a control token they are
// its name; for padding, and for an id outside the vocabulary, they are empty. The caller must not change them.
func (t *Tokenizer) Piece(id int32) []byte {
	if id < 0 || int(id) >= len(t.kinds) {
		return nil
	}
	return t.pieces[t.offsets[id]:t.offsets[id+1]:t.offsets[id+1]]
}

// Kind returns a token's kind. An id outside the vocabulary is Unused.
func (t *Tokenizer) Kind(id int32) Kind {
	if id < 0 || int(id) >= len(t.kinds) {
		return Unused
	}
	return t.kinds[id]
}

// IsControl reports whether a token is a mark rather than text.
func (t *Tokenizer) IsControl(id int32) bool { return t.Kind(id) == Control || t.Kind(id) == Unknown }

// IsEnd reports whether a token ends a reply.
func (t *Tokenizer) IsEnd(id int32) bool {
	_, found := slices.BinarySearch(t.ends, id)
	return found
}

// Ends returns every token that ends a reply, in rising order.
func (t *Tokenizer) Ends() []int32 { return slices.Clone(t.ends) }

// BOS returns the token that starts a text, or None.
func (t *Tokenizer) BOS() int32 { return t.bos }

// EOS returns the model's main end token, or None.
func (t *Tokenizer) EOS() int32 { return t.eos }

// AddsBOS reports whether the model expects BOS before a text.
func (t *Tokenizer) AddsBOS() bool { return t.addBOS }

// Lookup returns the token whose Piece is text.
func (t *Tokenizer) Lookup(text string) (int32, bool) {
	for id, length := range t.added.prefixes(text) {
		if length == len(text) {
			return id, true
		}
	}
	if id, ok := t.normal[text]; ok {
		return id, true
	}
	if len(text) == 1 && t.byteToken[text[0]] != None {
		return t.byteToken[text[0]], true
	}
	return None, false
}

package draft

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// bridge translates between the target's tokens and a draft model's.
type bridge struct {
	target, draft *tokenizer.Tokenizer
	rows          int     // of the draft's matrices
	same          bool    // the ids mean the same, give or take a few
	columns       []int32 // by target id: the draft's id, or −1
	shared        int
	spelled       map[int32][]int32 // target tokens that take several of the draft's
}

func newBridge(target, draft *tokenizer.Tokenizer, targetRows, draftRows int) *bridge {
	b := &bridge{target: target, draft: draft, rows: draftRows, spelled: map[int32][]int32{}}
	common, equal := min(target.Size(), draft.Size()), 0
	for id := range int32(common) {
		if bytes.Equal(target.Piece(id), draft.Piece(id)) {
			equal++
		}
	}
	b.same = equal*100 >= max(target.Size(), draft.Size())*98

	b.columns = make([]int32, targetRows)
	for id := range int32(targetRows) {
		column, found := id, true
		if !b.same {
			column, found = b.counterpart(id)
		}
		b.columns[id] = -1
		if found && column >= 0 && int(column) < draftRows {
			b.columns[id] = column
			b.shared++
		}
	}
	return b
}

// counterpart finds the draft's token for one of the target's. SentencePiece has
// a byte token beside each ASCII character. The target writes the character, so
// the byte gets none: it would tie with the character in every draft.
func (b *bridge) counterpart(id int32) (column int32, found bool) {
	piece := string(b.target.Piece(id))
	if usual, _ := b.target.Lookup(piece); usual != id && b.target.Kind(id) == tokenizer.Byte {
		return tokenizer.None, false
	}
	column, found = b.draft.Lookup(piece)
	switch {
	case !found && b.target.IsEnd(id):
		return b.draft.EOS(), true
	case !found && b.target.AddsBOS() && id == b.target.BOS():
		return b.draft.BOS(), true
	}
	return column, found
}

// opening returns what the draft must read before a text that starts with a
// target token: its BOS, if it expects one and that token does not bring it.
func (b *bridge) opening(first int32) []int32 {
	bos := b.draft.BOS()
	if b.same || !b.draft.AddsBOS() || bos < 0 || int(bos) >= b.rows || b.columns[first] == bos {
		return nil
	}
	return []int32{bos}
}

// overlap describes a bridge between different tokenizers.
func (b *bridge) overlap() string {
	return fmt.Sprintf("the draft has another tokenizer; it can propose the %d tokens that they share, %.0f%% of the target's",
		b.shared, 100*float64(b.shared)/float64(len(b.columns)))
}

// translate returns a target token as at least one of the draft's.
func (b *bridge) translate(token int32) []int32 {
	if b.columns[token] >= 0 {
		return b.columns[token : token+1]
	}
	if b.spelled[token] == nil {
		b.spelled[token] = b.spell(string(b.target.Piece(token)))
	}
	return b.spelled[token]
}

// spell takes the draft's longest token each time. Encoding would not do: it
// puts a space before a text in SentencePiece, and a piece may be part of a character.
func (b *bridge) spell(piece string) (spelling []int32) {
	for end := len(piece); end > 0 && len(spelling) < longestSpelling; end-- {
		if id, found := b.draft.Lookup(piece[:end]); found && int(id) < b.rows {
			spelling, piece = append(spelling, id), piece[end:]
			end = len(piece) + 1
		}
	}
	if spelling == nil {
		return []int32{0}
	}
	return spelling
}

// longestSpelling bounds the draft tokens that stand for one of the target's.
const longestSpelling = 8

// commonTokens is how many of a vocabulary's first tokens are always scored.
// BPE numbers tokens in the order of their merges, so those are the frequent ones.
const commonTokens = 16384

// CommonStripes is how many of its first stripes an output matrix of so many rows always keeps.
func CommonStripes(rows int) int {
	return min((rows+ref.StripeSize-1)/ref.StripeSize, max(commonTokens, rows/5)/ref.StripeSize)
}

// SkippedBytes is about how much of the target's output matrix a step leaves unread, if it multiplies by that one.
func SkippedBytes(step *ref.Program, output *model.Matrix) int64 {
	if !slices.Contains(ref.Matrices([]*ref.Program{step}), output) {
		return 0
	}
	return int64(max(output.Rows-CommonStripes(output.Rows)*ref.StripeSize, 0)) * int64(output.RowBytes())
}

// shortlist cuts a draft's output matrix to the stripes that are likely to matter.
type shortlist struct {
	columns []int32 // by target id: the draft's column, or −1
	base    []bool  // by stripe: always listed
	listed  []bool
	scope   kv.Scope // whose texts it has listed
	stale   bool     // the rest has to be rebuilt from listed

	stripes []int32
	logits  sample.Logits
	top     []sample.Candidate

	// For rows that hold only their best. Several target ids may share a column, as end tokens do.
	firstToken []int32 // by column, or −1; nil until such a row comes
	nextToken  []int32 // by target id: another of the same column, or −1
	best       sample.Logits
}

// newShortlist lists the common tokens, and the marks of the target's tokenizer.
func newShortlist(columns []int32, width int, target *tokenizer.Tokenizer) *shortlist {
	s := &shortlist{columns: columns, listed: make([]bool, (width+ref.StripeSize-1)/ref.StripeSize)}
	for stripe := range CommonStripes(width) {
		s.listed[stripe] = true
	}
	for id := range int32(len(columns)) {
		if kind := target.Kind(id); kind == tokenizer.Control || kind == tokenizer.UserDefined {
			s.add(id)
		}
	}
	s.base, s.stale = append(s.base, s.listed...), true
	return s
}

// add lists the stripe of a target token.
func (s *shortlist) add(token int32) {
	if column := s.columns[token]; column >= 0 && !s.listed[column/ref.StripeSize] {
		s.listed[column/ref.StripeSize], s.stale = true, true
	}
}

func (s *shortlist) addAll() {
	for stripe, listed := range s.listed {
		s.listed[stripe], s.stale = true, s.stale || !listed
	}
}

func (s *shortlist) reset() {
	copy(s.listed, s.base)
	s.stale = true
}

// keepAll lists every stripe for good.
func (s *shortlist) keepAll() {
	s.addAll()
	copy(s.base, s.listed)
}

// begin lists a new request's tokens, and if it is alone drops those of earlier ones.
// While scopes run together it lists everything, which tells none of them about another's text.
func (s *shortlist) begin(scope kv.Scope, tokens []int32, alone bool) {
	if alone {
		s.reset()
		s.scope = scope
	} else if scope != s.scope {
		s.addAll()
	}
	for _, token := range tokens {
		s.add(token)
	}
}

// learn lists the tokens that a pass drew, and those that the target thought likely.
func (s *shortlist) learn(t *Tree, o Outcome) {
	if o.Last == nil || !slices.Contains(s.listed, false) {
		return
	}
	for _, token := range o.Tokens[len(t.Tokens):] {
		s.add(token)
	}
	s.top = o.top(s.top, o.Last)
	for _, candidate := range s.top {
		s.add(candidate.Token)
	}
}

// cutFor returns the stripes for a step. A fixed draft takes no shortcut.
func (s *shortlist) cutFor(nodes []*Node) []int32 {
	if slices.ContainsFunc(nodes, func(n *Node) bool { return n.Tree.Fixed }) {
		s.addAll()
	}
	return s.cut()
}

// cut returns the stripes for a batch: nil if all are listed.
func (s *shortlist) cut() []int32 {
	if s.stale {
		s.stripes, s.logits.Tokens, s.stale = s.stripes[:0], s.logits.Tokens[:0], false
		for stripe, listed := range s.listed {
			if listed {
				s.stripes = append(s.stripes, int32(stripe))
			}
		}
		for token, column := range s.columns {
			if column >= 0 && s.listed[column/ref.StripeSize] {
				s.logits.Tokens = append(s.logits.Tokens, int32(token))
			}
		}
	}
	if len(s.stripes) == len(s.listed) {
		return nil
	}
	return s.stripes
}

// gather returns the listed part of an output row, under the target's ids.
func (s *shortlist) gather(output ref.Values, i int) sample.Logits {
	columns, row := output.Sparse(i)
	if columns != nil {
		return s.gatherBest(columns, row)
	}
	values := s.logits.Values[:0]
	for _, token := range s.logits.Tokens {
		values = append(values, row[s.columns[token]])
	}
	s.logits.Values = values
	return s.logits
}

// gatherBest returns a row's best values under the target's ids, less those that have none.
func (s *shortlist) gatherBest(columns []int32, values []float32) sample.Logits {
	if s.firstToken == nil {
		s.invert()
	}
	s.best.Tokens, s.best.Values = s.best.Tokens[:0], s.best.Values[:0]
	for i, column := range columns {
		for token := s.firstToken[column]; token >= 0; token = s.nextToken[token] {
			s.best.Tokens, s.best.Values = append(s.best.Tokens, token), append(s.best.Values, values[i])
		}
	}
	return s.best
}

func (s *shortlist) invert() {
	s.firstToken, s.nextToken = slices.Repeat([]int32{-1}, len(s.listed)*ref.StripeSize), make([]int32, len(s.columns))
	for token, column := range s.columns {
		if column >= 0 {
			s.nextToken[token], s.firstToken[column] = s.firstToken[column], int32(token)
		}
	}
}

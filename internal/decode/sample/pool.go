package sample

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/kernels/cpu"
)

// pool holds the tokens that are still in the running, always in order of id.
//
// It starts as a view of the caller's row, and copies only what it changes or keeps. Bans and the
// grammar come first by definition, but are checked as late as possible: top-k asks about a few
// hundred tokens, where masking the row would ask about all.
type pool struct {
	logits  []float32
	tokens  []int32 // the id of each logit, or nil while that is its index
	owned   bool    // whether logits is ownLogits, and so may be written
	banned  tokenSet
	grammar Constraint

	ownLogits []float32
	ownTokens []int32
	allowed   []int32
	ranked    []Candidate
	border    []neighbour
	buckets   [weightSteps + 1]int64
}

func (p *pool) load(logits Logits, vocabularySize int, banned tokenSet, grammar Constraint) {
	p.logits, p.tokens, p.owned, p.banned, p.grammar = logits.Values, logits.Tokens, false, banned, grammar
	if !slices.IsSorted(p.tokens) {
		p.ranked = p.ranked[:0]
		for i, token := range p.tokens {
			p.ranked = append(p.ranked, Candidate{token, p.logits[i]})
		}
		slices.SortFunc(p.ranked, byToken)
		p.replace(p.ranked)
	}
	if p.tokens == nil {
		p.logits = p.logits[:min(len(p.logits), vocabularySize)]
	} else {
		first, _ := slices.BinarySearch(p.tokens, 0)
		end, _ := slices.BinarySearch(p.tokens, int32(vocabularySize))
		p.logits, p.tokens = p.logits[first:end], p.tokens[first:end]
	}
	if grammar != nil {
		p.narrowToFew()
	}
}

// narrowToFew applies the grammar at once if it allows few tokens, which a scan would be slow to find.
func (p *pool) narrowToFew() {
	var complete bool
	if p.allowed, complete = p.grammar.Few(p.allowed[:0]); !complete {
		return
	}
	slices.Sort(p.allowed)
	p.ranked = p.ranked[:0]
	for _, token := range p.allowed {
		if i, ok := p.index(token); ok {
			p.ranked = append(p.ranked, Candidate{token, p.logits[i]})
		}
	}
	p.replace(p.ranked)
	p.grammar = nil
}

func (p *pool) token(index int) int32 {
	if p.tokens == nil {
		return int32(index)
	}
	return p.tokens[index]
}

func (p *pool) index(token int32) (int, bool) {
	if p.tokens == nil {
		return int(token), token >= 0 && int(token) < len(p.logits)
	}
	return slices.BinarySearch(p.tokens, token)
}

// admits applies the checks that are still owed.
func (p *pool) admits(index int) bool {
	token := p.token(index)
	return !p.banned.has(token) && (p.grammar == nil || p.grammar.Allows(token))
}

// settle removes what the bans and the grammar forbid, and reports whether anything is left.
func (p *pool) settle() bool {
	if p.banned != nil || p.grammar != nil {
		p.keep(func(index int, _ float64) bool { return p.admits(index) })
		p.banned, p.grammar = nil, nil
	}
	return len(p.logits) > 0
}

// keep removes the candidates that fail a test. It may compact in place, since writes trail reads.
func (p *pool) keep(test func(index int, logit float64) bool) {
	logits, tokens := p.ownLogits[:0], p.ownTokens[:0]
	for i, logit := range p.logits {
		if test(i, float64(logit)) {
			logits, tokens = append(logits, logit), append(tokens, p.token(i))
		}
	}
	p.adopt(logits, tokens)
}

// keepFrom removes the logits below floor, skipping runs of them at the speed of a scan.
func (p *pool) keepFrom(floor float64) {
	below := saturate(floor)
	if float64(below) >= floor {
		below = math.Nextafter32(below, float32(math.Inf(-1)))
	}
	logits, tokens := p.ownLogits[:0], p.ownTokens[:0]
	for i := 0; i < len(p.logits); {
		if p.logits[i] > below {
			logits, tokens = append(logits, p.logits[i]), append(tokens, p.token(i))
			i++
		} else {
			i += 1 + cpu.FirstAbove(p.logits[i+1:], below)
		}
	}
	p.adopt(logits, tokens)
}

// replace fills the pool with candidates that are in order of id.
func (p *pool) replace(candidates []Candidate) {
	logits, tokens := p.ownLogits[:0], p.ownTokens[:0]
	for _, c := range candidates {
		logits, tokens = append(logits, c.Logit), append(tokens, c.Token)
	}
	p.adopt(logits, tokens)
}

func (p *pool) adopt(logits []float32, tokens []int32) {
	p.logits, p.ownLogits, p.tokens, p.ownTokens, p.owned = logits, logits, tokens, tokens, true
}

// own makes the logits writable.
func (p *pool) own() {
	if !p.owned {
		p.ownLogits = append(p.ownLogits[:0], p.logits...)
		p.logits, p.owned = p.ownLogits, true
	}
}

// edit changes a token's logit, if the token is in the pool.
func (p *pool) edit(token int32, change func(logit float64) float64) {
	if i, ok := p.index(token); ok {
		p.own()
		p.logits[i] = saturate(change(float64(p.logits[i])))
	}
}

func (p *pool) divide(temperature float64) {
	p.own()
	for i, logit := range p.logits {
		p.logits[i] = saturate(float64(logit) / temperature)
	}
}

// saturate rounds to a finite float32.
func saturate(x float64) float32 {
	switch {
	case x > math.MaxFloat32:
		return math.MaxFloat32
	case x < -math.MaxFloat32:
		return -math.MaxFloat32
	}
	return float32(x)
}

// tokenSet is a bit for each token. The nil set is empty.
type tokenSet []uint64

func (s *tokenSet) add(token int32) {
	for int(token/64) >= len(*s) {
		*s = append(*s, 0)
	}
	(*s)[token/64] |= 1 << (token % 64)
}

func (s tokenSet) has(token int32) bool {
	word := uint32(token) / 64
	return int(word) < len(s) && s[word]>>(uint32(token)%64)&1 != 0
}

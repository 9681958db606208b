// Package sample turns logits into tokens.
//
// A draw is a pure function of the settings, the token history, a small immutable State and the
// logits. Its randomness is keyed by position and token rather than streamed, so there is nothing to
// clone for a branch of a draft tree and nothing to roll back, and a drafter that applies the same
// noise to similar logits tends to pick the same token.
//
// This package is one of Lockstep's insides, with no compatibility promise.
package sample

import (
	"errors"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// ErrNoToken reports that the bans and the grammar together leave nothing to draw.
var ErrNoToken = errors.New("no token can continue the reply: the schema needs a token that is banned " +
	"or that the model lacks; lift the logit bias's bans or loosen the schema")

// Vocabulary is what sampling needs to know of the target's tokens.
type Vocabulary struct {
	Size       int                      // the length of the target's row of logits, padding included
	End        []int32                  // the tokens that end a reply
	Suppressed []int32                  // the tokens that the model itself bans
	Piece      func(token int32) []byte // a token's text, empty for padding; only DRY calls it
}

// History is the text before the token being drawn. Its length is that token's absolute position.
type History struct {
	Committed []int32 // the prompt and the output so far
	Path      []int32 // the tokens from there down to a node of a draft tree
}

func (h History) len() int { return len(h.Committed) + len(h.Path) }

// back returns the token n places before the last.
func (h History) back(n int) int32 {
	if n < len(h.Path) {
		return h.Path[len(h.Path)-1-n]
	}
	return h.Committed[h.len()-1-n]
}

// Constraint is an immutable state of a grammar.
type Constraint interface {
	// Allows reports whether token may come next.
	Allows(token int32) bool
	// Few appends every allowed token to dst, in any order, or gives up if there are many.
	Few(dst []int32) (tokens []int32, complete bool)
	// Advance returns the state after token. After a token that is not allowed, none is.
	Advance(token int32) Constraint
	// Forced appends to dst the bytes with which every continuation begins.
	Forced(dst []byte) []byte
}

// State is what a draw depends on that the history does not give cheaply. It is a plain value.
type State struct {
	Grammar Constraint // nil if the output is free
	mu      float64    // mirostat's ceiling on surprise, in bits
}

// Logits is a model's or a drafter's opinion of the next token.
type Logits struct {
	// Tokens gives the target's id for each value, without repeats; ascending order is fastest.
	// If it is nil, Values is a dense row, which may be longer or shorter than the target's.
	Tokens []int32
	Values []float32
}

// Choice is a token that passed the filters.
type Choice struct {
	Token       int32
	Probability float64 // among the tokens that passed
	Score       float64 // the logit less the greatest, plus noise unless greedy; the highest is drawn
}

// Sampler draws the tokens of one reply. It holds scratch memory, so it serves one goroutine at a
// time, but no call affects the result of another: the target and its drafters share one Sampler.
type Sampler struct {
	settings   Settings
	vocabulary Vocabulary
	chain      []Stage
	greedy     bool
	biases     int      // how many are finite
	banned     tokenSet // by the model or the logit bias
	neverEnd   tokenSet // those, and with IgnoreEOS the end tokens
	leeway     leeway
	meter      *Meter // or nil

	pool    pool
	window  []int32
	repeats repeatFinder
	drawn   [1]Choice
}

// New checks the settings against the vocabulary and returns their sampler.
func New(settings Settings, vocabulary Vocabulary) (*Sampler, error) {
	if err := settings.Validate(); err != nil {
		return nil, err
	}
	s := &Sampler{settings: settings, vocabulary: vocabulary}
	s.chain, s.greedy = settings.chain()
	if err := s.prepareBiases(); err != nil {
		return nil, err
	}
	s.leeway = s.findLeeway()
	return s, nil
}

// Start returns the state for a reply's first token. The grammar may be nil.
func (s *Sampler) Start(grammar Constraint) State {
	return State{Grammar: grammar, mu: 2 * s.settings.MirostatTau}
}

// Advance returns the state after a choice. A drafter that knows no probability leaves it zero.
func (s *Sampler) Advance(state State, choice Choice) State {
	if state.Grammar != nil {
		state.Grammar = state.Grammar.Advance(choice.Token)
	}
	if s.settings.Mirostat != 0 && choice.Probability > 0 {
		surprise := -exact.Log(choice.Probability) / math.Ln2
		state.mu -= float64(s.settings.MirostatEta * (surprise - s.settings.MirostatTau))
	}
	return state
}

// Draw picks the next token from the target's logits, which it does not change.
// They are a whole row, or its best if BestSuffice. Its only error is ErrNoToken, which needs a grammar.
func (s *Sampler) Draw(logits Logits, history History, state State) (Choice, error) {
	best := s.choose(s.drawn[:0], logits, history, state, 1, 1)
	if len(best) == 0 {
		return Choice{}, ErrNoToken
	}
	return best[0], nil
}

// greedyRivals is how many of the best logits share the probability when a greedy drafter asks for
// confidences. The rest of a row would add little but time.
const greedyRivals = 32

// Children applies Draw's filters and noise to a drafter's logits, and overwrites dst with up to width
// choices, best score first. Given the target's logits, the first is the token that Draw picks.
// At temperature 0 they are the best logits, with probabilities from a softmax at temperature 1.
func (s *Sampler) Children(dst []Choice, logits Logits, history History, state State, width int) []Choice {
	if width <= 0 {
		return dst[:0]
	}
	return s.choose(dst[:0], logits, history, state, width, max(width, greedyRivals))
}

func (s *Sampler) choose(dst []Choice, logits Logits, history History, state State, width, rivals int) []Choice {
	dst = s.chooseExcept(dst, s.neverEnd, logits, history, state, width, rivals)
	if len(dst) == 0 && s.settings.IgnoreEOS && state.Grammar != nil {
		// A finished grammar allows nothing but the end, which therefore cannot be ignored.
		dst = s.chooseExcept(dst, s.banned, logits, history, state, width, rivals)
	}
	return dst
}

func (s *Sampler) chooseExcept(
	dst []Choice, banned tokenSet, logits Logits, history History, state State, width, rivals int,
) []Choice {
	p := &s.pool
	p.load(logits, s.vocabulary.Size, banned, state.Grammar)
	if !s.meter.Spend(len(s.settings.LogitBias) / perUnit) {
		return dst
	}
	for _, bias := range s.settings.LogitBias {
		if !math.IsInf(bias.Value, -1) {
			p.edit(bias.Token, func(logit float64) float64 { return logit + bias.Value })
		}
	}
	for i, stage := range s.chain {
		// What each stage costs once is up to the vocabulary, and not the request.
		if slices.Contains(s.chain[:i], stage) && !s.meter.Spend(len(p.logits)) || s.meter.Spent() {
			return dst
		}
		s.apply(stage, history, state)
	}
	if s.meter.Spent() {
		return dst
	}
	if s.greedy {
		return p.bestLogits(dst, width, rivals)
	}
	return p.bestScores(dst, width, s.key(purposeDraw, history))
}

func (s *Sampler) apply(stage Stage, history History, state State) {
	p, settings := &s.pool, &s.settings
	switch stage {
	case Penalties:
		s.penalize(history)
	case DRY:
		s.penalizeRepeats(history)
	case TopNSigma:
		p.topNSigma(settings.TopNSigma)
	case TopK:
		p.topK(settings.TopK)
	case Typical:
		p.typical(settings.TypicalP)
	case TopP:
		p.topP(settings.TopP)
	case MinP:
		p.minP(settings.MinP)
	case XTC:
		if uniform(s.key(purposeXTC, history).bits(0)) < settings.XTCProbability {
			p.excludeTop(settings.XTCThreshold)
		}
	case Temperature:
		p.divide(settings.Temperature)
	case mirostat1:
		p.mirostat1(state.mu, s.vocabulary.Size)
	case mirostat2:
		p.mirostat2(state.mu)
	}
}

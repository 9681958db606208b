package engine

import (
	"errors"
	"fmt"
	"hash/fnv"
	"time"
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/ref"
)

// Request asks for one continuation of a prompt.
type Request struct {
	Prompt    []int32 // which must not change until the reply has ended
	MaxTokens int     // negative goes on to the context's end; zero only reads the prompt
	Sampling  sample.Settings
	Grammar   sample.Constraint // or nil
	Stop      []string
	Parts     Parts
	Reply     bool    // the output begins a text, as a chat reply does
	Marks     []int32 // control tokens whose names belong in the text
	Ends      []int32 // tokens that end this reply, beside the model's own
	Cut       Cut     // or nil

	Logprobs       bool
	TopLogprobs    int // alternatives for each token, those of the prompt included
	PromptLogprobs bool
	Digest         bool

	Speculation *draft.Settings  // in place of the engine's
	MaxDraft    *int             // a limit on the depth of drafts
	Prediction  *draft.Predicted // or nil
	Scope       kv.Scope         // within which it shares cached prompts and remembered drafts
	Owner       *Owner           // or nil for one of its own

	inspector *inspector // or nil
}

// speculation is the request's own settings, given the engine's.
func (r *Request) speculation(settings draft.Settings) draft.Settings {
	if r.Speculation != nil {
		settings = *r.Speculation
	}
	if r.MaxDraft != nil {
		settings = settings.Limited(*r.MaxDraft)
	}
	return settings
}

// hash is the same for requests that should get the same reply. Only drafts depend on it.
func (r *Request) hash() uint64 {
	sampling, h := r.Sampling, fnv.New64a()
	if sampling.Temperature == 0 {
		sampling.Seed, sampling.Choice = 0, 0
	}
	fmt.Fprint(h, sampling, r.Prompt)
	if grammar, ok := r.Grammar.(interface{ Hash() uint64 }); ok {
		fmt.Fprint(h, grammar.Hash())
	}
	return h.Sum64()
}

// Cut is shown the text of each token in turn. It may end the reply there, as a limit does, with some bytes of that text.
type Cut func(piece string) (keep int, cut bool)

// Token is one token of a reply.
type Token struct {
	ID int32
	// Text is valid UTF-8, and may be empty: the start of a character or of a
	// stop string is held back until a later token settles it.
	Text    string
	Logprob float64 // the log-softmax of the target's raw logit, if asked for
	Top     []sample.Logprob
	Origin  draft.Kind // the drafter that foresaw it; empty if none did
	Last    bool       // the reply ends with it
}

// Finish is the reason why a reply ended.
type Finish string

// The reasons, as OpenAI spells them.
const (
	Stop   Finish = "stop"   // an end token or a stop string
	Length Finish = "length" // MaxTokens or the context's end
)

// Result is a whole reply.
type Result struct {
	Tokens     []int32 // an end token included
	Text       string
	Finish     Finish // empty if the request failed or was cancelled
	StopString string // that ended the reply, if one did
	Digest     string // if asked for: the SHA-256 of the logits that the tokens were drawn from
	Stats      Stats
}

// Stats says how a reply was made. Unlike the rest of a Result, it depends on the load and the clock.
type Stats struct {
	Device       string
	PromptTokens int
	CachedTokens int // of those, how many were in the cache already
	Tokens       int
	TargetPasses int           // after the prompt
	PromptTime   time.Duration // up to the first token
	DecodeTime   time.Duration // from the first token to the last
	draft.Stats
}

// PromptTokensPerSecond is the speed of reading the part of the prompt that was not cached.
func (s Stats) PromptTokensPerSecond() float64 {
	return ratio(s.PromptTokens-s.CachedTokens, s.PromptTime.Seconds())
}

// TokensPerSecond is the speed after the first token.
func (s Stats) TokensPerSecond() float64 { return ratio(s.Tokens-1, s.DecodeTime.Seconds()) }

// TokensPerPass is 1 for plain decoding.
func (s Stats) TokensPerPass() float64 { return ratio(s.Tokens-1, float64(s.TargetPasses)) }

func ratio(count int, by float64) float64 {
	if count <= 0 || by <= 0 {
		return 0
	}
	return float64(count) / by
}

// String is the closing line.
func (s Stats) String() string {
	cached := ""
	if s.CachedTokens > 0 {
		cached = fmt.Sprintf(" (%d cached)", s.CachedTokens)
	}
	return fmt.Sprintf("%s: prompt %d tokens%s at %.1f/s, reply %d tokens at %.1f/s, %.2f a pass; %s",
		s.Device, s.PromptTokens, cached, s.PromptTokensPerSecond(), s.Tokens, s.TokensPerSecond(), s.TokensPerPass(), s.Stats)
}

var (
	// ErrClosed says that the model has been closed.
	ErrClosed = errors.New("the model is closed")
	// ErrNoMemory is the cause of a request's failure, and of no other's.
	ErrNoMemory = ref.ErrNoMemory
	// ErrContext is the cause of a RequestError whose prompt leaves no room for a reply.
	ErrContext = errors.New("the prompt does not fit the context")
)

// RequestError says what is wrong with a request.
type RequestError struct {
	Field   string // as OpenAI's API names it
	Problem string
	cause   error
}

func (e *RequestError) Error() string { return e.Problem }
func (e *RequestError) Unwrap() error { return e.cause }

// TooLong refuses a prompt of so many tokens, with a remark on that count. Clients
// match its first words and its two counts, and then shorten their conversation.
func (e *Engine) TooLong(tokens int, remark string) error {
	cure := "shorten it, or raise -c"
	if e.context == e.config.Target.Context {
		cure = "shorten it, since the model was trained for no more"
	}
	return &RequestError{"prompt", fmt.Sprintf("the prompt is too long: %d tokens > %d maximum%s, which leaves no room in a context of %d; %s",
		tokens, min(e.context, tokens-1), remark, e.context, cure), ErrContext}
}

func (e *Engine) check(r *Request) error {
	switch {
	case len(r.Prompt) == 0:
		return &RequestError{Field: "prompt", Problem: "the prompt is empty; give it some text"}
	case len(r.Prompt) > e.context || (len(r.Prompt) == e.context && r.MaxTokens != 0):
		return e.TooLong(len(r.Prompt), "")
	case r.TopLogprobs < 0:
		return &RequestError{Field: "top_logprobs", Problem: "the number of top logprobs cannot be negative"}
	case r.MaxDraft != nil && *r.MaxDraft < 0:
		return &RequestError{Field: "speculative.n_max", Problem: "the depth of drafts cannot be negative"}
	}
	for _, token := range r.Prompt {
		if size := e.config.Target.Vocabulary; token < 0 || int(token) >= size {
			return &RequestError{Field: "prompt", Problem: fmt.Sprintf("the prompt has token %d, but the model's ids go from 0 to %d", token, size-1)}
		}
	}
	for _, token := range r.Ends {
		if token < 0 || int(token) >= e.config.Target.Vocabulary {
			return &RequestError{Field: "end_tokens", Problem: fmt.Sprintf("the model has no token %d to end a reply", token)}
		}
	}
	for _, stop := range r.Stop {
		if stop == "" || !utf8.ValidString(stop) {
			return &RequestError{Field: "stop", Problem: fmt.Sprintf("the stop string %q is empty or not UTF-8; give some text, or leave it out", stop)}
		}
	}
	if r.Speculation != nil {
		return r.Speculation.Validate()
	}
	return nil
}

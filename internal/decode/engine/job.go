package engine

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"math"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// job is a request inside the engine.
type job struct {
	Request
	ctx    context.Context
	stream *Stream

	tokens  []int32 // the prompt and the output
	recipe  uint64
	end     int // the length at which the reply is cut
	sampler *sample.Sampler
	state   sample.State
	meter   sample.Meter
	decoder *tokenizer.Decoder
	stopper stopper
	digest  hash.Hash // or nil
	scores  []Token   // of the prompt, so far
	scored  int       // the first position of the prompt whose logits are still owed

	sequence *kv.Sequence // nil while it waits
	tree     *draft.Tree  // nil until it first runs
	share    share        // of the current pass

	serial                       int // its place in the order of arrival
	waitsSince, holdsOffUntil    int // turns of the loop; before the second it displaces nobody
	reached                      int // the greatest length that its sequence had when it was suspended
	staysUntil, undisturbedUntil int // lengths, before which no short job displaces it, and none interrupts its pass

	finish           Finish
	err              error
	stats            Stats
	started, firstAt time.Time
}

func (e *Engine) newJob(ctx context.Context, r Request) (*job, error) {
	if err := e.check(&r); err != nil {
		return nil, err
	}
	tok, target := e.config.Tokenizer, e.config.Target
	sampler, err := sample.New(r.Sampling, sample.Vocabulary{Size: target.Vocabulary, End: append(tok.Ends(), r.Ends...), Suppressed: target.Suppressed, Piece: tok.Piece})
	if err != nil {
		return nil, err
	}
	if r.Owner == nil {
		r.Owner = new(Owner)
	}
	j := &job{
		Request: r, tokens: slices.Clip(r.Prompt), end: e.context, recipe: r.hash(),
		sampler: sampler, state: sampler.Start(r.Grammar),
		decoder: tok.NewDecoder(tokenizer.DecodeOptions{Start: r.Reply, Marks: r.Marks}), stopper: newStopper(r.Stop, r.Parts),
		stats: Stats{Device: e.device, PromptTokens: len(r.Prompt)},
	}
	if r.MaxTokens >= 0 {
		j.end = len(r.Prompt) + min(r.MaxTokens, e.context-len(r.Prompt))
	}
	if r.inspector != nil {
		j.scored = r.inspector.from
	} else if !r.PromptLogprobs {
		j.scored = len(r.Prompt)
	}
	if r.Digest {
		j.digest = sha256.New()
	}
	var cancel context.CancelFunc
	j.ctx, cancel = context.WithCancel(ctx)
	j.stream = newStream(cancel)
	return j, nil
}

// unread is the number of tokens that are not in the cache. It is never zero
// for a running job: the last token's logits give the next.
func (j *job) unread() int { return len(j.tokens) - j.sequence.Len() }

// decoding reports whether the job has had its first token and is up to date, so that it may draft.
func (j *job) decoding() bool { return j.stats.Tokens > 0 && j.unread() == 1 }

// scoring reports whether some of the prompt's logits are still owed.
func (j *job) scoring() bool { return j.scored < len(j.Prompt)-1 }

// shareable is the part of the text that may come from the cache.
func (j *job) shareable() []int32 {
	if j.scoring() {
		return j.tokens[:j.scored]
	}
	return j.tokens[:len(j.tokens)-1]
}

func (j *job) over() bool { return j.finish != "" || j.err != nil }

// wantsLogprobs reports whether the reply's tokens come with logprobs.
func (j *job) wantsLogprobs() bool { return j.Logprobs || j.TopLogprobs > 0 }

// needsWholeRows reports whether the job's share of the pass needs more than the best logits of some row.
func (j *job) needsWholeRows() bool {
	switch {
	case j.share.scores > 0:
		return true
	case !j.share.root:
		return false
	}
	return j.digest != nil || j.wantsLogprobs() || !j.tree.Root().BestSuffice() || !draft.BestSuffice(j.tree.Draft())
}

// score notes the logprob of the next token of the prompt, given the logits before it.
func (j *job) score(logits []float32) {
	if j.scored++; j.inspector != nil {
		if !j.over() && !j.inspector.see(logits) {
			j.finish = Stop
		}
		return
	}
	token := Token{ID: j.tokens[j.scored]}
	token.Logprob, token.Top = sample.Logprobs(logits, token.ID, j.TopLogprobs)
	j.scores = append(j.scores, token)
}

// choice is a token that has been drawn, and the sampler's state after it.
type choice struct {
	token int32
	state sample.State
}

// choose draws the next token, and changes nothing but the meter.
func (j *job) choose(logits sample.Logits) (choice, error) {
	var c choice
	drawn, err := j.sampler.Draw(logits, sample.History{Committed: j.tokens}, j.state)
	if err == nil {
		c = choice{drawn.Token, j.sampler.Advance(j.state, drawn)}
	}
	if j.meter.Spent() {
		return choice{}, errCostly
	}
	return c, err
}

// draw takes the reply one token further.
func (j *job) draw(logits sample.Logits, tok *tokenizer.Tokenizer) (Token, error) {
	c, err := j.choose(logits)
	if err != nil {
		return Token{}, err
	}
	return j.take(c, logits, tok), nil
}

// take adds a token to the reply. Every token comes this way, drafted or not.
func (j *job) take(c choice, logits sample.Logits, tok *tokenizer.Tokenizer) Token {
	token := Token{ID: c.token}
	j.tokens, j.state = append(j.tokens, token.ID), c.state
	j.stats.Tokens++
	if j.wantsLogprobs() {
		token.Logprob, token.Top = sample.Logprobs(logits.Values, token.ID, j.TopLogprobs)
	}
	if j.digest != nil {
		hashFloats(j.digest, logits.Values)
	}

	var piece string
	if tok.IsEnd(token.ID) || slices.Contains(j.Ends, token.ID) {
		j.finish = Stop
	} else if piece = j.decoder.Push(token.ID); len(j.tokens) == j.end {
		j.finish = Length
	}
	if j.over() {
		piece += j.decoder.Flush()
	}
	if j.Cut != nil && j.finish != Stop {
		if keep, cut := j.Cut(piece); cut {
			piece, j.finish = piece[:keep], Length
		}
	}
	var stopped bool
	if token.Text, stopped = j.stopper.push(piece, j.over()); stopped {
		j.finish = Stop
	}
	token.Last = j.over()
	return token
}

func hashFloats(h hash.Hash, values []float32) {
	buffer := make([]byte, 0, 4096)
	for chunk := range slices.Chunk(values, cap(buffer)/4) {
		buffer = buffer[:0]
		for _, value := range chunk {
			buffer = binary.LittleEndian.AppendUint32(buffer, math.Float32bits(value))
		}
		h.Write(buffer)
	}
}

func (j *job) result() Result {
	r := Result{Tokens: slices.Clone(j.tokens[len(j.Prompt):]), Finish: j.finish, StopString: j.stopper.found, Stats: j.stats}
	if j.digest != nil {
		r.Digest = hex.EncodeToString(j.digest.Sum(nil))
	}
	if j.tree != nil {
		r.Stats.Stats = j.tree.Stats()
	}
	return r
}

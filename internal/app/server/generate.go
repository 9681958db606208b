package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/decode/engine"
)

// composer gives one choice the form of its route. It builds the chunks and the whole choice from the same tokens,
// streamed or not, so the two cannot differ.
type composer interface {
	begin(*engine.Stream) choice
	// add returns a token's chunk, and whether the reply may go on.
	add(engine.Token) (chunk choice, more bool)
	end(engine.Finish) (chunk, whole choice)
}

// job is a request that is ready for the engine.
type job struct {
	*request
	idPrefix, object, chunkObject string
	replies                       []*reply
}

// reply is the making of one choice.
type reply struct {
	index      int
	generation engine.Request
	composer   composer
	stream     *engine.Stream
	begun      chan struct{} // closed once its first chunk is out

	whole      choice
	tokens     int // those delivered; the engine may have run ahead of a reply that was cut short
	firstToken time.Duration
	stats      engine.Stats
}

// addChoices adds n choices for the request's present prompt.
func (j *job) addChoices(compose func(engine.Request) composer) {
	for i := range j.n {
		generation := j.Request
		generation.Sampling.Choice = i
		j.replies = append(j.replies, &reply{
			index: len(j.replies), generation: generation, composer: compose(generation), begun: make(chan struct{}),
		})
	}
}

// generate runs a job and sends its response. Every choice is submitted first, so that a refusal is still a status.
func (s *Server) generate(x *exchange, j *job) (err error) {
	s.predict(j)
	x.noEffect = j.noEffect
	ctx, cancel := context.WithCancelCause(x.request.Context())
	defer cancel(nil)
	for _, r := range j.replies {
		if r.stream, err = s.runner.Submit(ctx, r.generation); err != nil {
			return s.blame(ctx, err)
		}
	}
	head := response{
		ID: j.idPrefix + rand.Text(), Object: j.object, Created: x.start.Unix(), Model: s.name, Fingerprint: s.fingerprint,
	}
	if j.stream {
		head.Object = j.chunkObject
		x.startEvents()
	}
	var running sync.WaitGroup
	for _, r := range j.replies {
		running.Go(func() {
			if err := shielded(func() error { return r.relay(x, j, head) }); err != nil {
				cancel(err)
			}
		})
	}
	running.Wait()
	head.Usage, head.Choices = s.account(x, j, head.ID), []choice{}
	if ctx.Err() != nil {
		return s.blame(ctx, ctx.Err())
	}

	if !j.stream {
		for _, r := range j.replies {
			head.Choices = append(head.Choices, r.whole)
		}
		head.Seed, head.Stats = &j.Sampling.Seed, new(NewStats(j.replies[0].stats))
		return x.sendJSON(http.StatusOK, head)
	}
	if j.streamUsage {
		if err := x.sendEvent(head); err != nil {
			return err
		}
	}
	_, err = x.Write([]byte("data: [DONE]\n\n"))
	return err
}

// blame finds why a job ended early: the client, the drain, or a lost device.
func (s *Server) blame(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) {
		err = cmp.Or(context.Cause(ctx), err)
	}
	if lost := s.runner.Health(); lost != nil && classify(err).status == http.StatusInternalServerError {
		return unavailable(lost)
	}
	return err
}

// relay takes a choice's tokens from the engine, and sends them on if the request is streamed.
func (r *reply) relay(x *exchange, j *job, head response) (err error) {
	send := func(chunk choice) error {
		if !j.stream || chunk.isEmpty() && chunk.FinishReason == nil {
			return nil
		}
		chunk.Index = r.index
		head.Choices = []choice{chunk}
		return x.sendEvent(head)
	}
	if err := r.begin(j, send); err != nil {
		return err
	}
	more := true
	for token := range r.stream.Tokens() {
		if r.tokens++; r.tokens == 1 {
			r.firstToken = time.Since(x.start)
		}
		var chunk choice
		if chunk, more = r.composer.add(token); j.sources {
			chunk.Source = cmp.Or(string(token.Origin), "target")
		}
		if err = send(chunk); err != nil || !more {
			break
		}
	}
	result, failure := r.stream.Result()
	r.stats = result.Stats
	if !more {
		result.Finish, failure = engine.Stop, nil
	}
	if err := cmp.Or(err, failure); err != nil {
		return err
	}
	last, whole := r.composer.end(result.Finish)
	r.whole, r.whole.Index = whole, r.index
	head.Seed, head.Stats = &j.Sampling.Seed, new(NewStats(r.stats))
	return send(last)
}

// begin sends a choice's first chunk, after that of the choice before: clients append each new choice to a list.
func (r *reply) begin(j *job, send func(choice) error) error {
	defer close(r.begun)
	if r.index > 0 {
		<-j.replies[r.index-1].begun
	}
	return send(r.composer.begin(r.stream))
}

// account totals a job for its response, the metrics and the log. A prompt counts once, however many choices it has.
func (s *Server) account(x *exchange, j *job, id string) *usage {
	u := new(usage)
	for _, r := range j.replies {
		if r.generation.Sampling.Choice == 0 {
			u.PromptTokens += len(r.generation.Prompt)
			u.PromptDetails.Cached += r.stats.CachedTokens
		}
		u.CompletionTokens += r.tokens
		count := r.predictionCount()
		u.CompletionDetails.Accepted += count.Accepted
		u.CompletionDetails.Rejected += count.Drafted - count.Accepted
		s.metrics.countReply(r)
	}
	u.TotalTokens = u.PromptTokens + u.CompletionTokens
	s.metrics.countUsage(u, time.Since(x.start))
	x.facts = []any{
		"id", id, "seed", j.Sampling.Seed, "prompt_tokens", u.PromptTokens, "cached_tokens", u.PromptDetails.Cached,
		"completion_tokens", u.CompletionTokens, "accepted_tokens", u.CompletionDetails.Accepted,
	}
	return u
}

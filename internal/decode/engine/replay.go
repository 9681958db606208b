package engine

import (
	"context"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/sample"
)

// inspector sees the logits before each token of a prompt from some position on, until it returns false.
type inspector struct {
	from int
	see  func(logits []float32) (more bool)
}

// Replay is Submit for a reply that is said to be known. It reads that as a prompt, in large passes, and repeats each
// draw. The stream that it returns is over, at the end of the reply or at the first token that came out otherwise.
// The context must hold the prompt and these tokens, but does not end the reply.
func (e *Engine) Replay(ctx context.Context, request Request, tokens []int32) (*Stream, error) {
	j, err := e.newJob(ctx, request)
	if err != nil {
		return nil, err
	}
	defer j.stream.cancel()
	if j.end = len(request.Prompt) + request.MaxTokens; request.MaxTokens == 0 {
		j.finish = Length
	}
	draw := func(logits []float32) bool {
		var token Token
		if j.over() {
			return false
		}
		if token, j.err = j.draw(sample.Logits{Values: logits}, e.config.Tokenizer); j.err != nil {
			return false
		}
		j.stream.send([]Token{token})
		return token.ID == tokens[j.stats.Tokens-1]
	}
	began := e.config.Now()
	reading, err := e.Submit(ctx, Request{
		Prompt: slices.Concat(request.Prompt, tokens), Sampling: sample.Defaults(), Scope: request.Scope,
		Speculation: &draft.Settings{Kinds: []draft.Kind{draft.None}}, inspector: &inspector{len(request.Prompt) - 1, draw},
	})
	if err != nil {
		return nil, err
	}
	if _, err := reading.Result(); err != nil {
		return nil, err
	}
	j.stats.PromptTime = e.config.Now().Sub(began)
	j.stream.close(j.result(), j.err)
	return j.stream, nil
}

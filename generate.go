package lockstep

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// Token is one token of a reply.
type Token struct {
	ID int32
	// Text is valid UTF-8, and may be empty: the start of a character or of a
	// stop string is held back until a later token settles it. A reply in
	// gpt-oss's channels comes without its headers and its tool calls, and
	// with its reasoning between <think> and </think>.
	Text    string
	Logprob float64   // with Request.Logprobs: the log-softmax of the raw logit, before any sampler
	Top     []Logprob // with Request.TopLogprobs, best first
	Drafter string    // that foresaw the token, such as "draft" or "ngram"; empty if none did
	Result  *Result   // on the reply's last token; otherwise nil
}

// String returns the token's Text.
func (t Token) String() string { return t.Text }

// Logprob is a token that could have been drawn.
type Logprob struct {
	ID      int32
	Logprob float64
}

// Result is a whole reply.
type Result struct {
	Text         string
	Message      Message // Text as an assistant's turn, with its reasoning and tool calls set apart
	PromptIDs    []int32
	IDs          []int32 // an end token included
	FinishReason string  // "stop" or "length"
	Seed         uint64
	Digest       string // with Request.Digest: the SHA-256 of the float32 logits that the tokens were drawn from
	Stats        Stats
}

// Stats says how a reply was made. Unlike the rest of a Result, it varies from run to run.
type Stats struct {
	Device            string
	CachedTokens      int           // of the prompt, that did not have to be read again
	PromptTime        time.Duration // up to the first token
	TokensPerSecond   float64       // after the first token
	TargetPasses      int           // after the prompt
	Drafted, Accepted int
	Summary           string // one line for a person, with acceptance by drafter and the estimated gain
}

// Generate streams a reply. A failure is the last pair, with a zero Token.
// Cancelling the context or leaving the loop stops the request.
func (m *Model) Generate(ctx context.Context, r Request) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		request, parser, err := m.prepare(r)
		var stream *engine.Stream
		if err == nil {
			stream, err = m.runner.Submit(ctx, request)
		}
		if err != nil {
			yield(Token{}, err)
			return
		}
		var text strings.Builder
		for t := range stream.Tokens() {
			if err := ctx.Err(); err != nil {
				yield(Token{}, err) // at once, however many tokens are buffered
				return
			}
			if parser != nil {
				t.Text = parser.Show(t.Text, t.Last)
			}
			text.WriteString(t.Text)
			token := Token{ID: t.ID, Text: t.Text, Logprob: t.Logprob, Drafter: string(t.Origin)}
			for _, top := range t.Top {
				token.Top = append(token.Top, Logprob{top.Token, top.Value})
			}
			if t.Last {
				result, _ := stream.Result() // a reply with a last token has not failed
				result.Text = text.String()
				token.Result = newResult(request, result, parser)
			}
			if !yield(token, nil) {
				return
			}
		}
		if _, err := stream.Result(); err != nil {
			yield(Token{}, err)
		}
	}
}

// Complete waits for a whole reply.
func (m *Model) Complete(ctx context.Context, r Request) (result *Result, err error) {
	for token, err := range m.Generate(ctx, r) {
		if err != nil {
			return nil, err
		}
		result = token.Result
	}
	return result, nil
}

func newResult(request engine.Request, r engine.Result, parser *chat.Parser) *Result {
	s := r.Stats
	result := &Result{
		Text: r.Text, Message: Message{Role: "assistant", Content: r.Text},
		PromptIDs: request.Prompt, IDs: r.Tokens, FinishReason: string(r.Finish), Seed: request.Sampling.Seed, Digest: r.Digest,
		Stats: Stats{
			Device: s.Device, CachedTokens: s.CachedTokens, PromptTime: s.PromptTime, TokensPerSecond: s.TokensPerSecond(),
			TargetPasses: s.TargetPasses, Drafted: s.Drafted, Accepted: s.Accepted, Summary: s.String(),
		},
	}
	if parser != nil {
		message := parser.Message()
		result.Message.Content, result.Message.Reasoning = message.Content, message.Reasoning
		for _, call := range message.ToolCalls {
			result.Message.ToolCalls = append(result.Message.ToolCalls, ToolCall(call))
		}
	}
	return result
}

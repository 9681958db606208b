package lockstep

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// Token is one token of a reply.
type Token struct {
	ID int32
	// Text is valid UTF-8, and may be empty: the start of a character or of a
	// stop string is held back until a later token settles it. A reply in
	// gpt-oss's channels comes without its headers and its tool calls, and
	// with its reasoning between <think> and </think>. One that is held to a
	// JSONSchema comes without its reasoning, so that its text is the JSON.
	Text    string
	Logprob float64   // with Request.Logprobs: the log-softmax of the raw logit, before any sampler
	Top     []Logprob // with Request.TopLogprobs, best first
	Drafter string    // that foresaw the token, such as "draft" or "ngram"; empty if none did
	Choice  int       // which of Request.N replies it is in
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
	Receipt      string // with Request.Receipt: JSON by which [Model.Verify] can check the reply on any machine
	Stats        Stats
	// PromptLogprobs, if the request asks for them, scores the prompt's tokens from the second on. They have no Text.
	PromptLogprobs []Token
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

// Generate streams a reply, or the mingled tokens of Request.N replies. A failure is the last pair, with a zero Token.
// Cancelling the context or leaving the loop stops the request.
func (m *Model) Generate(ctx context.Context, r Request) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		if err := m.generate(ctx, r, yield); err != nil {
			yield(Token{}, err)
		}
	}
}

func (m *Model) generate(ctx context.Context, r Request, yield func(Token, error) bool) error {
	request, err := m.translate(r)
	if err != nil {
		return err
	}
	t, err := m.turns.Start(ctx, request)
	if err != nil {
		return err
	}
	defer t.Close()
	for _, note := range t.Notes {
		m.runner.Notice(fmt.Sprintf("the %s has no effect: %s", note.Field, note.Reason))
	}
	latest := map[int]Token{} // by choice; the last one waits for its Result
	for event, err := range t.Events() {
		if err == nil && event.Kind == turn.Drawn {
			err = ctx.Err() // at once, however many tokens are buffered
		}
		if err != nil {
			return err
		}
		token := latest[event.Choice]
		switch event.Kind {
		case turn.Drawn:
			token = newToken(event.Token)
			token.Text, token.Choice = event.Text, event.Choice
			if event.Token.Last {
				latest[event.Choice] = token
				continue
			}
		case turn.End:
			token.Result = newResult(event.Reply, request.Sampling.Seed)
		default:
			continue
		}
		if !yield(token, nil) {
			break
		}
	}
	return nil
}

// Complete waits for a whole reply.
func (m *Model) Complete(ctx context.Context, r Request) (*Result, error) {
	if r.N > 1 {
		return nil, errors.New("the request is for several replies; use CompleteAll")
	}
	results, err := m.CompleteAll(ctx, r)
	if err != nil {
		return nil, err
	}
	return results[0], nil
}

// CompleteAll waits for all of Request.N replies. The first is the one that Complete gives without N.
func (m *Model) CompleteAll(ctx context.Context, r Request) (results []*Result, err error) {
	for token, err := range m.Generate(ctx, r) {
		if err != nil {
			return nil, err
		}
		if results == nil {
			results = make([]*Result, max(r.N, 1))
		}
		results[token.Choice] = token.Result
	}
	return results, nil
}

func newToken(t turn.Token) Token {
	token := Token{ID: t.ID, Logprob: t.Logprob, Drafter: string(t.Origin)}
	for _, top := range t.Top {
		token.Top = append(token.Top, Logprob{top.Token, top.Value})
	}
	return token
}

func newResult(r *turn.Reply, seed uint64) *Result {
	s := r.Stats
	result := &Result{
		Text: r.Text, Message: Message{Role: "assistant", Content: r.Message.Content, Reasoning: r.Message.Reasoning},
		PromptIDs: r.Prompt, IDs: r.Tokens, FinishReason: string(r.Finish), Seed: seed, Digest: r.Digest,
		Stats: Stats{
			Device: s.Device, CachedTokens: s.CachedTokens, PromptTime: s.PromptTime, TokensPerSecond: s.TokensPerSecond(),
			TargetPasses: s.TargetPasses, Drafted: s.Drafted, Accepted: s.Accepted, Summary: s.String(),
		},
	}
	if r.Receipt != nil {
		result.Receipt = r.Receipt.String()
	}
	for _, call := range r.Message.ToolCalls {
		result.Message.ToolCalls = append(result.Message.ToolCalls, ToolCall{Name: call.Name, Arguments: call.Arguments})
	}
	for _, token := range r.PromptLogprobs {
		result.PromptLogprobs = append(result.PromptLogprobs, newToken(token))
	}
	return result
}

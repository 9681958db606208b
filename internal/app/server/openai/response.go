package openai

import "github.com/lockstep/lockstep/internal/app/turn"

// response is a whole completion of either kind, or one chunk of it.
type response struct {
	ID          string        `json:"id"`
	Object      string        `json:"object"`
	Created     int64         `json:"created"`
	Model       string        `json:"model"`
	Fingerprint string        `json:"system_fingerprint"`
	Choices     []choice      `json:"choices"`
	Usage       *usage        `json:"usage,omitempty"`
	Seed        *uint64       `json:"seed,omitempty"`
	Stats       *turn.Stats   `json:"stats,omitempty"`
	Receipt     *turn.Receipt `json:"receipt,omitempty"`
}

func (r *response) describe(reply *turn.Reply, seed uint64) {
	r.Seed, r.Stats, r.Receipt = &seed, new(turn.NewStats(reply.Stats)), reply.Receipt
}

// choice has one of Text, Message and Delta.
type choice struct {
	Index        int           `json:"index"`
	Text         *string       `json:"text,omitempty"`
	Message      *Message      `json:"message,omitempty"`
	Delta        *Message      `json:"delta,omitempty"`
	Logprobs     any           `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
	Source       string        `json:"source,omitempty"`
	Receipt      *turn.Receipt `json:"receipt,omitempty"` // where there are several choices
}

// isEmpty reports whether a chunk would tell the client nothing.
func (c choice) isEmpty() bool {
	noDelta := c.Delta == nil || c.Delta.Content == nil && c.Delta.Reasoning == "" && c.Delta.ToolCalls == nil
	return noDelta && (c.Text == nil || *c.Text == "") && c.Logprobs == nil && c.Source == "" && c.FinishReason == nil
}

// Message is an assistant's message, or a part of one.
type Message struct {
	Role      string     `json:"role,omitempty"`
	Content   any        `json:"content,omitempty"` // a string; absent from a delta without one; null beside calls
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int     `json:"index,omitempty"`
	ID       string   `json:"id,omitempty"`
	Type     string   `json:"type,omitempty"`
	Function function `json:"function"`
}

type function struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Reasoning int `json:"reasoning_tokens"`
		Accepted  int `json:"accepted_prediction_tokens"`
		Rejected  int `json:"rejected_prediction_tokens"`
	} `json:"completion_tokens_details"`
}

func newUsage(total turn.Usage) *usage {
	u := &usage{PromptTokens: total.Prompt, CompletionTokens: total.Completion, TotalTokens: total.Prompt + total.Completion}
	u.PromptDetails.Cached, u.CompletionDetails.Reasoning = total.Cached, total.Reasoning
	u.CompletionDetails.Accepted, u.CompletionDetails.Rejected = total.Accepted, total.Drafted-total.Accepted
	return u
}

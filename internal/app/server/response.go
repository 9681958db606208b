package server

import (
	"cmp"

	"github.com/lockstep/lockstep/internal/decode/engine"
)

// response is a whole completion of either kind, or one chunk of it.
type response struct {
	ID          string   `json:"id"`
	Object      string   `json:"object"`
	Created     int64    `json:"created"`
	Model       string   `json:"model"`
	Fingerprint string   `json:"system_fingerprint"`
	Choices     []choice `json:"choices"`
	Usage       *usage   `json:"usage,omitempty"`
	Seed        *uint64  `json:"seed,omitempty"`
	Stats       *Stats   `json:"stats,omitempty"`
}

// choice has one of Text, Message and Delta.
type choice struct {
	Index        int      `json:"index"`
	Text         *string  `json:"text,omitempty"`
	Message      *message `json:"message,omitempty"`
	Delta        *message `json:"delta,omitempty"`
	Logprobs     any      `json:"logprobs"`
	FinishReason *string  `json:"finish_reason"`
	Source       string   `json:"source,omitempty"`
}

// isEmpty reports whether a chunk would tell the client nothing.
func (c choice) isEmpty() bool {
	noDelta := c.Delta == nil || c.Delta.Content == nil && c.Delta.Reasoning == "" && c.Delta.ToolCalls == nil
	return noDelta && (c.Text == nil || *c.Text == "") && c.Logprobs == nil && c.Source == ""
}

type message struct {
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
		Accepted int `json:"accepted_prediction_tokens"`
		Rejected int `json:"rejected_prediction_tokens"`
	} `json:"completion_tokens_details"`
}

// Stats is how a reply went, as responses and the command line's --json give it.
type Stats struct {
	Device                string         `json:"device"`
	PromptTokensPerSecond float64        `json:"prompt_tokens_per_second"`
	TokensPerSecond       float64        `json:"tokens_per_second"`
	TargetPasses          int            `json:"target_passes"`
	Drafted               int            `json:"drafted"`
	Accepted              int            `json:"accepted"`
	TokensPerPass         float64        `json:"tokens_per_pass"`
	Drafters              []DrafterStats `json:"drafters,omitempty"`
	EstimatedGain         float64        `json:"estimated_gain"`
	Idle                  string         `json:"idle,omitempty"`
}

// DrafterStats is one drafter's share of Stats.
type DrafterStats struct {
	Name     string `json:"name"`
	Drafted  int    `json:"drafted"`
	Accepted int    `json:"accepted"`
}

// NewStats converts the engine's statistics.
func NewStats(s engine.Stats) Stats {
	stats := Stats{
		Device: s.Device, PromptTokensPerSecond: s.PromptTokensPerSecond(), TokensPerSecond: s.TokensPerSecond(),
		TargetPasses: s.TargetPasses, Drafted: s.Drafted, Accepted: s.Accepted,
		TokensPerPass: s.TokensPerPass(), EstimatedGain: cmp.Or(s.Gain, 1), Idle: s.Idle,
	}
	for _, count := range s.ByDrafter {
		stats.Drafters = append(stats.Drafters, DrafterStats{string(count.Kind), count.Drafted, count.Accepted})
	}
	return stats
}

package turn

import (
	"cmp"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
)

// The ways in which a reply ends.
const (
	Stop   = engine.Stop
	Length = engine.Length
)

// Usage counts a request's tokens.
type Usage struct {
	Prompt, Cached        int // a prompt counts once, however many choices it has
	Completion, Reasoning int // the second is a part of the first
	Drafted, Accepted     int // with a prediction, only those that were drafted from it
}

// Total adds up some replies that have ended.
func Total(replies ...*Reply) (u Usage) {
	for _, r := range replies {
		if !r.sharesPrompt {
			u.Prompt, u.Cached = u.Prompt+len(r.Prompt), u.Cached+r.Stats.CachedTokens
		}
		u.Completion, u.Reasoning = u.Completion+len(r.Tokens), u.Reasoning+r.reasoningTokens
		if !r.predicted {
			u.Drafted, u.Accepted = u.Drafted+r.Stats.Drafted, u.Accepted+r.Stats.Accepted
		}
		for _, count := range r.Stats.ByDrafter {
			if r.predicted && count.Kind == draft.Prediction {
				u.Drafted, u.Accepted = u.Drafted+count.Drafted, u.Accepted+count.Accepted
			}
		}
	}
	return u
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

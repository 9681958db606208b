// Package receipt is the stored form of a reply that can be verified. docs/receipts.md defines it. Users keep
// receipts, so every later release must read each version that an earlier one wrote.
//
// It is one of Lockstep's insides, with no compatibility promise beyond the format.
package receipt

import (
	"encoding/json"
	"math"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

// Version is the format that this release writes.
const Version = 1

// Receipt says that a model gave a reply.
type Receipt struct {
	Version      int      `json:"version"`
	Arithmetic   int      `json:"arithmetic_version"`
	ModelHash    string   `json:"model_hash"`
	Model        Model    `json:"model"`
	PromptTokens []int32  `json:"prompt_tokens"`
	Tokens       []int32  `json:"tokens"`
	FinishReason string   `json:"finish_reason"`
	Seed         uint64   `json:"seed"`
	Settings     Settings `json:"settings"`
	LogitsSHA256 string   `json:"logits_sha256"`
	Checks       Checks   `json:"checks"`
}

// String returns the receipt as one line of JSON.
func (r *Receipt) String() string { return string(marshal(r)) }

func marshal(value any) []byte {
	data, _ := json.Marshal(value) // this package's structs always have a form, since their numbers are finite
	return data
}

// Model has the parts of a model's hash, and where to find the model. Only the hashes are verified.
type Model struct {
	Name      string `json:"name"`
	Revision  string `json:"revision"`
	Weights   string `json:"weights"`
	Tokenizer string `json:"tokenizer"`
	Template  string `json:"template"`
}

// Settings are all that affects a draw or the reply's end, besides the seed.
type Settings struct {
	Choice   int    `json:"choice"`
	Samplers string `json:"samplers"`

	Temperature      float64  `json:"temperature"`
	TopK             int      `json:"top_k"`
	TopP             float64  `json:"top_p"`
	MinP             float64  `json:"min_p"`
	TypicalP         float64  `json:"typical_p"`
	TopNSigma        float64  `json:"top_n_sigma"`
	XTCProbability   float64  `json:"xtc_probability"`
	XTCThreshold     float64  `json:"xtc_threshold"`
	Mirostat         int      `json:"mirostat"`
	MirostatTau      float64  `json:"mirostat_tau"`
	MirostatEta      float64  `json:"mirostat_eta"`
	RepeatLastN      int      `json:"repeat_last_n"`
	RepeatPenalty    float64  `json:"repeat_penalty"`
	PresencePenalty  float64  `json:"presence_penalty"`
	FrequencyPenalty float64  `json:"frequency_penalty"`
	DRYMultiplier    float64  `json:"dry_multiplier"`
	DRYBase          float64  `json:"dry_base"`
	DRYAllowedLength int      `json:"dry_allowed_length"`
	DRYLastN         int      `json:"dry_penalty_last_n"`
	DRYBreakers      []string `json:"dry_sequence_breakers"`
	LogitBias        []Bias   `json:"logit_bias"`
	BannedTokens     []int32  `json:"banned_tokens"`
	IgnoreEOS        bool     `json:"ignore_eos"`

	MaxTokens int      `json:"max_tokens"`
	Stop      []string `json:"stop"`
	EndTokens []int32  `json:"end_tokens"` // beside the model's own
	// JSON is kept in strings, since the order of its keys matters and other programs do not keep that.
	Schema string `json:"json_schema"`
	Tools  string `json:"tools"`

	ToolChoice string `json:"tool_choice"`
	ToolName   string `json:"tool_name"`
	OneCall    bool   `json:"one_call"`
	Kind       string `json:"kind"`
	Reasoning  string `json:"reasoning"`
	Header     string `json:"header"`
}

// The values of Kind.
const (
	Text      = "text"      // the reply continues a plain text
	Chat      = "chat"      // it is an assistant's message
	Continued = "continued" // it goes on with one
)

// The values of Reasoning.
const (
	Unasked = "unasked"
	Asked   = "asked" // the request turned it on, and the reply may open it
	Open    = "open"  // the prompt ends with its opening mark
	Begun   = "begun" // the prompt ends inside its text
)

// Bias is added to a token's logit.
type Bias struct {
	Token int32   `json:"token"`
	Value float64 `json:"value"`
}

// NewSettings records the samplers, for a plain text.
func NewSettings(s sample.Settings) Settings {
	settings := Settings{
		Choice: s.Choice, Samplers: string(s.Order),
		Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, TypicalP: s.TypicalP, TopNSigma: s.TopNSigma,
		XTCProbability: s.XTCProbability, XTCThreshold: s.XTCThreshold,
		Mirostat: s.Mirostat, MirostatTau: s.MirostatTau, MirostatEta: s.MirostatEta,
		RepeatLastN: s.RepeatLastN, RepeatPenalty: s.RepeatPenalty, PresencePenalty: s.PresencePenalty, FrequencyPenalty: s.FrequencyPenalty,
		DRYMultiplier: s.DRYMultiplier, DRYBase: s.DRYBase, DRYAllowedLength: s.DRYAllowedLength, DRYLastN: s.DRYLastN,
		DRYBreakers: append([]string{}, s.DRYBreakers...), LogitBias: []Bias{}, BannedTokens: []int32{}, IgnoreEOS: s.IgnoreEOS,
		Stop: []string{}, EndTokens: []int32{}, Kind: Text, Reasoning: Unasked,
	}
	if len(s.Order) == 0 {
		settings.Samplers = sample.DefaultOrder
	}
	for _, bias := range s.LogitBias {
		if math.IsInf(bias.Value, -1) {
			settings.BannedTokens = append(settings.BannedTokens, bias.Token)
		} else {
			settings.LogitBias = append(settings.LogitBias, Bias(bias))
		}
	}
	return settings
}

// Sampling returns the samplers that a receipt records.
func (r *Receipt) Sampling() sample.Settings {
	s := &r.Settings
	sampling := sample.Settings{
		Seed: r.Seed, Choice: s.Choice, Order: []sample.Stage(s.Samplers),
		Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, TypicalP: s.TypicalP, TopNSigma: s.TopNSigma,
		XTCProbability: s.XTCProbability, XTCThreshold: s.XTCThreshold,
		Mirostat: s.Mirostat, MirostatTau: s.MirostatTau, MirostatEta: s.MirostatEta,
		RepeatLastN: s.RepeatLastN, RepeatPenalty: s.RepeatPenalty, PresencePenalty: s.PresencePenalty, FrequencyPenalty: s.FrequencyPenalty,
		DRYMultiplier: s.DRYMultiplier, DRYBase: s.DRYBase, DRYAllowedLength: s.DRYAllowedLength, DRYLastN: s.DRYLastN,
		DRYBreakers: s.DRYBreakers, IgnoreEOS: s.IgnoreEOS,
	}
	for _, bias := range s.LogitBias {
		sampling.LogitBias = append(sampling.LogitBias, sample.Bias(bias))
	}
	for _, token := range s.BannedTokens {
		sampling.LogitBias = append(sampling.LogitBias, sample.Bias{Token: token, Value: math.Inf(-1)})
	}
	return sampling
}

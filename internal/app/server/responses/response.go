package responses

import (
	"encoding/json"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// The states of a response or an item.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

type object = map[string]any

type response struct {
	ID         string  `json:"id"`
	Object     string  `json:"object"`
	Created    int64   `json:"created_at"`
	Completed  *int64  `json:"completed_at"`
	Model      string  `json:"model"`
	Status     string  `json:"status"`
	Error      object  `json:"error"`
	Incomplete object  `json:"incomplete_details"`
	Output     []*item `json:"output"`
	Usage      object  `json:"usage"`
	settings

	Fingerprint string        `json:"system_fingerprint"`
	Seed        uint64        `json:"seed"`
	Stats       *turn.Stats   `json:"stats,omitempty"`
	Receipt     *turn.Receipt `json:"receipt,omitempty"`
}

// settings is what a response repeats of its request.
type settings struct {
	Instructions *string           `json:"instructions"`
	Tools        []json.RawMessage `json:"tools"`
	ToolChoice   json.RawMessage   `json:"tool_choice"`
	Parallel     bool              `json:"parallel_tool_calls"`
	MaxTokens    *int              `json:"max_output_tokens"`
	Temperature  float64           `json:"temperature"`
	TopP         float64           `json:"top_p"`
	TopLogprobs  int               `json:"top_logprobs"`
	Text         struct {
		Format json.RawMessage `json:"format"`
	} `json:"text"`
	Reasoning struct {
		Effort  *string `json:"effort"`
		Summary *string `json:"summary"`
	} `json:"reasoning"`
	Metadata   json.RawMessage `json:"metadata"`
	Truncation string          `json:"truncation"`
	Store      bool            `json:"store"`
	Background bool            `json:"background"`
	Previous   *string         `json:"previous_response_id"`
}

// item is a message, reasoning or a call.
type item struct {
	ID     string `json:"id"`
	Type   string `json:"type"`
	Status string `json:"status"`

	Role    string `json:"role,omitzero"`
	Content []part `json:"content,omitzero"`
	Summary []part `json:"summary,omitzero"`

	CallID    string  `json:"call_id,omitzero"`
	Namespace string  `json:"namespace,omitzero"`
	Name      string  `json:"name,omitzero"`
	Arguments *string `json:"arguments,omitzero"`
	Input     *string `json:"input,omitzero"`
}

type part struct {
	Type        string              `json:"type"`
	Text        string              `json:"text"`
	Annotations []object            `json:"annotations,omitzero"`
	Logprobs    []api.TokenLogprobs `json:"logprobs,omitzero"`
}

func newUsage(u turn.Usage) object {
	return object{
		"input_tokens": u.Prompt, "output_tokens": u.Completion, "total_tokens": u.Prompt + u.Completion,
		"input_tokens_details":  object{"cached_tokens": u.Cached, "cache_write_tokens": u.Prompt - u.Cached},
		"output_tokens_details": object{"reasoning_tokens": u.Reasoning},
	}
}

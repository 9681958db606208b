package lockstep

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// Request asks for one reply. It needs a Prompt, Messages or PromptIDs.
type Request struct {
	// Prompt is a user's message, after any Messages. With Raw, or if the model
	// has no chat template, it is a text to continue.
	Prompt    string
	Messages  []Message
	Raw       bool
	PromptIDs []int32 // used as they are

	Tools        string // a JSON list of functions, in OpenAI's form
	TemplateArgs string // a JSON object of variables for the chat template, such as enable_thinking

	MaxTokens  int      // zero goes on to an end token or the context's end
	Stop       []string // the reply ends before the first of these
	JSONSchema string   // that the reply must satisfy

	// Prediction is text that the reply is likely to resemble, such as a file that
	// is being edited. It changes only the speed.
	Prediction string
	// CacheSalt keeps users apart. Requests share cached prompts and remembered
	// drafts, and so can learn of one another's text from the clock, only if it is the same.
	CacheSalt string

	Sampling *Sampling // nil is DefaultSampling
	Seed     *uint64   // nil is random, and reported in the Result

	Logprobs    bool
	TopLogprobs int  // alternatives to report for each token
	Digest      bool // see Result.Digest
}

// Message is one turn of a conversation. Its text can never become a control token.
type Message struct {
	Role       string // "system", "user", "assistant" or "tool"
	Content    string
	Reasoning  string     // of an assistant
	ToolCalls  []ToolCall // of an assistant
	ToolCallID string     // of a tool's result
}

// ToolCall is a model's call of one of a request's Tools.
type ToolCall struct {
	ID        string // for the caller to choose; a Result's calls have none
	Name      string
	Arguments string // a JSON object
}

// Sampling chooses the samplers, with llama.cpp's names and meanings. Start
// from [DefaultSampling]: zero is not always "off".
type Sampling struct {
	Temperature    float64 // 0 is greedy
	TopK           int
	TopP, MinP     float64
	TypicalP       float64
	TopNSigma      float64
	XTCProbability float64
	XTCThreshold   float64

	Mirostat                 int // 1 or 2 replaces the filters
	MirostatTau, MirostatEta float64

	RepeatLastN      int // −1 is the whole text
	RepeatPenalty    float64
	PresencePenalty  float64
	FrequencyPenalty float64

	DRYMultiplier, DRYBase     float64
	DRYAllowedLength, DRYLastN int
	DRYBreakers                []string

	Order     string            // of the samplers, as letters (--sampling-seq)
	LogitBias map[int32]float64 // negative infinity bans a token
	IgnoreEOS bool
}

// DefaultSampling returns temperature 0.8, top-k 40, top-p 0.95 and min-p 0.05, with the rest off.
func DefaultSampling() *Sampling {
	d := sample.Defaults()
	return &Sampling{
		Temperature: d.Temperature, TopK: d.TopK, TopP: d.TopP, MinP: d.MinP, TypicalP: d.TypicalP, TopNSigma: d.TopNSigma,
		XTCProbability: d.XTCProbability, XTCThreshold: d.XTCThreshold,
		Mirostat: d.Mirostat, MirostatTau: d.MirostatTau, MirostatEta: d.MirostatEta,
		RepeatLastN: d.RepeatLastN, RepeatPenalty: d.RepeatPenalty, PresencePenalty: d.PresencePenalty, FrequencyPenalty: d.FrequencyPenalty,
		DRYMultiplier: d.DRYMultiplier, DRYBase: d.DRYBase, DRYAllowedLength: d.DRYAllowedLength, DRYLastN: d.DRYLastN, DRYBreakers: d.DRYBreakers,
		Order: sample.DefaultOrder,
	}
}

// Greedy returns the sampling that always takes the likeliest token.
func Greedy() *Sampling {
	s := DefaultSampling()
	s.Temperature = 0
	return s
}

func (s *Sampling) settings() (settings sample.Settings, err error) {
	if s == nil {
		return sample.Defaults(), nil
	}
	settings = sample.Settings{
		Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, TypicalP: s.TypicalP, TopNSigma: s.TopNSigma,
		XTCProbability: s.XTCProbability, XTCThreshold: s.XTCThreshold,
		Mirostat: s.Mirostat, MirostatTau: s.MirostatTau, MirostatEta: s.MirostatEta,
		RepeatLastN: s.RepeatLastN, RepeatPenalty: s.RepeatPenalty, PresencePenalty: s.PresencePenalty, FrequencyPenalty: s.FrequencyPenalty,
		DRYMultiplier: s.DRYMultiplier, DRYBase: s.DRYBase, DRYAllowedLength: s.DRYAllowedLength, DRYLastN: s.DRYLastN,
		DRYBreakers: slices.Clone(s.DRYBreakers), IgnoreEOS: s.IgnoreEOS,
	}
	for _, token := range slices.Sorted(maps.Keys(s.LogitBias)) {
		settings.LogitBias = append(settings.LogitBias, sample.Bias{Token: token, Value: s.LogitBias[token]})
	}
	if s.Order != "" {
		settings.Order, err = sample.ParseSequence(s.Order)
	}
	return settings, err
}

// prepare turns a request into the engine's. For a conversation it also returns the parser of the reply.
func (m *Model) prepare(r Request) (request engine.Request, parser *chat.Parser, err error) {
	request = engine.Request{MaxTokens: r.MaxTokens, Stop: r.Stop, Logprobs: r.Logprobs, TopLogprobs: r.TopLogprobs, Digest: r.Digest}
	if r.MaxTokens == 0 {
		request.MaxTokens = -1
	}
	if request.Sampling, err = r.Sampling.settings(); err != nil {
		return request, nil, err
	}
	request.Sampling.Seed = uint64(rand.Uint32())
	if r.Seed != nil {
		request.Sampling.Seed = *r.Seed
	}
	request.Scope = kv.NewScope("", r.CacheSalt)
	request.Prompt, parser, err = m.encode(r)
	if request.Reply = parser != nil; err == nil && r.JSONSchema != "" {
		request.Grammar, err = m.runner.HoldTo(r.JSONSchema, request.Reply)
	}
	if err == nil && r.Prediction != "" {
		err = m.predict(&request, r.Prediction)
	}
	return request, parser, err
}

func (m *Model) predict(request *engine.Request, text string) error {
	if err := runner.CheckPrediction(text); err != nil {
		return err
	}
	if reason := m.runner.Predict(request, text); reason != "" {
		m.runner.Notice("the prediction has no effect: " + reason)
	}
	return nil
}

func (m *Model) encode(r Request) ([]int32, *chat.Parser, error) {
	template := m.runner.Template
	conversation := len(r.Messages) > 0 || r.Tools != "" || r.TemplateArgs != ""
	switch {
	case r.Prompt == "" && len(r.Messages) == 0 && len(r.PromptIDs) == 0:
		return nil, nil, errors.New("the request is empty; give it a Prompt, Messages or PromptIDs")
	case len(r.PromptIDs) > 0 && (r.Prompt != "" || conversation):
		return nil, nil, errors.New("PromptIDs is the whole prompt; leave out Prompt, Messages, Tools and TemplateArgs")
	case len(r.PromptIDs) > 0:
		return r.PromptIDs, nil, nil
	case conversation && r.Raw:
		return nil, nil, errors.New("a Raw prompt has no chat template; leave out Messages, Tools and TemplateArgs")
	case conversation && template == nil:
		return nil, nil, errors.New("the model has no chat template; give one with WithChatTemplate, or use Prompt alone")
	case r.Raw || template == nil:
		return m.Tokenizer().Encode(r.Prompt), nil, nil
	}

	request := chat.Request{Tools: []byte(r.Tools), Kwargs: []byte(r.TemplateArgs)}
	for i, message := range r.Messages {
		if !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, message.Role) {
			return nil, nil, fmt.Errorf("message %d has the role %q; use system, user, assistant or tool", i, message.Role)
		}
		turn := chat.Message{Role: message.Role, Content: message.Content, Reasoning: message.Reasoning, ToolCallID: message.ToolCallID}
		for _, call := range message.ToolCalls {
			turn.ToolCalls = append(turn.ToolCalls, chat.ToolCall(call))
		}
		request.Messages = append(request.Messages, turn)
	}
	if r.Prompt != "" {
		request.Messages = append(request.Messages, chat.Message{Role: "user", Content: r.Prompt})
	}
	prompt, err := template.Encode(m.runner.Tokenizer, request)
	return prompt.Tokens, template.NewParser(prompt, r.Tools != ""), err
}

package lockstep

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// Request asks for a reply. It needs a Prompt, Messages or PromptIDs.
type Request struct {
	// Prompt is a user's message, after any Messages. With Raw, or if the model
	// has no chat template, it is a text to continue.
	Prompt    string
	Messages  []Message
	Raw       bool
	PromptIDs []int32 // used as they are

	Tools string // a JSON list of functions, in OpenAI's form
	// ToolChoice is "auto", "none", "required", or the name of the function to call. A call that is required, or of a
	// strict function, fits its schema. Empty is "auto", except that beside a JSONSchema it allows no call.
	ToolChoice   string
	OneCall      bool   // the reply ends before a second call
	TemplateArgs string // a JSON object of variables for the chat template, such as enable_thinking

	N          int      // replies, each with its own noise from the one seed; zero is one. See [Model.CompleteAll]
	MaxTokens  int      // zero goes on to an end token or the context's end
	Stop       []string // the reply ends before the first of these, outside its reasoning and its calls
	JSONSchema string   // that the answer must satisfy

	// Prediction is text that the reply is likely to resemble, such as a file that
	// is being edited. It changes only the speed.
	Prediction string
	// CacheSalt keeps users apart. Requests share cached prompts and remembered
	// drafts, and so can learn of one another's text from the clock, only if it is the same.
	CacheSalt string

	Sampling *Sampling // nil is DefaultSampling, or under WithModelDefaults the model's
	Seed     *uint64   // nil is random, and reported in the Result

	Logprobs       bool
	PromptLogprobs bool // see Result.PromptLogprobs
	TopLogprobs    int  // alternatives to report for each token
	Digest         bool // see Result.Digest
	Receipt        bool // see Result.Receipt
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

// translate gives a request the form that the one way in takes.
func (m *Model) translate(r Request) (request turn.Request, err error) {
	request = turn.Request{
		N: r.N, MaxTokens: r.MaxTokens, Stop: r.Stop, Salt: r.CacheSalt,
		Logprobs: r.Logprobs, TopLogprobs: r.TopLogprobs, PromptLogprobs: r.PromptLogprobs, Digest: r.Digest, Receipt: r.Receipt,
	}
	if r.MaxTokens == 0 {
		request.MaxTokens = -1
	}
	if r.JSONSchema != "" {
		request.Schema = []byte(r.JSONSchema)
	}
	if r.Prediction != "" {
		request.Prediction = &r.Prediction
	}
	if request.Sampling, err = r.Sampling.settings(m.sampling); err != nil {
		return request, err
	}
	if request.Sampling.Seed = turn.RandomSeed(); r.Seed != nil {
		request.Sampling.Seed = *r.Seed
	}

	hasTemplate := m.runner.Template != nil
	conversation := len(r.Messages) > 0 || r.Tools != "" || r.ToolChoice != "" || r.TemplateArgs != ""
	switch {
	case r.Prompt == "" && len(r.Messages) == 0 && len(r.PromptIDs) == 0:
		err = errors.New("the request is empty; give it a Prompt, Messages or PromptIDs")
	case len(r.PromptIDs) > 0 && (r.Prompt != "" || conversation):
		err = errors.New("PromptIDs is the whole prompt; leave out Prompt, Messages, Tools, ToolChoice and TemplateArgs")
	case len(r.PromptIDs) > 0:
		request.Prompts = []turn.Prompt{{IDs: r.PromptIDs}}
	case conversation && r.Raw:
		err = errors.New("a Raw prompt has no chat template; leave out Messages, Tools, ToolChoice and TemplateArgs")
	case conversation && !hasTemplate:
		err = errors.New("the model has no chat template; give one with WithChatTemplate, or use Prompt alone")
	case r.Raw || !hasTemplate:
		request.Prompts = []turn.Prompt{{Text: r.Prompt}}
	default:
		request.Conversation, err = r.conversation()
	}
	return request, err
}

func (r Request) conversation() (turn.Conversation, error) {
	c := turn.Conversation{Tools: []byte(r.Tools), OneCall: r.OneCall, Kwargs: []byte(r.TemplateArgs)}
	c.ChooseTools(r.ToolChoice)
	for i, message := range r.Messages {
		if !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, message.Role) {
			return c, fmt.Errorf("message %d has the role %q; use system, user, assistant or tool", i, message.Role)
		}
		m := turn.Message{Role: message.Role, Content: message.Content, Reasoning: message.Reasoning, ToolCallID: message.ToolCallID}
		for _, call := range message.ToolCalls {
			m.ToolCalls = append(m.ToolCalls, turn.ToolCall(call))
		}
		c.Messages = append(c.Messages, m)
	}
	if r.Prompt != "" {
		c.Messages = append(c.Messages, turn.Message{Role: "user", Content: r.Prompt})
	}
	return c, nil
}

package turn

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/lockstep/lockstep/internal/app/receipt"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// What a translator needs of the layers below.
type (
	Message       = chat.Message
	ToolCall      = chat.ToolCall
	Sampling      = sample.Settings
	Bias          = sample.Bias
	SettingError  = sample.SettingError
	RequestError  = engine.RequestError
	Receipt       = receipt.Receipt
	Token         = engine.Token
	Finish        = engine.Finish
	Cut           = engine.Cut
	Tokenizer     = tokenizer.Tokenizer
	Decoder       = tokenizer.Decoder
	EncodeOptions = tokenizer.Options
	DecodeOptions = tokenizer.DecodeOptions
)

// Likewise.
var (
	ErrContext  = engine.ErrContext
	ErrClosed   = engine.ErrClosed
	ErrNoMemory = engine.ErrNoMemory
	ErrNoToken  = sample.ErrNoToken

	ParseSamplers = sample.ParseSamplers
	ParseSequence = sample.ParseSequence
)

// Limits of one request.
const (
	MaxChoices     = 64 // prompts times N
	MaxSchemaBytes = grammar.MaxSchemaBytes
)

// Request asks for replies to a conversation, or for continuations of some prompts.
type Request struct {
	Conversation
	Prompts []Prompt // in place of the Conversation

	N         int // choices for each prompt; zero is one
	MaxTokens int // negative goes on to the context's end; zero only reads the prompt
	Sampling  Sampling
	Stop      []string
	Ends      []int32         // tokens that end a reply, beside the model's own
	NewCut    func() Cut      // or nil; it is called for each choice
	Schema    json.RawMessage // that the answer must satisfy, if any

	RawReasoning   bool // it stays in the text, between its marks
	Logprobs       bool
	TopLogprobs    int
	PromptLogprobs bool
	Digest         bool
	Receipt        bool

	MaxDraft   *int
	Prediction *string // text that the reply is likely to resemble
	Key, Salt  string  // requests share cached prompts and remembered drafts only if both are the same
}

// Conversation is what goes through the chat template.
type Conversation struct {
	Messages []Message

	Tools      json.RawMessage // a list in OpenAI's form, as the template is to see it
	ToolChoice ToolChoice
	ToolName   string // with Required, the one function to call, if any
	OneCall    bool   // a reply ends before its second call

	Kwargs             json.RawMessage // an object of further variables for the template
	DefaultKwargs      json.RawMessage // another, which yields to Kwargs and Effort
	Effort             string          // of reasoning: "none" turns it off, and empty leaves it to the template
	NoGenerationPrompt bool
	Continue           bool // the reply goes on from the last message
}

// ToolChoice says whether a reply may call a tool.
type ToolChoice string

// The choices. The zero value is Auto, except that beside a Schema it allows no call.
const (
	Auto     ToolChoice = "auto"
	None     ToolChoice = "none" // the tools are kept out of the prompt
	Required ToolChoice = "required"
)

// Prompt is a text to continue, in which control tokens' names are read as those tokens; or else its ids.
type Prompt struct {
	Text string
	IDs  []int32
}

// Note says why a part of a request changes nothing.
type Note struct {
	Field  string // as OpenAI's chat API names it
	Reason string
}

// RandomSeed stays small enough for JavaScript's numbers, so that any client can send it back.
func RandomSeed() uint64 { return uint64(rand.Uint32()) }

// WithSystem puts a system message before messages that start without one.
func WithSystem(system *string, messages []Message) []Message {
	if system == nil || len(messages) > 0 && slices.Contains([]string{"system", "developer"}, messages[0].Role) {
		return messages
	}
	return slices.Concat([]Message{{Role: "system", Content: *system}}, messages)
}

func refuse(field, format string, args ...any) error {
	return &RequestError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

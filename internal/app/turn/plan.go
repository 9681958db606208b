package turn

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// plan is a request, and what its choices have in common.
type plan struct {
	Request
	model *Model
	notes []Note

	prompts [][]int32
	grammar sample.Constraint // or nil

	// These are zero unless it is a conversation.
	template    *chat.Template
	format      chat.Format
	rendered    chat.Prompt
	tools       []tool
	asksToThink bool
}

func (m *Model) prepare(r Request) (*plan, error) {
	p := &plan{Request: r, model: m}
	if err := p.check(); err != nil {
		return nil, err
	}
	for _, prompt := range r.Prompts {
		if prompt.IDs == nil {
			prompt.IDs = m.Tokenizer().Encode(prompt.Text, EncodeOptions{BOS: true, Control: true})
		}
		p.prompts = append(p.prompts, prompt.IDs)
	}
	if len(r.Prompts) == 0 {
		if err := p.render(); err != nil {
			return nil, err
		}
		p.prompts = [][]int32{p.rendered.Tokens}
	}
	return p, p.constrain()
}

// check refuses what takes no time to find.
func (p *plan) check() error {
	switch {
	case p.N < 0 || p.N > MaxChoices:
		return refuse("n", "%d choices were asked for; use a number from 1 to %d", p.N, MaxChoices)
	case len(p.Prompts)*p.N > MaxChoices:
		return refuse("prompt", "%d prompts times n = %d is beyond the limit of %d choices", len(p.Prompts), p.N, MaxChoices)
	case p.Prediction != nil:
		if err := CheckPrediction(*p.Prediction); err != nil {
			return refuse("prediction.content", "%v", err)
		}
	}
	size := 0
	for _, message := range p.Messages {
		size += len(message.Content)
	}
	for _, prompt := range p.Prompts {
		size = max(size, len(prompt.Text))
	}
	// Tokenizing megabytes only to count them would take seconds.
	if size > p.model.Context() && size > p.model.longestPiece()*p.model.Context() {
		return p.model.runner.TooLong(1+(size-1)/p.model.longestPiece(), fmt.Sprintf(" (at the least, from %d bytes)", size))
	}
	return p.Sampling.Validate()
}

func (p *plan) useTemplate() error {
	if p.template = p.model.runner.Template; p.template == nil {
		return refuse("messages", "this model has no chat template; name one with --chat-template-file, or continue a plain text")
	}
	p.format = p.template.Format()
	return p.readTools()
}

func (p *plan) render() (err error) {
	if len(p.Messages) == 0 {
		return refuse("messages", "give at least one message")
	}
	if err := p.useTemplate(); err != nil {
		return err
	}
	request := chat.Request{Messages: p.Messages, NoGenerationPrompt: p.NoGenerationPrompt, Continue: p.Continue}
	if request.Kwargs, err = p.variables(); err != nil {
		return err
	}
	if p.offered() {
		request.Tools = p.Tools
	}
	if p.rendered, err = p.template.Encode(p.model.Tokenizer(), request); err != nil {
		return refuse("messages", "%v", err)
	}
	return nil
}

// variables returns the template's. The effort becomes the control that the template has: reasoning_effort if it has
// channels, and otherwise enable_thinking.
func (p *plan) variables() (json.RawMessage, error) {
	own, all := map[string]json.RawMessage{}, map[string]json.RawMessage{}
	if err := cmp.Or(addMembers(own, p.Kwargs), addMembers(all, p.DefaultKwargs)); err != nil {
		return nil, refuse("chat_template_kwargs", "the template's variables must be a JSON object: %v", err)
	}
	maps.Copy(all, own)
	switch channels := p.format.Channels.Known(); {
	case p.Effort == "":
	case channels && own["reasoning_effort"] != nil:
		p.note("reasoning_effort", "chat_template_kwargs overrides it")
	case channels && !slices.Contains([]string{"low", "medium", "high"}, p.Effort):
		return nil, refuse("reasoning_effort", "this model has no effort %.40q; use low, medium or high", p.Effort)
	case channels:
		all["reasoning_effort"] = fmt.Appendf(nil, "%q", p.Effort)
	case !p.format.Reasoning.Known():
		p.note("reasoning_effort", "this model does not reason")
	case own["enable_thinking"] != nil:
		p.note("reasoning_effort", "enable_thinking overrides it")
	default:
		all["enable_thinking"] = fmt.Append(nil, p.Effort != "none")
	}
	p.asksToThink = p.format.Reasoning.Known() && string(all["enable_thinking"]) == "true"
	return json.Marshal(all)
}

func addMembers(members map[string]json.RawMessage, object json.RawMessage) error {
	if len(object) == 0 {
		return nil
	}
	return json.Unmarshal(object, &members)
}

// engineRequest is that of the first choice.
func (p *plan) engineRequest() engine.Request {
	return engine.Request{
		Prompt: p.prompts[0], MaxTokens: p.MaxTokens, Sampling: p.Sampling, Grammar: p.grammar, Stop: p.Stop, Ends: p.Ends,
		Parts: engine.Parts{Parser: p.newParser(), ReasoningEnd: p.format.Reasoning.End, OneCall: p.OneCall && p.offered()},
		Reply: p.template != nil && !p.Continue, Marks: p.rendered.Marks,
		Logprobs: p.Logprobs, TopLogprobs: p.TopLogprobs, PromptLogprobs: p.PromptLogprobs, Digest: p.Digest || p.Receipt,
		MaxDraft: p.MaxDraft, Scope: kv.NewScope(p.Key, p.Salt),
	}
}

func (p *plan) newParser() *chat.Parser {
	if p.template == nil {
		return chat.NewParser(chat.Format{}, chat.ParserOptions{})
	}
	return p.template.NewParser(p.rendered, p.offered())
}

func (p *plan) note(field, reason string) { p.notes = append(p.notes, Note{field, reason}) }

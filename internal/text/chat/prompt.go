package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/text/chat/jinja"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Message is one turn of a conversation.
type Message struct {
	Role       string // system, user, assistant or tool; developer means system
	Content    string
	Reasoning  string     // of an assistant
	ToolCalls  []ToolCall // of an assistant
	ToolCallID string     // of a tool's result
	Name       string

	written jinja.Text // Content, where Lockstep has added text of its own
}

func (m Message) text() jinja.Text {
	if m.written.String() != "" {
		return m.written
	}
	return jinja.Foreign(m.Content)
}

func (m *Message) setText(parts ...jinja.Text) {
	m.written = jinja.Concat(parts...)
	m.Content = m.written.String()
}

// ToolCall is a model's call of a function.
type ToolCall struct {
	ID        string
	Name      string
	Arguments string // a JSON object
}

// Request is all that a template is given. None of its text can become a control token.
type Request struct {
	Messages []Message
	Tools    json.RawMessage // a list in OpenAI's form, or empty
	// Kwargs is an object of further variables, such as enable_thinking, or empty. Its "now", a date such as
	// "2025-03-01" or an RFC 3339 time, is what strftime_now reports.
	Kwargs             json.RawMessage
	NoGenerationPrompt bool // do not open the assistant's turn
	Continue           bool // leave the last message open for the model to go on with
}

// Prompt is a rendered conversation.
type Prompt struct {
	Tokens    []int32
	Text      string
	Reasoning bool   // the template has opened the reasoning, so the reply starts inside it
	Resumed   bool   // that reasoning has text already
	Header    string // with channels, as much of a message's header as the reply starts after
	// Marks are the control tokens that a Parser must see by name, which a decoder would otherwise leave out.
	Marks []int32

	tools json.RawMessage
}

// defaultNow is the date that templates see. The clock would make a reply differ from day to day and between
// replicas. This is the date that Llama 3's templates fall back on.
var defaultNow = time.Date(2024, time.July, 26, 0, 0, 0, 0, time.UTC)

// endOfContent marks where a message that is to be continued stops, since a template may trim it.
const endOfContent = "\uFDD0end of content\uFDD0"

// Encode renders a conversation and tokenizes it, with exactly one BOS if the model expects one.
func (t *Template) Encode(vocabulary *tokenizer.Tokenizer, request Request) (Prompt, error) {
	text, err := t.render(request, string(vocabulary.Piece(vocabulary.BOS())), string(vocabulary.Piece(vocabulary.EOS())))
	if err != nil {
		return Prompt{}, err
	}
	l, prompt := t.learnt(), Prompt{Text: text.String()}
	format := l.formatFor(len(request.Tools) > 0)
	var parts []tokenizer.Part
	for part, own := range text.Runs() {
		parts = append(parts, tokenizer.Part{Text: part, Control: own})
		prompt.Reasoning = own && format.Reasoning.Known() && strings.HasSuffix(strings.TrimSpace(part), format.Reasoning.Start)
	}
	if l.channels {
		prompt.Header = openHeader(text)
	} else if thought, open := l.openThought(request); open {
		prompt.Reasoning, prompt.Resumed = true, !isBlank(thought)
	}
	prompt.Tokens = vocabulary.EncodeParts(parts, true)
	return t.WithTools(vocabulary, prompt, request.Tools), nil
}

// WithTools adds to a prompt what its reply's parser needs, given the tools that it offers, which may be none.
func (t *Template) WithTools(vocabulary *tokenizer.Tokenizer, prompt Prompt, tools json.RawMessage) Prompt {
	format := t.learnt().formatFor(len(tools) > 0)
	marks := []string{format.Reasoning.Start, format.Reasoning.End, format.answerStart, format.answerEnd}
	if len(tools) > 0 {
		marks = append(marks, format.Calls.texts()...)
	}
	prompt.Marks, prompt.tools = silentTokens(vocabulary, marks), tools
	return prompt
}

// silentTokens returns the control tokens in some texts, but for those that end a reply.
func silentTokens(vocabulary *tokenizer.Tokenizer, texts []string) (ids []int32) {
	for _, text := range texts {
		for _, id := range vocabulary.Encode(text, tokenizer.Options{Control: true}) {
			if vocabulary.IsSilent(id) && !vocabulary.IsEnd(id) && !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

func (t *Template) render(request Request, bos, eos string) (jinja.Text, error) {
	l := t.learnt()
	thought, open := l.openThought(request)
	if open {
		request.Messages, request.Continue, request.NoGenerationPrompt = request.Messages[:len(request.Messages)-1], false, false
	}
	attempt := func() (jinja.Text, error) {
		fitted, err := l.fit(request)
		if err != nil {
			return jinja.Text{}, err
		}
		return t.renderAs(l.habits, fitted, bos, eos)
	}
	text, err := attempt()
	for i := 0; err != nil && i < len(amendments); i++ {
		var changed bool
		if request.Messages, changed = amendments[i](request.Messages); changed {
			text, err = attempt()
		}
	}
	if open && err == nil {
		text = l.resume(text, thought)
	}
	return text, err
}

func (t *Template) renderAs(h habits, request Request, bos, eos string) (jinja.Text, error) {
	variables, now, err := t.variables(h, request, bos, eos)
	if err != nil {
		return jinja.Text{}, err
	}
	template := t.plain
	tools, hasTools := variables["tools"].([]any)
	if hasTools {
		template = t.withTools
	}
	text, err := template.Render(variables, now)
	if err != nil && hasTools {
		completeTools(tools)
		if second, secondErr := template.Render(variables, now); secondErr == nil {
			text, err = second, nil
		}
	}
	if failure, ok := errors.AsType[*jinja.Error](err); ok && failure.Raised {
		return text, fmt.Errorf("the model's chat template refuses this conversation: %w", err)
	}
	if err != nil {
		return text, fmt.Errorf("%s: the chat template failed: %w", t.name, err)
	}
	if request.Continue {
		end := strings.LastIndex(text.String(), endOfContent)
		if end < 0 {
			return text, errors.New("the last message cannot be continued, since the chat template leaves it out")
		}
		text = text.Slice(0, end)
	}
	return text, nil
}

const badTools = "tools must be a JSON list"

func (t *Template) variables(h habits, r Request, bos, eos string) (variables map[string]any, now time.Time, err error) {
	if len(r.Messages) == 0 {
		return nil, now, errors.New("the conversation has no messages")
	}
	kwargs, err := optionalJSON(r.Kwargs, &jinja.Dict{}, "chat_template_kwargs must be a JSON object")
	if err != nil {
		return nil, now, err
	}
	tools, err := optionalJSON(r.Tools, []any{}, badTools)
	if err != nil {
		return nil, now, err
	}
	if r.Continue {
		r.Messages = slices.Clone(r.Messages)
		last := &r.Messages[len(r.Messages)-1]
		last.setText(last.text(), jinja.Foreign(endOfContent))
	}
	if h.channels {
		r.Messages = inChannels(r.Messages)
	}
	messages := make([]any, len(r.Messages))
	for i, message := range r.Messages {
		messages[i] = message.value(h)
	}
	variables = map[string]any{
		"messages": messages, "tools": nil, "add_generation_prompt": !r.NoGenerationPrompt && !r.Continue,
		"bos_token": jinja.Own(bos), "eos_token": jinja.Own(eos),
	}
	if len(tools) > 0 {
		variables["tools"] = tools
	}
	extra := kwargs.Variables()
	for _, name := range []string{"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"} {
		if _, taken := extra[name]; taken {
			return nil, now, fmt.Errorf("chat_template_kwargs cannot set %q; leave it out", name)
		}
		extra[name] = variables[name]
	}
	if now, err = parseNow(extra["now"]); err == nil && h.channels {
		err = t.fitChannels(extra)
	}
	defaults := map[string]any{"documents": nil}
	if h.textTools {
		defaults[h.toolsVariable], defaults["datetime"] = jinja.Foreign(string(r.Tools)), jinja.Own(now.Format("Jan 2 2006"))
	} else if h.toolsVariable != "" && len(tools) > 0 {
		defaults[h.toolsVariable] = tools
	}
	maps.Copy(defaults, extra)
	return defaults, now, err
}

// optionalJSON reads JSON of one type. Nothing, or null, gives the empty value.
func optionalJSON[T any](data []byte, empty T, rule string) (T, error) {
	if len(data) == 0 {
		return empty, nil
	}
	value, err := jinja.FromJSON(data)
	if err != nil {
		return empty, fmt.Errorf("%s: %w", rule, err)
	}
	if typed, ok := value.(T); ok {
		return typed, nil
	}
	if value != nil {
		return empty, errors.New(rule)
	}
	return empty, nil
}

func parseNow(value any) (time.Time, error) {
	if value == nil {
		return defaultNow, nil
	}
	text, _ := value.(jinja.Text)
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if now, err := time.Parse(layout, text.String()); err == nil {
			return now, nil
		}
	}
	return defaultNow, errors.New(`"now" in chat_template_kwargs must be a date such as "2025-03-01", or an RFC 3339 time`)
}

// roles count as the template's own text, since some templates build a control token from one: <|user|>.
var roles = []string{"system", "user", "assistant", "tool", "ipython"}

// value leaves out the keys that are empty, since templates ask whether a key is there.
func (m Message) value(h habits) *jinja.Dict {
	role := jinja.Foreign(m.Role)
	if m.Role == "developer" {
		role = jinja.Own("system")
	} else if slices.Contains(roles, m.Role) {
		role = jinja.Own(m.Role)
	}
	var content any = m.text()
	if h.nullContent && m.Content == "" && len(m.ToolCalls) > 0 {
		content = nil
	} else if h.wantsParts {
		content = []any{new(jinja.Dict).Set("type", jinja.Own("text")).Set("text", content)}
	}
	d := new(jinja.Dict).Set("role", role).Set("content", content)
	if m.Reasoning != "" || h.wantsReasoning && m.Role == "assistant" {
		d.Set("reasoning_content", jinja.Foreign(m.Reasoning))
	}
	if len(m.ToolCalls) > 0 {
		calls := make([]any, len(m.ToolCalls))
		for i, call := range m.ToolCalls {
			calls[i] = call.value(h)
		}
		d.Set("tool_calls", calls)
	}
	if m.Role == "tool" {
		m.ToolCallID = h.id(m.ToolCallID)
	}
	setIfAny(d, "tool_call_id", m.ToolCallID)
	setIfAny(d, "name", m.Name)
	return d
}

// value gives the arguments as an object, which most templates expect. If a model wrote broken ones, they stay a string.
func (c ToolCall) value(h habits) *jinja.Dict {
	var arguments any = jinja.Foreign(c.Arguments)
	if object, err := optionalJSON([]byte(c.Arguments), &jinja.Dict{}, ""); err == nil && !h.textArguments {
		arguments = object
	}
	d := new(jinja.Dict)
	setIfAny(d, "id", h.id(c.ID))
	return d.Set("type", jinja.Own("function")).
		Set("function", new(jinja.Dict).Set("name", jinja.Foreign(c.Name)).Set("arguments", arguments))
}

func setIfAny(d *jinja.Dict, key, text string) {
	if text != "" {
		d.Set(key, jinja.Foreign(text))
	}
}

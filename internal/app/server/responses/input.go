package responses

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

var textTypes = []string{"input_text", "output_text", "text"}

// setInput makes one message of each run of the user's items, and of the assistant's, since many templates insist
// that roles alternate.
func (r *request) setInput(v api.Value) error {
	if !v.IsArray() {
		r.Messages = []turn.Message{{Role: "user"}}
		return v.Into(&r.Messages[0].Content)
	}
	var run []turn.Message
	endRun := func() {
		if len(run) > 0 {
			r.Messages, run = append(r.Messages, merge(run)), run[:0]
		}
	}
	err := v.Each(func(v api.Value) error {
		m, err := readItem(v)
		if m.Role == "system" || m.Role == "developer" {
			r.system = append(r.system, m.Content)
			return err
		}
		if len(run) > 0 && (m.Role != run[0].Role || m.Role == "tool") {
			endRun()
		}
		run = append(run, m)
		return err
	})
	endRun()
	return err
}

func merge(run []turn.Message) turn.Message {
	merged := turn.Message{Role: run[0].Role, ToolCallID: run[0].ToolCallID}
	var content, reasoning []string
	for _, m := range run {
		content, reasoning = append(content, m.Content), append(reasoning, m.Reasoning)
		merged.ToolCalls = append(merged.ToolCalls, m.ToolCalls...)
	}
	merged.Content, merged.Reasoning = paragraphs(content), paragraphs(reasoning)
	return merged
}

func paragraphs(texts []string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// putSystemFirst writes one system message, since many templates refuse or drop any but a leading one.
func (r *request) putSystemFirst() {
	if r.echo.Instructions != nil {
		r.system = slices.Insert(r.system, 0, *r.echo.Instructions)
	}
	if r.system != nil {
		r.Messages = slices.Insert(r.Messages, 0, turn.Message{Role: "system", Content: paragraphs(r.system)})
	}
}

func readItem(v api.Value) (turn.Message, error) {
	kind, err := v.Type()
	if err != nil {
		return turn.Message{}, err
	}
	switch kind {
	case "message", "":
		return readMessage(v)
	case "reasoning":
		return readReasoning(v)
	case "function_call", "custom_tool_call":
		return readCall(v, kind == "custom_tool_call")
	case "function_call_output", "custom_tool_call_output":
		return readResult(v)
	case "item_reference":
		return turn.Message{}, v.Refuse("an item_reference is not supported: %s", sendEverything)
	}
	return turn.Message{}, v.Refuse("the type %.40q is not supported; send messages, reasoning, and calls of your own tools with their outputs", kind)
}

// decodeItem takes the members that every item has, beside its own.
func decodeItem(v api.Value, own api.Fields) error {
	own["type"], own["id"], own["status"] = new(string), api.NotInPrompt, api.NotInPrompt
	return v.Object(own)
}

func textInto(target **string, types ...string) func(api.Value) error {
	return func(v api.Value) error {
		text, err := v.Text(types...)
		*target = &text
		return err
	}
}

func readMessage(v api.Value) (m turn.Message, err error) {
	var content *string
	err = decodeItem(v, api.Fields{
		"role":    api.OneOf(&m.Role, "system", "developer", "user", "assistant"),
		"content": textInto(&content, textTypes...), "phase": api.NotInPrompt,
	})
	switch {
	case err != nil:
	case m.Role == "" && content == nil: // a reference may leave its type out
		err = v.Refuse("has neither a role nor content; %s", sendEverything)
	case m.Role == "":
		err = v.Missing("role", "use system, developer, user or assistant")
	case content == nil:
		err = v.Missing("content", "give a string, or a list of text parts")
	default:
		m.Content = *content
	}
	return m, err
}

func readReasoning(v api.Value) (turn.Message, error) {
	content, summary := new(string), new(string)
	err := decodeItem(v, api.Fields{
		"content": textInto(&content, "reasoning_text", "text"), "summary": textInto(&summary, "summary_text"),
		"encrypted_content": api.Ignored("only the server that wrote it can read it"),
	})
	if *content != "" && *summary != "" {
		v.Notes.Add(v.Path+".summary", "the content overrides it")
	}
	return turn.Message{Role: "assistant", Reasoning: cmp.Or(*content, *summary)}, err
}

func readCall(v api.Value, custom bool) (turn.Message, error) {
	var call turn.ToolCall
	t, member := tool{custom: custom}, "arguments"
	if custom {
		member = "input"
	}
	err := decodeItem(v, api.Fields{"call_id": &call.ID, "name": &t.name, "namespace": &t.namespace, member: &call.Arguments})
	if err == nil && t.name == "" {
		err = v.Missing("name", "")
	}
	if call.Name = t.flatName(); custom {
		call.Arguments = wrapInput(call.Arguments)
	}
	return turn.Message{Role: "assistant", ToolCalls: []turn.ToolCall{call}}, err
}

func readResult(v api.Value) (turn.Message, error) {
	m := turn.Message{Role: "tool"}
	var output *string
	if err := decodeItem(v, api.Fields{"call_id": &m.ToolCallID, "output": textInto(&output, textTypes...)}); err != nil {
		return m, err
	}
	if output == nil {
		return m, v.Missing("output", "give a string, or a list of text parts")
	}
	m.Content = *output
	return m, nil
}

package chat

import (
	"errors"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/text/chat/jinja"
)

// inChannels rearranges a conversation so that a template for channels drops none of it and refuses none of the
// model's own replies. Such a template reads only the first system message and a message's first call, takes a
// result to be the latest call's, and has one place for a call's reasoning and its preamble.
func inChannels(messages []Message) (arranged []Message) {
	var system []string
	for rest := slices.Clone(messages); len(rest) > 0; {
		m := rest[0]
		rest = rest[1:]
		switch {
		case m.Role == "system" || m.Role == "developer":
			system = append(system, m.Content)
		case len(m.ToolCalls) == 0:
			arranged = append(arranged, m)
		default:
			thinking := strings.Trim(m.Reasoning+"\n\n"+m.Content, "\n")
			for _, call := range m.ToolCalls {
				arranged, thinking = append(arranged, Message{Role: m.Role, Reasoning: thinking, ToolCalls: []ToolCall{call}}), ""
				if i := resultOf(call, rest); i >= 0 {
					arranged = append(arranged, rest[i])
					rest = slices.Delete(rest, i, i+1)
				}
			}
		}
	}
	if system != nil {
		arranged = slices.Insert(arranged, 0, Message{Role: "system", Content: strings.Join(system, "\n\n")})
	}
	return arranged
}

// resultOf finds a call's result among those that some messages start with, or returns −1.
func resultOf(call ToolCall, messages []Message) int {
	for i := 0; i < len(messages) && messages[i].Role == "tool"; i++ {
		if id := messages[i].ToolCallID; id == call.ID || id == "" || call.ID == "" {
			return i
		}
	}
	return -1
}

// fitChannels gives a template's variables the form that one for channels needs.
func (t *Template) fitChannels(variables map[string]any) error {
	if variables["enable_thinking"] == false && !t.plain.Mentions("enable_thinking") {
		return errors.New(`this model always reasons, so enable_thinking cannot be false; set reasoning_effort to "low"`)
	}
	for _, message := range variables["messages"].([]any) {
		if reasoning, given := message.(*jinja.Dict).Variables()["reasoning_content"]; given {
			message.(*jinja.Dict).Set("thinking", reasoning)
		}
	}
	tools, _ := variables["tools"].([]any)
	for _, tool := range tools {
		if tool, ok := tool.(*jinja.Dict); ok {
			if function, ok := tool.Variables()["function"].(*jinja.Dict); ok && function.Variables()["description"] == nil {
				function.Set("description", jinja.Own(""))
			}
		}
	}
	return nil
}

// openHeader returns what a template itself wrote of a prompt's last message.
func openHeader(prompt jinja.Text) string {
	var own strings.Builder
	for part, isOwn := range prompt.Runs() {
		if isOwn {
			own.WriteString(part)
		}
	}
	text := own.String()
	text = text[max(strings.LastIndex(text, startMark), 0):]
	header, body, inBody := strings.Cut(text, messageMark)
	switch {
	case !inBody:
		return header
	case strings.Contains(body, "<|"): // the message has ended
		return ""
	}
	return header + messageMark
}

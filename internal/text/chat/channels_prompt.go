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
	for _, m := range messages {
		if m.Role == "system" || m.Role == "developer" {
			system = append(system, m.Content)
			continue
		}
		if len(m.ToolCalls) > 0 {
			m = Message{Role: m.Role, Reasoning: strings.Trim(m.Reasoning+"\n\n"+m.Content, "\n"), ToolCalls: m.ToolCalls}
		}
		arranged = append(arranged, m)
	}
	arranged = oneCallEach(arranged)
	if system != nil {
		arranged = slices.Insert(arranged, 0, Message{Role: "system", Content: strings.Join(system, "\n\n")})
	}
	return arranged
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

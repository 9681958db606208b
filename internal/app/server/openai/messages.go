package openai

import (
	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// ReadMessages reads a conversation.
func ReadMessages(v api.Value) (messages []turn.Message, err error) {
	err = v.Each(func(v api.Value) error {
		m, err := readMessage(v)
		messages = append(messages, m)
		return err
	})
	return messages, err
}

func readMessage(v api.Value) (m turn.Message, err error) {
	hasContent := false
	err = v.Object(api.Fields{
		"role": api.OneOf(&m.Role, "system", "developer", "user", "assistant", "tool"),
		"content": func(v api.Value) (err error) {
			hasContent = true
			m.Content, err = v.Text("text")
			return err
		},
		"name": &m.Name, "tool_call_id": &m.ToolCallID,
		"reasoning_content": &m.Reasoning, "reasoning": &m.Reasoning,
		"tool_calls": func(v api.Value) error {
			return v.Each(func(v api.Value) error {
				call, err := readToolCall(v)
				m.ToolCalls = append(m.ToolCalls, call)
				return err
			})
		},
		"annotations": api.NotInPrompt, "refusal": api.NotInPrompt, "parsed": api.NotInPrompt,
		"function_call": olderCall, "images": notText, "audio": notText,
	})
	switch {
	case err != nil:
	case m.Role == "":
		err = v.Missing("role", "use system, user, assistant or tool")
	case !hasContent && m.Role != "assistant":
		err = v.Missing("content", "give a string, or a list of text parts")
	case m.Role != "assistant" && (m.ToolCalls != nil || m.Reasoning != ""):
		err = v.Refuse("only an assistant's message has tool calls or reasoning")
	}
	return m, err
}

var (
	olderCall = api.Unsupported("this older form is not supported; use tool_calls")
	notText   = api.Unsupported("this server reads only text", `[]`)
)

func readToolCall(v api.Value) (call turn.ToolCall, err error) {
	err = v.Object(api.Fields{
		"id": &call.ID, "type": api.OneOf(new(string), "function"), "index": new(int),
		"function": api.Nested(api.Fields{
			"name": &call.Name,
			"arguments": func(v api.Value) error {
				if v.IsObject() {
					call.Arguments = string(v.Raw)
					return nil
				}
				return v.Into(&call.Arguments)
			},
			"parsed_arguments": api.NotInPrompt,
		}),
	})
	if err == nil && call.Name == "" {
		err = v.Missing("function.name", "")
	}
	return call, err
}

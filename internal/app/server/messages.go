package server

import (
	"strings"

	"github.com/lockstep/lockstep/internal/text/chat"
)

func (r *chatRequest) addMessage(v value) error {
	var m chat.Message
	hasContent := false
	err := v.object(fields{
		"role": oneOf(&m.Role, "system", "developer", "user", "assistant", "tool"),
		"content": func(v value) error {
			hasContent = true
			parts, err := r.readParts(v)
			m.Content = strings.Join(parts, "\n") // as in llama.cpp and vLLM
			return err
		},
		"name": &m.Name, "tool_call_id": &m.ToolCallID,
		"reasoning_content": &m.Reasoning, "reasoning": &m.Reasoning,
		"tool_calls": func(v value) error {
			return v.each(func(v value) error {
				call, err := r.readToolCall(v)
				m.ToolCalls = append(m.ToolCalls, call)
				return err
			})
		},
		// Clients send their copy of a reply back with these in it.
		"annotations": r.ignored(notInPrompt), "refusal": r.ignored(notInPrompt), "parsed": r.ignored(notInPrompt),
	})
	switch {
	case err != nil:
		return err
	case m.Role == "":
		return invalid(v.path+".role", "is missing; use system, user, assistant or tool")
	case !hasContent && m.Role != "assistant":
		return invalid(v.path+".content", "is missing; give a string, or a list of text parts")
	case m.Role != "assistant" && (m.ToolCalls != nil || m.Reasoning != ""):
		return v.refuse("only an assistant's message has tool calls or reasoning")
	}
	r.conversation.Messages = append(r.conversation.Messages, m)
	return nil
}

const notInPrompt = "it is no part of the prompt"

// readParts reads a string, or text parts.
func (r *request) readParts(v value) (parts []string, err error) {
	if !v.isArray() {
		parts = make([]string, 1)
		return parts, v.into(&parts[0])
	}
	err = v.each(func(v value) error {
		var part struct {
			Type string
			Text *string
		}
		if err := v.into(&part); err != nil {
			return err
		}
		if part.Type != "text" {
			return v.refuse(`the type %.40q is not supported; this server reads only parts of the type "text"`, part.Type)
		}
		if part.Text == nil {
			return invalid(v.path+".text", "is missing")
		}
		parts = append(parts, *part.Text)
		return v.object(fields{
			"type": new(string), "text": new(string), "cache_control": r.ignored("the cache is always on"),
		})
	})
	return parts, err
}

func (r *chatRequest) readToolCall(v value) (call chat.ToolCall, err error) {
	err = v.object(fields{
		"id": &call.ID, "type": oneOf(new(string), "function"), "index": new(int),
		"function": nested(fields{
			"name": &call.Name,
			"arguments": func(v value) error {
				if v.isObject() {
					call.Arguments = string(v.raw)
					return nil
				}
				return v.into(&call.Arguments)
			},
			"parsed_arguments": r.ignored(notInPrompt),
		}),
	})
	if err == nil && call.Name == "" {
		err = invalid(v.path+".function.name", "is missing")
	}
	return call, err
}

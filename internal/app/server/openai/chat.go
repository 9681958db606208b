package openai

import (
	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

func chat(x *api.Exchange) error {
	r, err := parseChat(x)
	if err != nil {
		return err
	}
	return r.generate(x, kind{"chatcmpl-", "chat.completion", "chat.completion.chunk"}, func(int) composer {
		return &chatComposer{vocabulary: x.Model.Tokenizer(), scored: r.Logprobs}
	})
}

// ParseConversation reads the body of a chat completion, for a route that only renders it.
func ParseConversation(x *api.Exchange) (turn.Conversation, error) {
	r, err := parseChat(x)
	return r.Conversation, err
}

func parseChat(x *api.Exchange) (*request, error) {
	r := new(request)
	var openReply *bool
	const useTools = "this older form is not supported; use tools and tool_choice"
	err := r.parse(x, r.TemplateFields(), api.Fields{
		"messages": func(v api.Value) (err error) {
			r.Messages, err = ReadMessages(v)
			return err
		},
		"tools":       func(v api.Value) error { return ReadTools(v, &r.Request) },
		"tool_choice": r.setToolChoice, "parallel_tool_calls": r.SetParallelCalls,
		"logprobs": &r.Logprobs, "top_logprobs": api.Between(&r.TopLogprobs, 0, api.MaxTopLogprobs),
		"reasoning_effort": &r.Effort, "reasoning": r.setReasoning, "thinking": r.setThinking, "think": r.setThinking,
		"reasoning_format":      r.setReasoningFormat,
		"add_generation_prompt": &openReply, "continue_final_message": &r.Continue,

		"functions": api.Unsupported(useTools, `[]`), "function_call": api.Unsupported(useTools, `"none"`, `"auto"`),
		"echo":      api.Unsupported("a chat's prompt is not echoed; /apply-template returns it", `false`),
		"documents": api.Unsupported("give them in chat_template_kwargs", `[]`),
	})
	switch {
	case err != nil:
		return r, err
	case r.TopLogprobs > 0 && !r.Logprobs:
		return r, api.Invalid("top_logprobs", `needs "logprobs": true`)
	}
	r.NoGenerationPrompt = openReply != nil && !*openReply
	if r.Continue && openReply != nil && *openReply {
		x.Notes.Add("add_generation_prompt", "continue_final_message overrides it")
	}
	return r, nil
}

// setReasoning reads OpenRouter's way to ask for an effort, which yields to reasoning_effort.
func (r *request) setReasoning(v api.Value) error {
	var enabled *bool
	if !v.IsObject() {
		return r.setThinking(v)
	}
	err := v.Object(api.Fields{"effort": &r.Effort, "enabled": &enabled})
	if enabled != nil && (!*enabled || r.Effort == "") {
		r.Effort = api.Effort(*enabled)
	}
	return err
}

// setThinking reads DeepSeek's {"type": "enabled"}, or Ollama's true or level.
func (r *request) setThinking(v api.Value) (err error) {
	var effort string
	switch {
	case v.IsObject():
		err = v.Object(api.Fields{"type": api.OneOf(&effort, "enabled", "adaptive", "disabled")})
		effort = api.Effort(effort != "disabled")
	case v.IsString():
		err = v.Into(&effort)
	default:
		var enabled bool
		err = v.Into(&enabled)
		effort = api.Effort(enabled)
	}
	if r.Effort == "" {
		r.Effort = effort
	} else if r.Effort != effort {
		v.Notes.Add(v.Path, "reasoning_effort overrides it")
	}
	return err
}

// setReasoningFormat reads llama-server's choice of where the reasoning goes.
func (r *request) setReasoningFormat(v api.Value) error {
	var format string
	err := api.OneOf(&format, "auto", "deepseek", "parsed", "none", "raw")(v)
	r.RawReasoning = format == "none" || format == "raw"
	return err
}

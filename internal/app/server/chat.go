package server

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// chatRequest is the body of POST /v1/chat/completions.
type chatRequest struct {
	request
	conversation chat.Request
	toolbox      toolbox
	effort       string
	asksToThink  bool // it sets enable_thinking
}

func (s *Server) chatCompletions(x *exchange) error {
	r, err := s.parseChat(x)
	if err != nil {
		return err
	}
	leave, err := s.admit(x)
	if err != nil {
		return err
	}
	defer leave()

	size := 0
	for _, message := range r.conversation.Messages {
		size += len(message.Content)
	}
	if err := s.runner.CheckLength(size); err != nil {
		return err
	}
	prompt, err := s.runner.Template.Encode(s.runner.Tokenizer, r.conversation)
	if err != nil {
		return invalid("messages", "%v", err)
	}
	format := s.runner.Template.Format()
	if err := s.constrain(r, format, prompt); err != nil {
		return err
	}
	r.Prompt, r.Reply = prompt.Tokens, !r.conversation.Continue
	j := job{request: &r.request, idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk"}
	j.addChoices(func(generation engine.Request) composer {
		return &chatComposer{
			generation: generation, vocabulary: s.runner.Tokenizer, oneCall: !r.toolbox.parallel,
			parser: s.runner.Template.NewParser(prompt, r.toolbox.offered()),
		}
	})
	return s.generate(x, &j)
}

func (s *Server) parseChat(x *exchange) (*chatRequest, error) {
	r := &chatRequest{toolbox: toolbox{choice: "auto", parallel: true}}
	c := &r.conversation
	var openReply *bool
	err := s.parse(x, &r.request, fields{
		"messages": func(v value) error { return v.each(r.addMessage) },
		"tools": func(v value) error {
			c.Tools = v.raw
			return v.each(r.toolbox.add)
		},
		"tool_choice": r.toolbox.setChoice, "parallel_tool_calls": &r.toolbox.parallel,
		"logprobs": &r.Logprobs, "top_logprobs": between(&r.TopLogprobs, 0, maxTopLogprobs),
		"chat_template_kwargs": rawObject(&c.Kwargs), "reasoning_effort": &r.effort,
		"add_generation_prompt": &openReply, "continue_final_message": &c.Continue,
		"modalities": only([]any{"text"}, "this server writes only text"),
	})
	switch {
	case err != nil:
		return nil, err
	case len(c.Messages) == 0:
		return nil, invalid("messages", "give at least one message")
	case r.TopLogprobs > 0 && !r.Logprobs:
		return nil, invalid("top_logprobs", `needs "logprobs": true`)
	case s.runner.Template == nil:
		return nil, invalid("messages",
			"this model has no chat template; use /v1/completions, or start the server with --chat-template-file")
	}
	c.NoGenerationPrompt = openReply != nil && !*openReply
	if c.Continue && openReply != nil && *openReply {
		r.ignore("add_generation_prompt", "continue_final_message overrides it")
	}
	if !r.toolbox.offered() {
		c.Tools = nil
	}
	if system, role := s.config.Defaults.System, c.Messages[0].Role; system != nil && role != "system" && role != "developer" {
		c.Messages = slices.Insert(c.Messages, 0, chat.Message{Role: "system", Content: *system})
	}
	format := s.runner.Template.Format()
	if err := r.settleThinking(format); err != nil {
		return nil, err
	}
	return r, r.toolbox.check(format.Calls)
}

// settleThinking turns reasoning_effort into the control that the template has: that same variable if it has
// channels, and otherwise enable_thinking.
func (r *chatRequest) settleThinking(format chat.Format) (err error) {
	kwargs := map[string]json.RawMessage{}
	if r.conversation.Kwargs != nil {
		if err := json.Unmarshal(r.conversation.Kwargs, &kwargs); err != nil {
			return err
		}
	}
	given, isGiven := kwargs["enable_thinking"]
	switch {
	case r.effort == "":
	case format.Channels.Known() && kwargs["reasoning_effort"] != nil:
		r.ignore("reasoning_effort", "chat_template_kwargs overrides it")
	case format.Channels.Known() && !slices.Contains([]string{"low", "medium", "high"}, r.effort):
		return invalid("reasoning_effort", "this model has no effort %.40q; use low, medium or high", r.effort)
	case format.Channels.Known():
		kwargs["reasoning_effort"] = fmt.Appendf(nil, "%q", r.effort)
		r.conversation.Kwargs, err = json.Marshal(kwargs)
	case !format.Reasoning.Known():
		r.ignore("reasoning_effort", "this model does not reason")
	case isGiven:
		r.ignore("reasoning_effort", "enable_thinking overrides it")
	default:
		given = fmt.Append(nil, r.effort != "none")
		kwargs["enable_thinking"] = given
		r.conversation.Kwargs, err = json.Marshal(kwargs)
	}
	r.asksToThink = format.Reasoning.Known() && string(given) == "true"
	return err
}

// constrain gives the request the grammar that its response_format and tool_choice call for, if any.
func (s *Server) constrain(r *chatRequest, format chat.Format, prompt chat.Prompt) (err error) {
	var form grammar.Form
	param, tools := "response_format", &r.toolbox
	switch {
	case tools.choice == "required":
		if r.format != nil {
			r.ignore("response_format", "tool_choice requires a call")
		}
		param, form = "tools", tools.calls(format.Calls)
	case r.format != nil && tools.offered():
		form = grammar.Choice(runner.Answer(format.Channels, *r.format), tools.calls(format.Calls))
	case r.format != nil:
		form = runner.Answer(format.Channels, *r.format)
	default:
		if tools.offered() && slices.ContainsFunc(tools.tools, func(t tool) bool { return t.strict }) {
			r.ignore("strict", "arguments are held to their schema only when tool_choice requires a call")
		}
		return nil
	}
	if r.conversation.Continue {
		return invalid("continue_final_message", "a reply that is held to a schema must start afresh")
	}
	marks := s.runner.Template.Format().Reasoning
	thought := grammar.Sequence(grammar.Until(marks.End), grammar.Space())
	if prompt.Reasoning {
		form = grammar.Sequence(thought, form)
	} else if r.asksToThink {
		form = grammar.Sequence(grammar.Optional(grammar.Sequence(grammar.Literal(marks.Start), thought)), form)
	}
	if r.Grammar, err = s.runner.Constrain(runner.AfterAnalysis(format.Channels, form)); err != nil {
		return invalid(param, "%v", err)
	}
	return nil
}

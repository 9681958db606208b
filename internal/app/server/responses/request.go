package responses

import (
	"encoding/json"

	"github.com/lockstep/lockstep/internal/app/server/api"
)

type request struct {
	api.Request
	echo settings

	system  []string        // the instructions, and then each message of the system or the developer
	allowed map[string]bool // by tool_choice, and whether each is among the tools; nil allows all
	tools   map[string]tool // by the names that the model knows
}

const sendEverything = "this server stores nothing; send the whole conversation as input, with the output of each earlier response"

func parse(x *api.Exchange) (*request, error) {
	r := &request{tools: map[string]tool{}, echo: settings{
		Tools: []json.RawMessage{}, ToolChoice: []byte(`"auto"`), Metadata: []byte(`{}`), Truncation: "disabled",
	}}
	r.echo.Text.Format = []byte(`{"type":"text"}`)
	const neverCut = "a prompt is never cut; shorten it yourself"
	err := x.Parse(&r.Request, r.TemplateFields(), api.Fields{
		"input": r.setInput, "instructions": &r.echo.Instructions,
		"tools": r.setTools, "tool_choice": r.setToolChoice, "parallel_tool_calls": r.SetParallelCalls,
		"max_output_tokens": r.SetMaxTokens, "max_tokens": r.SetMaxTokens, "max_completion_tokens": r.SetMaxTokens, "stop": r.SetStop,
		"include":      func(v api.Value) error { return v.Each(r.include) },
		"top_logprobs": api.Between(&r.TopLogprobs, 0, api.MaxTopLogprobs),
		"metadata":     api.RawObject(&r.echo.Metadata),
		"text":         api.Nested(api.Fields{"format": r.setFormat, "verbosity": api.Ignored("ask for a length in the instructions")}),
		"reasoning":    api.Nested(api.Fields{"effort": &r.Effort, "summary": noSummary, "generate_summary": noSummary}),

		"stream_options": api.Nested(api.Fields{"include_obfuscation": api.Ignored("events are never padded")}),
		"max_tool_calls": api.Ignored("it counts a server's own tools, and this one has none"),

		"previous_response_id": api.Unsupported(sendEverything, `""`), "conversation": api.Unsupported(sendEverything, `""`),
		"prompt":     api.Unsupported("this server stores no prompts; send the text as instructions and input"),
		"background": api.Unsupported("this server stores nothing to fetch later; wait for the response, or stream it", `false`),
		"truncation": api.Unsupported(neverCut, `"disabled"`), "context_management": api.Unsupported(neverCut, `[]`),
		"messages": inChat("input"), "response_format": inChat("text.format"), "json_schema": inChat("text.format"),
		"reasoning_effort": inChat("reasoning.effort"),
		"n":                api.Unsupported("a response is one reply; /v1/chat/completions gives several", `1`),
	})
	if err != nil {
		return nil, err
	}
	if r.TopLogprobs > 0 && !r.Logprobs {
		x.Notes.Add("top_logprobs", "include does not list "+includeLogprobs)
		r.TopLogprobs = 0
	}
	r.RawReasoning = false // it has an item of its own
	r.putSystemFirst()
	return r, r.checkAllowed()
}

var noSummary = api.Ignored("the reasoning comes whole, as its item's content")

func inChat(counterpart string) func(api.Value) error {
	return api.Unsupported("this belongs to /v1/chat/completions; here it is " + counterpart)
}

const includeLogprobs = "message.output_text.logprobs"

func (r *request) include(v api.Value) error {
	var name string
	err := v.Into(&name)
	if name == includeLogprobs {
		r.Logprobs = true
	} else {
		v.Notes.Add(v.Path, "only "+includeLogprobs+" adds to a response")
	}
	return err
}

func (r *request) setFormat(v api.Value) error {
	var kind string
	r.echo.Text.Format = v.Raw
	err := v.Object(api.Fields{
		"type": api.OneOf(&kind, "text", "json_object", "json_schema"), "schema": r.SetSchema,
		"name":        new(string),
		"strict":      new(bool), // a schema always holds
		"description": api.Ignored("the model does not see the schema; describe the reply in a message"),
	})
	switch {
	case err != nil:
		return err
	case kind == "":
		return v.Missing("type", "use text, json_object or json_schema")
	case kind == "json_schema" && r.Schema == nil:
		return v.Missing("schema", "give one, or use the type json_object")
	case kind == "text" && r.Schema != nil:
		return api.Invalid(v.Path+".type", "is text, but there is a schema; use json_schema")
	case kind == "json_object" && r.Schema == nil:
		r.Schema = []byte(api.AnyObject)
	}
	return nil
}

// settings returns the request as a response repeats it.
func (r *request) settings() settings {
	s := r.echo
	s.Temperature, s.TopP, s.TopLogprobs, s.Parallel = r.Sampling.Temperature, r.Sampling.TopP, r.TopLogprobs, !r.OneCall
	if r.MaxTokens >= 0 {
		s.MaxTokens = &r.MaxTokens
	}
	if r.Effort != "" {
		s.Reasoning.Effort = &r.Effort
	}
	return s
}

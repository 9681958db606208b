package anthropic

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

type request struct {
	api.Request
	thinking, effort, display string
}

func parse(x *api.Exchange) (*request, error) {
	r := new(request)
	var c conversation
	oneServer := api.Ignored("there is one server, with one speed")
	err := x.Parse(&r.Request, r.TemplateFields(), api.Fields{
		"system": c.readSystem, "messages": func(v api.Value) error { return v.Each(c.readTurn) },
		"max_tokens": r.SetMaxTokens, "stop_sequences": r.SetStop,
		"tools": func(v api.Value) error { return v.Each(r.addTool) }, "tool_choice": r.setToolChoice,
		"thinking": r.setThinking, "output_format": r.setFormat,
		"output_config": api.Nested(api.Fields{
			"format": r.setFormat, "effort": api.OneOf(&r.effort, "low", "medium", "high", "xhigh", "max"),
		}),

		"cache_control": api.CacheControl, "speed": oneServer, "inference_geo": oneServer, "container": noServerTools,
		"context_management": api.Ignored("nothing is ever cut from a prompt"),
		"thread":             api.Unsupported("the server keeps no conversations; send every message each time"),
	})
	switch {
	case err != nil:
		return nil, err
	case len(c.turns) == 0:
		return nil, api.Invalid("messages", "give at least one message")
	}
	r.Messages = c.messages()
	last := r.Messages[len(r.Messages)-1]
	r.Continue = last.Role == "assistant" && last.ToolCalls == nil
	r.Effort = r.chooseEffort(x)
	return r, nil
}

func (r *request) setThinking(v api.Value) error {
	err := v.Object(api.Fields{
		"type":          api.OneOf(&r.thinking, "enabled", "adaptive", "between_tools", "disabled"),
		"display":       &r.display,
		"budget_tokens": api.Ignored("only max_tokens bounds the reasoning"),
	})
	if err == nil && r.thinking == "" {
		return v.Missing("type", "use enabled, adaptive or disabled")
	}
	if r.thinking == "between_tools" {
		v.Notes.Add(v.Path+".type", "between_tools is taken as adaptive")
	}
	if !slices.Contains([]string{"", "summarized", "omitted"}, r.display) {
		v.Notes.Add(v.Path+".display", "the reasoning is shown whole unless this is omitted")
	}
	return err
}

// chooseEffort takes the nearest that the model has, since agents ask for one whatever the model.
func (r *request) chooseEffort(x *api.Exchange) string {
	const field = "output_config.effort"
	graded := x.Model.HasEfforts()
	switch {
	case r.effort == "":
	case r.thinking == "disabled":
		x.Notes.Add(field, "thinking is disabled")
	case !graded:
		x.Notes.Add(field, "this model has no levels of effort")
	case r.effort == "xhigh" || r.effort == "max":
		x.Notes.Add(field, "this model's greatest effort is high")
		return "high"
	default:
		return r.effort
	}
	switch {
	case r.thinking == "":
		return ""
	case r.thinking == "disabled" && graded:
		x.Notes.Add("thinking", "this model always reasons, so it gets the effort low")
		return "low"
	}
	return api.Effort(r.thinking != "disabled")
}

func (r *request) setFormat(v api.Value) error {
	err := v.Object(api.Fields{"type": api.OneOf(new(string), "json_schema"), "schema": r.SetSchema})
	if err == nil && r.Schema == nil {
		return v.Missing("schema", "give a JSON schema")
	}
	return err
}

var noServerTools = api.Ignored("this server runs no tools of its own")

func (r *request) addTool(v api.Value) error {
	kind, err := v.Type()
	if err != nil {
		return err
	}
	if cmp.Or(kind, "custom") != "custom" {
		v.Notes.Add(v.Path, "the model is not offered Anthropic's own tools; only those with an input_schema")
		return nil
	}
	var f api.Function
	err = v.Object(api.Fields{
		"type": new(string), "name": &f.Name, "description": &f.Description,
		"input_schema": api.RawObject(&f.Parameters), "strict": &f.Strict,

		"cache_control": api.CacheControl, "allowed_callers": noServerTools,
		"defer_loading":         api.Ignored("every tool is in the prompt"),
		"eager_input_streaming": api.Ignored("a call is sent once it is whole"),
		"input_examples":        api.Ignored("chat templates have no place for them; put them in the description"),
	})
	switch {
	case err != nil:
		return err
	case f.Parameters == nil:
		return v.Missing("input_schema", `for a tool without input, give {"type": "object"}`)
	}
	return r.AddFunction(v, f)
}

func (r *request) setToolChoice(v api.Value) error {
	var kind string
	err := v.Object(api.Fields{
		"type": api.OneOf(&kind, "auto", "any", "tool", "none"), "name": &r.ToolName, "disable_parallel_tool_use": &r.OneCall,
	})
	switch {
	case err != nil:
		return err
	case kind == "":
		return v.Missing("type", "use auto, any, tool or none")
	case kind == "tool" && r.ToolName == "":
		return v.Missing("name", "")
	case kind != "tool" && r.ToolName != "":
		return v.Refuse(`a name needs the type "tool"`)
	}
	r.ToolChoice = map[string]turn.ToolChoice{"auto": turn.Auto, "any": turn.Required, "tool": turn.Required, "none": turn.None}[kind]
	return nil
}

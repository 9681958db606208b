package openai

import (
	"encoding/json"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// ReadTools offers a list of functions. Their members keep their order, since it shows in the prompt.
func ReadTools(v api.Value, r *api.Request) error {
	return v.Each(func(v api.Value) error {
		var f api.Function
		var function json.RawMessage
		inner := api.Fields{"name": &f.Name, "description": &f.Description, "parameters": api.RawObject(&f.Parameters), "strict": &f.Strict}
		outer := api.Fields{
			"type": api.OneOf(new(string), "function"),
			"function": func(v api.Value) (err error) {
				if err = v.Object(inner); err == nil {
					function, err = v.Known(inner, nil)
				}
				return err
			},
		}
		if err := v.Object(outer); err != nil {
			return err
		}
		tool, err := v.Known(outer, map[string]json.RawMessage{"function": function})
		if err != nil {
			return err
		}
		v.Path += ".function"
		return r.AddTool(v, f.Name, tool)
	})
}

func (r *request) setToolChoice(v api.Value) error {
	if !v.IsObject() {
		return api.OneOf(&r.ToolChoice, turn.Auto, turn.None, turn.Required)(v)
	}
	r.ToolChoice = turn.Required
	err := v.Object(api.Fields{"type": api.OneOf(new(string), "function"), "function": api.Nested(api.Fields{"name": &r.ToolName})})
	if err == nil && r.ToolName == "" {
		return v.Missing("function.name", "")
	}
	return err
}

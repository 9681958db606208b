package api

import (
	"encoding/json"
	"slices"
)

// TemplateFields are the variables of the chat template, for the routes that have a conversation.
func (r *Request) TemplateFields() Fields {
	return Fields{"chat_template_kwargs": RawObject(&r.Kwargs), "enable_thinking": r.setThinking}
}

// setThinking comes after chat_template_kwargs, since fields are read in the order of their names.
func (r *Request) setThinking(v Value) error {
	if err := v.Into(new(bool)); err != nil {
		return err
	}
	kwargs := map[string]json.RawMessage{}
	if r.Kwargs != nil {
		if err := json.Unmarshal(r.Kwargs, &kwargs); err != nil {
			return err
		}
	}
	if given := kwargs["enable_thinking"]; given == nil {
		kwargs["enable_thinking"] = v.Raw
	} else if !slices.Equal(given, v.Raw) {
		v.Notes.Add(v.Path, "chat_template_kwargs overrides it")
	}
	var err error
	r.Kwargs, err = json.Marshal(kwargs)
	return err
}

// Effort is the one for a request that only turns reasoning on or off.
func Effort(on bool) string {
	if on {
		return "medium"
	}
	return "none"
}

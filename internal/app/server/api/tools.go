package api

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// Function is a tool, in the form that chat templates know.
type Function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

// AddFunction offers a function that was read from v.
func (r *Request) AddFunction(v Value, f Function) error {
	tool, err := json.Marshal(struct {
		Type     string   `json:"type"`
		Function Function `json:"function"`
	}{"function", f})
	if err != nil {
		return err
	}
	return r.AddTool(v, f.Name, tool)
}

// AddTool offers the function that v names, as the template is to see it.
func (r *Request) AddTool(v Value, name string, tool json.RawMessage) error {
	switch {
	case len(r.toolNames) == maxTools:
		return Invalid("tools", "the limit is %d tools", maxTools)
	case !turn.IsToolName(name):
		return Invalid(v.Path+".name", turn.ToolNameRule)
	case slices.Contains(r.toolNames, name):
		return Invalid(v.Path+".name", "another tool is named %s", name)
	}
	if r.toolNames = append(r.toolNames, name); r.Tools == nil {
		r.Tools = []byte("[")
	} else {
		r.Tools[len(r.Tools)-1] = ','
	}
	r.Tools = append(append(r.Tools, tool...), ']')
	return nil
}

// SetParallelCalls reads whether a reply may hold several calls.
func (r *Request) SetParallelCalls(v Value) error {
	var parallel bool
	err := v.Into(&parallel)
	r.OneCall = !parallel
	return err
}

// Known returns an object without its unknown members, which must not reach the prompt. The others keep their order,
// and those that have a replacement take that.
func (v Value) Known(known Fields, replacements map[string]json.RawMessage) (json.RawMessage, error) {
	decoder := json.NewDecoder(bytes.NewReader(v.Raw))
	var members [][]byte
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var key json.Token
		var member json.RawMessage
		if key, err = decoder.Token(); err == nil {
			err = decoder.Decode(&member)
		}
		name, _ := key.(string)
		if replacement := replacements[name]; replacement != nil {
			member = replacement
		}
		if known[name] != nil || string(member) == "null" {
			quoted, _ := json.Marshal(name) // a string always has a form
			members = append(members, slices.Concat(quoted, []byte(":"), member))
		}
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), err
}

package responses

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// tool is a function as the client knows it. Chat templates have neither namespaces nor custom tools, which take free
// text, so the model sees a longer name, and a function of one string.
type tool struct {
	namespace, name string
	custom          bool
}

func (t tool) flatName() string {
	if t.namespace == "" {
		return t.name
	}
	return t.namespace + "__" + t.name
}

// setTools comes after setToolChoice, since fields are read in the order of their names.
func (r *request) setTools(v api.Value) error {
	return v.Each(func(v api.Value) error {
		kind, err := v.Type()
		switch {
		case err != nil:
			return err
		case strings.HasPrefix(kind, "web_search"): // agents offer these two unasked, and work without them
			v.Notes.Add(v.Path, "this server cannot search the web, so the model is not told of web_search")
			return nil
		case kind == "tool_search":
			v.Notes.Add(v.Path, "the model is told of every function at once, and not of tool_search")
			return nil
		}
		r.echo.Tools = append(r.echo.Tools, v.Raw)
		if kind == "namespace" {
			return r.addNamespace(v)
		}
		return r.addTool(v, "", "")
	})
}

func (r *request) addNamespace(v api.Value) error {
	var name, description string
	return v.Object(api.Fields{
		"type": new(string), "name": &name, "description": &description,
		"tools": func(list api.Value) error {
			if !turn.IsToolName(name) {
				return api.Invalid(v.Path+".name", turn.ToolNameRule)
			}
			return list.Each(func(v api.Value) error { return r.addTool(v, name, description) })
		},
	})
}

func (r *request) addTool(v api.Value, namespace, preface string) error {
	kind, err := v.Type()
	if err != nil {
		return err
	}
	t := tool{namespace: namespace, custom: kind == "custom"}
	var f api.Function
	fields := api.Fields{
		"type": new(string), "name": &t.name, "description": &f.Description,
		"defer_loading": api.Ignored("the model is told of every function at once"),
		"function":      api.Unsupported("here a function's name and parameters stand beside its type"),
	}
	switch kind {
	case "function":
		fields["parameters"], fields["strict"] = api.RawObject(&f.Parameters), &f.Strict
	case "custom":
		f.Parameters = inputSchema("")
		fields["format"] = func(v api.Value) error {
			description, err := describeFormat(v)
			f.Parameters = inputSchema(description)
			return err
		}
	default:
		return v.Refuse("the type %.40q is not supported; offer a function or a custom tool, and run it yourself", kind)
	}
	if err := v.Object(fields); err != nil {
		return err
	}
	if t.name == "" {
		return v.Missing("name", "")
	}
	f.Name, f.Description = t.flatName(), paragraphs([]string{preface, f.Description})
	if r.allowed != nil {
		if _, allowed := r.allowed[f.Name]; !allowed {
			return nil
		}
		r.allowed[f.Name] = true
	}
	r.tools[f.Name] = t
	return r.AddFunction(v, f)
}

func describeFormat(v api.Value) (string, error) {
	var syntax, definition string
	err := v.Object(api.Fields{"type": api.OneOf(new(string), "text", "grammar"), "syntax": &syntax, "definition": &definition})
	if definition == "" {
		return "", err
	}
	v.Notes.Add(v.Path, "the model is shown the grammar, but is not held to it")
	return fmt.Sprintf(" It follows this %s grammar:\n%s", syntax, definition), err
}

func inputSchema(description string) json.RawMessage {
	return fmt.Appendf(nil, `{"type":"object","properties":{"input":{"type":"string","description":%s}},"required":["input"]}`,
		quote("The tool's whole input, as plain text."+description))
}

func wrapInput(input string) string { return `{"input": ` + quote(input) + "}" }

// unwrapInput returns arguments of any other form as they are, for the tool to complain of.
func unwrapInput(arguments string) string {
	var members map[string]any
	if json.Unmarshal([]byte(arguments), &members) == nil && len(members) == 1 {
		if input, ok := members["input"].(string); ok {
			return input
		}
	}
	return arguments
}

// quote leaves < and > alone, as a model does.
func quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always has a form
	return strings.TrimSpace(quoted.String())
}

func (r *request) setToolChoice(v api.Value) error {
	if r.echo.ToolChoice = v.Raw; !v.IsObject() {
		return api.OneOf(&r.ToolChoice, turn.Auto, turn.None, turn.Required)(v)
	}
	kind, err := v.Type()
	if err != nil || kind != "allowed_tools" {
		r.ToolChoice = turn.Required
		r.ToolName, err = readToolName(v)
		return err
	}
	r.allowed = map[string]bool{}
	allow := func(v api.Value) error {
		name, err := readToolName(v)
		r.allowed[name] = false
		return err
	}
	return v.Object(api.Fields{
		"type": new(string), "mode": api.OneOf(&r.ToolChoice, turn.Auto, turn.Required),
		"tools": func(v api.Value) error { return v.Each(allow) },
	})
}

func readToolName(v api.Value) (string, error) {
	var t tool
	err := v.Object(api.Fields{"type": api.OneOf(new(string), "function", "custom"), "name": &t.name, "namespace": &t.namespace})
	if err == nil && t.name == "" {
		err = v.Missing("name", "")
	}
	return t.flatName(), err
}

func (r *request) checkAllowed() error {
	for _, name := range slices.Sorted(maps.Keys(r.allowed)) {
		if !r.allowed[name] {
			return api.Invalid("tool_choice", "no tool is named %.128q", name)
		}
	}
	return nil
}

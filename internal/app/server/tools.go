package server

import (
	"encoding/json"
	"regexp"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// toolbox is the functions that a request offers, and how the model must use them.
type toolbox struct {
	tools    []tool
	choice   string // "auto", "none" or "required"
	named    string // the one function that is required, if any
	parallel bool
}

type tool struct {
	name       string
	parameters json.RawMessage
	strict     bool
}

// toolName admits only names that need no escaping in JSON or a prompt.
var toolName = regexp.MustCompile(`^[\w.:/-]{1,128}$`)

func (b *toolbox) add(v value) error {
	var t tool
	err := v.object(fields{
		"type": oneOf(new(string), "function"),
		"function": nested(fields{
			"name": &t.name, "description": new(string), "parameters": rawObject(&t.parameters), "strict": &t.strict,
		}),
	})
	switch {
	case err != nil:
		return err
	case len(b.tools) == maxTools:
		return invalid("tools", "the limit is %d tools", maxTools)
	case !toolName.MatchString(t.name):
		return invalid(v.path+".function.name", "give a name of up to 128 letters, digits, dots, dashes and underscores")
	case b.has(t.name):
		return invalid(v.path+".function.name", "another tool is named %s", t.name)
	}
	b.tools = append(b.tools, t)
	return nil
}

func (b *toolbox) has(name string) bool {
	return slices.ContainsFunc(b.tools, func(t tool) bool { return t.name == name })
}

func (b *toolbox) setChoice(v value) error {
	if !v.isObject() {
		return oneOf(&b.choice, "auto", "none", "required")(v)
	}
	b.choice = "required"
	err := v.object(fields{"type": oneOf(new(string), "function"), "function": nested(fields{"name": &b.named})})
	if err == nil && b.named == "" {
		return invalid(v.path+".function.name", "is missing")
	}
	return err
}

// offered reports whether the model is told of the tools, and may call them.
func (b *toolbox) offered() bool { return len(b.tools) > 0 && b.choice != "none" }

func (b *toolbox) check(format chat.CallFormat) error {
	switch {
	case b.choice == "required" && len(b.tools) == 0:
		return invalid("tool_choice", "a call is required, but there are no tools")
	case b.named != "" && !b.has(b.named):
		return invalid("tool_choice", "no tool is named %.128q", b.named)
	case b.offered() && !format.Known():
		return invalid("tools", "this model's chat template has no tool calls in Llama 3's, Qwen's or gpt-oss's form; "+
			"use a model that has, or start the server with --chat-template-file")
	}
	return nil
}

// calls is the form of a reply that consists of calls, each with arguments that fit its function's schema.
func (b *toolbox) calls(format chat.CallFormat) grammar.Form {
	var options []grammar.Form
	for _, t := range b.tools {
		if b.named != "" && t.name != b.named {
			continue
		}
		arguments := grammar.Literal("{}")
		if t.parameters != nil {
			arguments = grammar.SchemaOf("the tool "+t.name, asObjectSchema(t.parameters))
		}
		before, after := format.Around(t.name)
		options = append(options, grammar.Sequence(grammar.Literal(before), arguments, grammar.Literal(after)))
	}
	call := grammar.Choice(options...)
	if b.parallel && b.named == "" && format.Parallel {
		return grammar.Repeat(call, grammar.Literal("\n"))
	}
	return call
}

// asObjectSchema adds the type that a schema of parameters may leave unsaid.
func asObjectSchema(schema json.RawMessage) []byte {
	var keywords map[string]json.RawMessage
	if json.Unmarshal(schema, &keywords) != nil || keywords["type"] != nil || keywords["$ref"] != nil {
		return schema
	}
	if len(keywords) == 0 {
		return []byte(`{"type":"object"}`)
	}
	return slices.Concat([]byte(`{"type":"object",`), schema[1:])
}

package turn

import (
	"encoding/json"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/grammar"
)

// calls is the form of a reply that consists of calls, each with arguments that fit its function's schema.
func (p *plan) calls() grammar.Form {
	var options []grammar.Form
	for _, t := range p.tools {
		if p.ToolName != "" && t.Name != p.ToolName {
			continue
		}
		arguments := grammar.Literal("{}")
		if t.Parameters != nil {
			arguments = grammar.SchemaOf("the tool "+t.Name, asObjectSchema(t.Parameters))
		}
		before, after := p.format.Calls.Around(t.Name)
		options = append(options, grammar.Sequence(grammar.Literal(before), arguments, grammar.Literal(after)))
	}
	call := grammar.Choice(options...)
	if !p.OneCall && p.ToolName == "" && p.format.Calls.Parallel {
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

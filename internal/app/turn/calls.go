package turn

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/decode/grammar"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// calls is the form of a reply that consists of calls, each with arguments that fit its function's schema.
func (p *plan) calls() grammar.Form {
	tools := slices.DeleteFunc(slices.Clone(p.tools), func(t tool) bool { return p.ToolName != "" && t.Name != p.ToolName })
	return p.callSyntax().list(tools, "")
}

// callSyntax makes the forms of calls.
type callSyntax struct{ chat.CallFormat }

// callSyntax returns the model's syntax, as far as this reply may use it. It stops before an end token.
func (p *plan) callSyntax() callSyntax {
	c, vocabulary := p.format.Calls, p.model.Tokenizer()
	c.Parallel = c.Parallel && !p.OneCall && p.ToolName == ""
	for _, id := range vocabulary.Ends() {
		end := string(vocabulary.Piece(id))
		if end == "" {
			continue
		}
		c.Close, _, _ = strings.Cut(c.Close, end)
		if strings.Contains(c.Tail+c.Separator, end) {
			c.Parallel, c.Close = false, ""
			c.Tail, _, _ = strings.Cut(c.Tail, end)
		}
	}
	return callSyntax{c}
}

// list is some calls from Open to Close, but for a start that has been written already.
func (c callSyntax) list(tools []tool, written string) grammar.Form {
	open, inOpen := strings.CutPrefix(c.Open, written)
	head := c.Head
	if !inOpen {
		open, head = "", strings.TrimPrefix(c.Open+c.Head, written)
	}
	var options []grammar.Form
	for _, t := range tools {
		options = append(options, grammar.Sequence(filled(head, t.Name), c.arguments(t), filled(c.Tail, t.Name)))
	}
	calls := grammar.Choice(options...)
	if c.Parallel && inOpen {
		calls = grammar.Repeat(calls, grammar.Literal(c.Separator))
	}
	return grammar.Sequence(filled(open, ""), calls, filled(c.Close, ""))
}

// filled is a pattern with a function's name in it, and with any id and number.
func filled(pattern, name string) grammar.Form {
	const digits, letters = "0123456789", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	pattern = strings.ReplaceAll(pattern, chat.NameHole, name)
	i := strings.IndexAny(pattern, chat.IDHole+chat.IndexHole)
	if i < 0 {
		return grammar.Literal(pattern)
	}
	hole := grammar.Characters(digits, 1, 3)
	if pattern[i:i+1] == chat.IDHole {
		hole = grammar.Characters(digits+letters, 9, 9)
	}
	return grammar.Sequence(grammar.Literal(pattern[:i]), hole, filled(pattern[i+1:], name))
}

func (c callSyntax) arguments(t tool) grammar.Form {
	m, owner := c.Members, "the tool "+t.Name
	switch {
	case t.Parameters == nil && m.Known():
		return grammar.Sequence()
	case t.Parameters == nil:
		return grammar.Literal("{}")
	case !m.Known():
		return grammar.SchemaOf(owner, asObjectSchema(t.Parameters))
	}
	beforeKey, afterKey, _ := strings.Cut(m.Before, chat.KeyHole)
	return grammar.MembersOf(owner, asObjectSchema(t.Parameters), grammar.Notation{
		BeforeKey: beforeKey, Between: m.Between, Quote: m.Quote, NamedOnly: c.repeatsKeys(),
		Around: func(key, kind string) (before, after string) {
			holes := strings.NewReplacer(chat.KeyHole, key, chat.TypeHole, m.Types.Word(kind))
			return holes.Replace(afterKey), holes.Replace(m.After)
		},
	})
}

// repeatsKeys reports whether an argument's name is written twice, which a grammar can force only for a known name.
func (c callSyntax) repeatsKeys() bool {
	return strings.Count(c.Members.Before+c.Members.After, chat.KeyHole) > 1
}

const anyObject = `{"type":"object"}`

// asObjectSchema adds the type that a schema of parameters may leave unsaid.
func asObjectSchema(schema json.RawMessage) []byte {
	var keywords map[string]json.RawMessage
	if json.Unmarshal(schema, &keywords) != nil || keywords["type"] != nil || keywords["$ref"] != nil {
		return schema
	}
	if len(keywords) == 0 {
		return []byte(anyObject)
	}
	return slices.Concat([]byte(`{"type":"object",`), schema[1:])
}

package chat

import (
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// toolSchemas answers what a Parser asks about a request's tools. It reads them when it is first asked.
type toolSchemas struct {
	list   json.RawMessage // in OpenAI's form
	byName map[string]any
}

func (t *toolSchemas) lookup(name string) (schema any, found bool) {
	if t.byName == nil {
		type function struct {
			Name       string
			Parameters any
		}
		var tools []struct {
			function
			Function *function
		}
		_ = json.Unmarshal(t.list, &tools) // a tool that cannot be read has no schema
		t.byName = map[string]any{}
		for _, tool := range tools {
			if tool.Function != nil {
				tool.function = *tool.Function
			}
			t.byName[tool.Name] = tool.Parameters
		}
	}
	schema, found = t.byName[name]
	return schema, found
}

func (t *toolSchemas) has(name string) bool {
	_, found := t.lookup(name)
	return found
}

// satisfied reports whether a call has all the arguments that its tool requires.
func (t *toolSchemas) satisfied(name string, members []member) bool {
	schema, _ := t.lookup(name)
	keywords, _ := schema.(map[string]any)
	required, _ := keywords["required"].([]any)
	for _, key := range required {
		if !slices.ContainsFunc(members, func(m member) bool { return m.key == key }) {
			return false
		}
	}
	return true
}

// kinds is a set of JSON's types.
type kinds uint8

const (
	typeString kinds = 1 << iota
	typeInteger
	typeFraction
	typeBoolean
	typeNull
	typeArray
	typeObject
	anyType = typeObject<<1 - 1
)

var kindsByName = map[any]kinds{
	"string": typeString, "integer": typeInteger, "number": typeInteger | typeFraction, "boolean": typeBoolean,
	"null": typeNull, "array": typeArray, "object": typeObject,
}

func kindOf(value any) kinds {
	switch value := value.(type) {
	case string:
		return typeString
	case float64:
		if value == float64(int64(value)) {
			return typeInteger
		}
		return typeFraction
	case bool:
		return typeBoolean
	case []any:
		return typeArray
	case map[string]any:
		return typeObject
	}
	return typeNull
}

// valueTypes is what a schema allows of a value.
type valueTypes struct {
	kinds   kinds
	strings []string // that an enum names
}

func (v valueTypes) has(k kinds) bool { return v.kinds&k != 0 }

// read turns text without quotes into JSON. It is a string, unless it spells a value of another type that is allowed.
// Where no string is, any value that it spells will do.
func (v valueTypes) read(text string) string {
	if v.kinds != typeString && !slices.Contains(v.strings, text) {
		if value, valid := literalToJSON(text, ""); valid {
			var decoded any
			if json.Unmarshal([]byte(value), &decoded) != nil {
				decoded = 0.5 // too large a number
			}
			if !v.has(typeString) || v.has(kindOf(decoded)&^typeString) {
				return value
			}
		}
	}
	return quoteJSON(text)
}

// anyItem is the step of a path that leads into a list.
const anyItem = "\x00"

// typesOf returns what a tool allows of the value that some keys lead to.
func (t *toolSchemas) typesOf(name string, path ...string) valueTypes {
	root, _ := t.lookup(name)
	w := schemaWalk{root: root, steps: 1000}
	kinds := w.kinds(root, path)
	return valueTypes{kinds, w.strings}
}

// schemaWalk follows references and alternatives for a bounded number of steps, since they may form cycles.
type schemaWalk struct {
	root    any
	steps   int
	strings []string
}

// kinds returns the types that a schema allows at the end of a path.
func (w *schemaWalk) kinds(schema any, path []string) kinds {
	keywords, _ := schema.(map[string]any)
	if w.steps--; schema == false {
		return 0
	} else if keywords == nil || w.steps < 0 {
		return anyType
	}
	var allowed kinds
	switch {
	case len(path) == 0:
		allowed = w.ownKinds(keywords)
	case path[0] == anyItem:
		allowed = w.kinds(keywords["items"], path[1:])
	default:
		allowed = anyType
		for _, schema := range memberSchemas(keywords, path[0]) {
			allowed &= w.kinds(schema, path[1:])
		}
	}
	if ref, ok := keywords["$ref"].(string); ok {
		allowed &= w.kinds(w.resolve(ref), path)
	}
	for _, part := range asList(keywords["allOf"]) {
		allowed &= w.kinds(part, path)
	}
	for _, name := range []string{"anyOf", "oneOf"} {
		if options := asList(keywords[name]); options != nil {
			allowed &= union(options, func(option any) kinds { return w.kinds(option, path) })
		}
	}
	return allowed
}

func memberSchemas(keywords map[string]any, key string) (schemas []any) {
	if properties, _ := keywords["properties"].(map[string]any); properties[key] != nil {
		return []any{properties[key]}
	}
	patterns, _ := keywords["patternProperties"].(map[string]any)
	for _, pattern := range slices.Sorted(maps.Keys(patterns)) {
		if matches, _ := regexp.MatchString(pattern, key); matches {
			schemas = append(schemas, patterns[pattern])
		}
	}
	if schemas == nil {
		return []any{keywords["additionalProperties"]}
	}
	return schemas
}

func (w *schemaWalk) ownKinds(keywords map[string]any) kinds {
	allowed := anyType
	if names := asList(keywords["type"]); names != nil {
		allowed = union(names, func(name any) kinds {
			text, _ := name.(string)
			return kindsByName[text]
		})
	}
	if keywords["nullable"] == true {
		allowed |= typeNull
	}
	constants := asList(keywords["enum"])
	if constant, given := keywords["const"]; given {
		constants = []any{constant}
	}
	if constants == nil {
		return allowed
	}
	return allowed & union(constants, func(constant any) kinds {
		if text, ok := constant.(string); ok {
			w.strings = append(w.strings, text)
		}
		return kindOf(constant)
	})
}

func (w *schemaWalk) resolve(ref string) any {
	ref, _ = url.PathUnescape(ref)
	at := w.root
	for _, step := range strings.Split(ref, "/")[1:] {
		switch parent := at.(type) {
		case map[string]any:
			at = parent[strings.NewReplacer("~1", "/", "~0", "~").Replace(step)]
		case []any:
			if i, err := strconv.Atoi(step); err == nil && 0 <= i && i < len(parent) {
				at = parent[i]
			}
		}
	}
	return at
}

func asList(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}

func union(items []any, of func(any) kinds) (all kinds) {
	for _, item := range items {
		all |= of(item)
	}
	return all
}

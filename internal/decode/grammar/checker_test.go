package grammar

import (
	"bytes"
	"encoding/json"
	"math/big"
	"net/mail"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// This file is a JSON schema validator, written from the specification. It shares no code with the compiler.

func decode(text []byte) (v any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	decoder.UseNumber()
	return v, decoder.Decode(&v)
}

// satisfies reports whether text is UTF-8 JSON that is valid under schema.
func satisfies(schema, text []byte) bool {
	root, schemaErr := decode(schema)
	v, err := decode(text)
	return schemaErr == nil && err == nil && json.Valid(text) && utf8.Valid(text) && checker{root}.valid(root, v)
}

type checker struct{ root any }

func (c checker) valid(schema, v any) bool {
	s, ok := schema.(map[string]any)
	if !ok {
		return schema != false
	}
	if v == nil && s["nullable"] == true {
		return true
	}
	for keyword := range s {
		if !c.holds(s, keyword, v) {
			return false
		}
	}
	switch v := v.(type) {
	case json.Number:
		return validNumber(s, v)
	case string:
		return validString(s, v)
	case []any:
		return c.validArray(s, v)
	case map[string]any:
		return c.validObject(s, v)
	}
	return true
}

// holds checks a keyword that applies to values of every type.
func (c checker) holds(s map[string]any, keyword string, v any) bool {
	list, _ := s[keyword].([]any)
	matches := func() (n int) {
		for _, option := range list {
			if c.valid(option, v) {
				n++
			}
		}
		return n
	}
	switch keyword {
	case "type":
		return slices.ContainsFunc(append(slices.Clip(list), s[keyword]), func(name any) bool { return hasType(name, v) })
	case "const":
		return same(s[keyword], v)
	case "enum":
		return slices.ContainsFunc(list, func(option any) bool { return same(option, v) })
	case "allOf":
		return matches() == len(list)
	case "anyOf":
		return matches() > 0
	case "oneOf":
		return matches() == 1
	case "not":
		return !c.valid(s[keyword], v)
	case "if":
		if c.valid(s[keyword], v) {
			return c.valid(s["then"], v)
		}
		return c.valid(s["else"], v)
	case "dependencies", "dependentRequired", "dependentSchemas":
		members, _ := v.(map[string]any)
		for name, then := range s[keyword].(map[string]any) {
			if names, ok := then.([]any); ok {
				then = map[string]any{"required": names}
			}
			if _, present := members[name]; present && !c.valid(then, v) {
				return false
			}
		}
	case "$ref":
		target := c.root
		pointer, _ := url.PathUnescape(s[keyword].(string))
		for _, step := range strings.Split(pointer, "/")[1:] {
			if items, ok := target.([]any); ok {
				i, _ := strconv.Atoi(step)
				target = items[i]
			} else {
				target = target.(map[string]any)[strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")]
			}
		}
		return c.valid(target, v)
	}
	return true
}

func rational(v any) *big.Rat {
	n, _ := v.(json.Number)
	r, _ := new(big.Rat).SetString(string(n))
	return r
}

func hasType(name, v any) bool {
	switch v.(type) {
	case nil:
		return name == "null"
	case bool:
		return name == "boolean"
	case json.Number:
		return name == "number" || name == "integer" && rational(v).IsInt()
	case string:
		return name == "string"
	case []any:
		return name == "array"
	}
	return name == "object"
}

func same(a, b any) bool {
	switch a := a.(type) {
	case json.Number:
		return a == b || rational(a) != nil && rational(b) != nil && rational(a).Cmp(rational(b)) == 0
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, same)
	case map[string]any:
		b, ok := b.(map[string]any)
		for key := range a {
			other, present := b[key]
			ok = ok && present && same(a[key], other)
		}
		return ok && len(a) == len(b)
	}
	return a == b
}

func within(s map[string]any, least, most string, n *big.Rat) bool {
	low, high := rational(s[least]), rational(s[most])
	return (low == nil || low.Cmp(n) <= 0) && (high == nil || high.Cmp(n) >= 0)
}

func validNumber(s map[string]any, v json.Number) bool {
	if step := rational(s["multipleOf"]); step != nil && !step.Quo(rational(v), step).IsInt() {
		return false
	}
	return within(s, "minimum", "maximum", rational(v)) && within(s, "exclusiveMinimum", "exclusiveMaximum", rational(v)) &&
		!same(v, s["exclusiveMinimum"]) && !same(v, s["exclusiveMaximum"]) &&
		(s["exclusiveMinimum"] != true || !same(v, s["minimum"])) && (s["exclusiveMaximum"] != true || !same(v, s["maximum"]))
}

func validString(s map[string]any, v string) bool {
	if pattern, ok := s["pattern"].(string); ok {
		if re, err := regexp.Compile(pattern); err == nil && !re.MatchString(v) { // Go lacks \uXXXX
			return false
		}
	}
	var err error
	switch s["format"] {
	case "date":
		_, err = time.Parse(time.DateOnly, v)
	case "time":
		_, err = time.Parse(time.RFC3339, "2000-01-01T"+v)
	case "date-time":
		_, err = time.Parse(time.RFC3339, v)
	case "email":
		_, err = mail.ParseAddress(v)
	case "ipv4", "ipv6":
		_, err = netip.ParseAddr(v)
	case "uri":
		_, err = url.ParseRequestURI(v)
	case "uuid", "uuid4":
		if regexp.MustCompile(`[[:xdigit:]]`).ReplaceAllString(v, "x") != "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx" {
			return false
		}
	}
	return err == nil && within(s, "minLength", "maxLength", big.NewRat(int64(utf8.RuneCountInString(v)), 1))
}

func (c checker) validArray(s map[string]any, v []any) bool {
	prefix, _ := s["prefixItems"].([]any)
	rest := s["items"]
	if tuple, ok := rest.([]any); ok {
		prefix, rest = tuple, s["additionalItems"]
	}
	contained := int64(0)
	for i, item := range v {
		if c.valid(s["contains"], item) {
			contained++
		}
		if s["uniqueItems"] == true && slices.ContainsFunc(v[:i], func(other any) bool { return same(item, other) }) {
			return false
		}
		if i < len(prefix) && !c.valid(prefix[i], item) || i >= len(prefix) && !c.valid(rest, item) {
			return false
		}
	}
	if s["contains"] != nil && (contained == 0 && s["minContains"] == nil || !within(s, "minContains", "maxContains", big.NewRat(contained, 1))) {
		return false
	}
	return within(s, "minItems", "maxItems", big.NewRat(int64(len(v)), 1))
}

func (c checker) validObject(s, v map[string]any) bool {
	properties, _ := s["properties"].(map[string]any)
	for name, member := range v {
		schema, declared := properties[name]
		patterns, _ := s["patternProperties"].(map[string]any)
		for pattern, schema := range patterns {
			if matched, _ := regexp.MatchString(pattern, name); matched {
				if declared = true; !c.valid(schema, member) {
					return false
				}
			}
		}
		if !declared {
			schema = s["additionalProperties"]
		}
		if !c.valid(schema, member) || !c.valid(s["propertyNames"], name) {
			return false
		}
	}
	required, _ := s["required"].([]any)
	return within(s, "minProperties", "maxProperties", big.NewRat(int64(len(v)), 1)) &&
		!slices.ContainsFunc(required, func(name any) bool { _, ok := v[name.(string)]; return !ok })
}

package grammar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

// types is a set of JSON types. Numbers are split in two, so that "integer" is a subset of "number".
type types uint8

const (
	typeNull types = 1 << iota
	typeBoolean
	typeInteger
	typeFraction
	typeString
	typeArray
	typeObject

	typeNumber    = typeInteger | typeFraction
	typeContainer = typeArray | typeObject
	typeAny       = typeObject<<1 - 1
)

// value is a part of a schema's JSON. It keeps the order of keys, and its own place for messages.
type value struct {
	kind     types
	text     string // a string's content, or the spelling of a number, true, false or null
	number   *big.Rat
	children []*value
	members  map[string]*value

	parent *value
	key    string // in parent: a name or an index

	lax  bool   // whether it is in the copy that is read for what a value must fail
	twin *value // the same in the other copy
}

func parseDocument(data []byte) (*value, error) {
	if len(data) > MaxSchemaBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d; shorten it", len(data), MaxSchemaBytes)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if !utf8.Valid(data) {
		return nil, errors.New("it is not UTF-8; save it as UTF-8")
	}
	var syntaxError *json.SyntaxError
	if errors.As(json.Unmarshal(data, new(json.RawMessage)), &syntaxError) {
		return nil, fmt.Errorf("it is not JSON: %w at byte %d", syntaxError, syntaxError.Offset)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	root := &value{}
	return root, root.parse(decoder, 1)
}

func (v *value) parse(decoder *json.Decoder, depth int) error {
	token, err := decoder.Token()
	switch token := token.(type) {
	case nil:
		v.kind, v.text = typeNull, "null"
	case bool:
		v.kind, v.text = typeBoolean, strconv.FormatBool(token)
	case string:
		v.kind, v.text = typeString, token
	case json.Number:
		v.kind, v.text = typeFraction, token.String()
		if v.number = parseNumber(v.text); v.number != nil && v.number.IsInt() {
			v.kind = typeInteger
		}
	case json.Delim:
		if v.kind = typeArray; token == '{' {
			v.kind, v.members = typeObject, map[string]*value{}
		}
		return v.parseChildren(decoder, depth)
	}
	return err
}

func (v *value) parseChildren(decoder *json.Decoder, depth int) error {
	if depth > maxNesting {
		return fmt.Errorf("it is nested more than %d levels deep; move parts to $defs", maxNesting)
	}
	for decoder.More() {
		child := &value{parent: v, key: strconv.Itoa(len(v.children))}
		if v.kind == typeObject {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			if child.key, _ = key.(string); v.members[child.key] != nil {
				return fmt.Errorf("%s is given twice; remove one", child.place())
			}
			v.members[child.key] = child
		}
		v.children = append(v.children, child)
		if err := child.parse(decoder, depth+1); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

// parseNumber returns a number's exact value, or nil if it is absurdly long, large or small.
func parseNumber(text string) *big.Rat {
	_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	if len(text) > 400 || len(strings.TrimLeft(exponent, "+-0")) > 3 {
		return nil
	}
	n, _ := new(big.Rat).SetString(text)
	return n
}

func (v *value) isBoolean(b bool) bool {
	return v != nil && v.kind == typeBoolean && v.text == strconv.FormatBool(b)
}

// place names a key and the JSON pointer of what holds it.
func (v *value) place() string {
	if v.parent == nil {
		return "its top level"
	}
	pointer := ""
	for holder := v.parent; holder.parent != nil; holder = holder.parent {
		pointer = fmt.Sprintf("/%.60s%s", holder.key, pointer)
	}
	return fmt.Sprintf("%.60q at %q", v.key, "#"+pointer)
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// find follows a reference such as "#/$defs/Pet" from the root, and returns nil if it leads nowhere.
func (v *value) find(reference string) *value {
	pointer, err := url.PathUnescape(reference)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		return nil
	}
	for _, step := range steps[1:] {
		if i, err := strconv.Atoi(step); err == nil && v.kind == typeArray && i >= 0 && i < len(v.children) {
			v = v.children[i]
		} else if v = v.members[pointerEscapes.Replace(step)]; v == nil {
			return nil
		}
	}
	return v
}

// spell appends v as compact JSON.
func (v *value) spell(dst []byte) []byte {
	switch v.kind {
	case typeString:
		return append(dst, quote(v.text)...)
	case typeArray, typeObject:
		brackets := "[]"
		if v.kind == typeObject {
			brackets = "{}"
		}
		dst = append(dst, brackets[0])
		for i, child := range v.children {
			if i > 0 {
				dst = append(dst, ',')
			}
			if v.kind == typeObject {
				dst = append(append(dst, quote(child.key)...), ':')
			}
			dst = child.spell(dst)
		}
		return append(dst, brackets[1])
	}
	return append(dst, v.text...)
}

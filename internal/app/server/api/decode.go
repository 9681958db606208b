package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Value is a JSON value in a request, and its place there for messages.
type Value struct {
	Path  string
	Raw   json.RawMessage
	Notes *Notes
}

// Fields says where each member of an object goes: to a pointer that json.Unmarshal can fill, or to a
// func(Value) error.
type Fields map[string]any

// Object decodes an object, in the order of its members' names. An unknown member is noted, so that no field is ever
// ignored in silence. Null counts as absent, because clients send it for whatever they have not set.
func (v Value) Object(known Fields) error {
	var members map[string]json.RawMessage
	if err := v.Into(&members); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		member := Value{strings.TrimPrefix(v.Path+"."+name, "."), members[name], v.Notes}
		if string(member.Raw) == "null" {
			continue
		}
		var err error
		switch target := known[name].(type) {
		case nil:
			v.Notes.Add(member.Path, "this field is not known")
		case func(Value) error:
			err = target(member)
		default:
			err = member.Into(target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Type returns the member that tells which of several kinds an object is, or nothing if it has none.
func (v Value) Type() (string, error) {
	var object struct{ Type string }
	err := v.Into(&object)
	return object.Type, err
}

// Each decodes the items of an array, of which there may be up to maxItems.
func (v Value) Each(decode func(Value) error) error {
	if !v.IsArray() {
		return v.Into(new([]json.RawMessage))
	}
	items := json.NewDecoder(bytes.NewReader(v.Raw))
	_, err := items.Token()
	for i := 0; err == nil && items.More(); i++ {
		if i == maxItems {
			return v.Refuse("has more than the limit of %d items; join some, or leave them out", maxItems)
		}
		item := Value{Path: fmt.Sprintf("%s[%d]", v.Path, i), Notes: v.Notes}
		if err = items.Decode(&item.Raw); err == nil {
			err = decode(item)
		}
	}
	return err
}

// Into is json.Unmarshal, with a refusal that names the field. It reads 10.0 as the integer that it is.
func (v Value) Into(target any) error {
	err := json.Unmarshal(v.Raw, target)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && strings.HasPrefix(mismatch.Value, "number ") {
		err = json.Unmarshal(stringOrNumber.ReplaceAllFunc(v.Raw, asInteger), target)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return v.Refuse("expected %s, but got %.40s", describeType(mismatch.Type), mismatch.Value)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return v.Refuse("the body is not JSON: %v, at byte %d", err, syntax.Offset)
	}
	return err
}

var stringOrNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*`)

// asInteger spells a whole number without a fraction or an exponent, where that loses no digit.
func asInteger(number []byte) []byte {
	if whole, fraction, _ := bytes.Cut(number, []byte(".")); number[0] != '"' && !bytes.ContainsAny(number, "eE") {
		if len(bytes.Trim(fraction, "0")) == 0 {
			return whole
		}
	} else if x, err := strconv.ParseFloat(string(number), 64); err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
		return strconv.AppendInt(nil, int64(x), 10)
	}
	return number
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	}
	return "a whole number in range"
}

// Refuse returns the error for this value.
func (v Value) Refuse(format string, args ...any) error { return Invalid(v.Path, format, args...) }

// Missing returns the error for a member that an object must have, with any advice.
func (v Value) Missing(name, advice string) error {
	return Invalid(strings.TrimPrefix(v.Path+"."+name, "."), "%s", strings.TrimSuffix("is missing; "+advice, "; "))
}

func (v Value) IsString() bool { return v.Raw[0] == '"' }
func (v Value) IsArray() bool  { return v.Raw[0] == '[' }
func (v Value) IsObject() bool { return v.Raw[0] == '{' }

// Strings decodes a string or an array of them.
func (v Value) Strings() (list []string, err error) {
	if v.IsString() {
		list = make([]string, 1)
		return list, v.Into(&list[0])
	}
	err = v.Into(&list)
	return list, err
}

// Between decodes a number within bounds. Like the functions below it, it returns a decoder for Fields.
func Between(target *int, least, most int) func(Value) error {
	return func(v Value) error {
		if err := v.Into(target); err != nil {
			return err
		}
		if *target < least || *target > most {
			return v.Refuse("is %d; use a number from %d to %d", *target, least, most)
		}
		return nil
	}
}

// OneOf decodes one of some names.
func OneOf[T ~string](target *T, names ...T) func(Value) error {
	return func(v Value) error {
		if err := v.Into(target); err != nil {
			return err
		}
		if !slices.Contains(names, *target) {
			return v.Refuse("%.40q is not supported; use one of %q", *target, names)
		}
		return nil
	}
}

// Nested decodes an object.
func Nested(known Fields) func(Value) error { return func(v Value) error { return v.Object(known) } }

// RawObject keeps an object as it was written, since the order of its keys shows in a prompt or a reply.
func RawObject(target *json.RawMessage) func(Value) error {
	return func(v Value) error {
		if !v.IsObject() {
			return v.Refuse("expected an object")
		}
		*target = v.Raw
		return nil
	}
}

// Unsupported refuses a field that would change the result, unless it has one of the values, as JSON, that ask for
// nothing. Front ends send every setting that they have.
func Unsupported(advice string, neutral ...string) func(Value) error {
	return func(v Value) error {
		for _, text := range neutral {
			var got, wanted any
			if v.Into(&got) == nil && json.Unmarshal([]byte(text), &wanted) == nil && reflect.DeepEqual(got, wanted) {
				return nil
			}
		}
		return v.Refuse("%s", advice)
	}
}

// Ignored accepts a field, and has the log say why it changes nothing.
func Ignored(reason string) func(Value) error {
	return func(v Value) error {
		v.Notes.Add(v.Path, reason)
		return nil
	}
}

package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// value is a JSON value in a request, and its place there for messages.
type value struct {
	path string
	raw  json.RawMessage
}

// fields says where each member of an object goes: to a pointer that json.Unmarshal can fill, or to a
// func(value) error.
type fields map[string]any

// object decodes an object strictly, so that no field is ever ignored in silence. Null counts as absent, because
// clients send it for whatever they have not set.
func (v value) object(known fields) error {
	var members map[string]json.RawMessage
	if err := v.into(&members); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		member := value{name, members[name]}
		if v.path != "" {
			member.path = v.path + "." + name
		}
		if string(member.raw) == "null" {
			continue
		}
		var err error
		switch target := known[name].(type) {
		case nil:
			err = member.refuse("this field is not supported; leave it out")
		case func(value) error:
			err = target(member)
		default:
			err = member.into(target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// each decodes the items of an array.
func (v value) each(decode func(value) error) error {
	var items []json.RawMessage
	if err := v.into(&items); err != nil {
		return err
	}
	for i, item := range items {
		if err := decode(value{fmt.Sprintf("%s[%d]", v.path, i), item}); err != nil {
			return err
		}
	}
	return nil
}

func (v value) into(target any) error {
	err := json.Unmarshal(v.raw, target)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return v.refuse("expected %s, but got %.40s", describeType(mismatch.Type), mismatch.Value)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return v.refuse("the body is not JSON: %v, at byte %d", err, syntax.Offset)
	}
	return err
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

func (v value) refuse(format string, args ...any) error { return invalid(v.path, format, args...) }

func (v value) isString() bool { return v.raw[0] == '"' }
func (v value) isArray() bool  { return v.raw[0] == '[' }
func (v value) isObject() bool { return v.raw[0] == '{' }

// strings decodes a string or an array of them.
func (v value) strings() (list []string, err error) {
	if v.isString() {
		list = make([]string, 1)
		return list, v.into(&list[0])
	}
	err = v.into(&list)
	return list, err
}

// The functions below return decoders for fields.

func between(target *int, least, most int) func(value) error {
	return func(v value) error {
		if err := v.into(target); err != nil {
			return err
		}
		if *target < least || *target > most {
			return v.refuse("is %d; use a number from %d to %d", *target, least, most)
		}
		return nil
	}
}

func oneOf(target *string, names ...string) func(value) error {
	return func(v value) error {
		if err := v.into(target); err != nil {
			return err
		}
		if !slices.Contains(names, *target) {
			return v.refuse("%.40q is not supported; use one of %q", *target, names)
		}
		return nil
	}
}

func nested(known fields) func(value) error { return func(v value) error { return v.object(known) } }

// rawObject keeps an object as it was written, since the order of its keys shows in a prompt or a reply.
func rawObject(target *json.RawMessage) func(value) error {
	return func(v value) error {
		if !v.isObject() {
			return v.refuse("expected an object")
		}
		*target = v.raw
		return nil
	}
}

// only accepts the one value of a field that asks for nothing new.
func only(wanted any, otherwise string) func(value) error {
	return func(v value) error {
		var got any
		if v.into(&got) != nil || !reflect.DeepEqual(got, wanted) {
			return v.refuse("%s", otherwise)
		}
		return nil
	}
}

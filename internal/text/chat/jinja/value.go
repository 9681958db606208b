package jinja

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Beside the types that Render takes, a value is one of these.
type (
	undefined struct{ name string }
	hugeInt   string // an integer from JSON that int64 cannot hold; it can only be printed
	function  func(r *run, a arguments) any
	namespace struct{ attributes *Dict } // the only value that a template can change
	loop      struct {
		items []any
		index int
	}
)

// Dict is a dictionary that keeps the order of its keys, as Python's does. The zero value is empty.
type Dict struct {
	keys, values []any
	index        map[any]int
}

// Set adds or replaces the entry of a key, and returns the dictionary.
func (d *Dict) Set(key string, value any) *Dict {
	d.set(Foreign(key), value)
	return d
}

// Variables returns the entries that have strings for keys.
func (d *Dict) Variables() map[string]any {
	variables := map[string]any{}
	for i, key := range d.keys {
		if name, ok := key.(Text); ok {
			variables[name.s] = d.values[i]
		}
	}
	return variables
}

// hashable returns the form of a key that Go can compare.
func hashable(key any) (any, bool) {
	switch key := key.(type) {
	case Text:
		return key.s, true
	case nil, bool, int64, float64:
		return key, true
	}
	return nil, false
}

func (d *Dict) set(key, value any) bool {
	hash, ok := hashable(key)
	if !ok {
		return false
	}
	if i, ok := d.index[hash]; ok {
		d.values[i] = value
		return true
	}
	if d.index == nil {
		d.index = map[any]int{}
	}
	d.index[hash] = len(d.keys)
	d.keys, d.values = append(d.keys, key), append(d.values, value)
	return true
}

func (r *run) put(d *Dict, key, value any) {
	r.spend(size(key)+4*stepCost, 1)
	if !d.set(key, value) {
		r.fail("%s cannot be a key", describe(key))
	}
}

func (r *run) get(d *Dict, key any) (any, bool) {
	r.spend(size(key), 1)
	hash, ok := hashable(key)
	if i, found := d.index[hash]; ok && found {
		return d.values[i], true
	}
	return nil, false
}

// pairs returns a dictionary's entries as lists of a key and a value.
func (r *run) pairs(d *Dict) []any {
	r.spend(len(d.keys), stepCost)
	pairs := make([]any, len(d.keys))
	for i, key := range d.keys {
		pairs[i] = []any{key, d.values[i]}
	}
	return pairs
}

// size is the cost of reading a value that is a string.
func size(value any) int {
	text, _ := value.(Text)
	return len(text.s)
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

// as returns a value that must be of one type.
func as[T any](r *run, value any) T {
	typed, ok := value.(T)
	if !ok {
		r.fail("expected %s, but found %s", describe(typed), describe(value))
	}
	return typed
}

func describe(value any) string {
	switch value := value.(type) {
	case nil:
		return "none"
	case undefined:
		return "the undefined value '" + value.name[:min(len(value.name), maxName)] + "'"
	case bool:
		return "a boolean"
	case int64:
		return "an integer"
	case hugeInt:
		return "an integer of more than 64 bits"
	case float64:
		return "a float"
	case Text:
		return "a string"
	case []any:
		return "a list"
	case *Dict:
		return "a dictionary"
	case function:
		return "a function"
	case namespace:
		return "a namespace"
	}
	return "a loop"
}

func truth(value any) bool {
	switch value := value.(type) {
	case nil, undefined:
		return false
	case Text:
		return value.s != ""
	case []any:
		return len(value) > 0
	case *Dict:
		return len(value.keys) > 0
	}
	n, isNumber := number(value)
	return !isNumber || n != 0
}

// integer and number count booleans as 0 and 1, as Python does.
func integer(value any) (int64, bool) {
	if b, ok := value.(bool); ok {
		if b {
			return 1, true
		}
		return 0, true
	}
	n, ok := value.(int64)
	return n, ok
}

func number(value any) (float64, bool) {
	if n, ok := integer(value); ok {
		return float64(n), true
	}
	x, ok := value.(float64)
	return x, ok
}

// items returns what a loop over a value visits. The caller must not change it.
func (r *run) items(value any) []any {
	switch value := value.(type) {
	case undefined:
		return nil
	case []any:
		return value
	case *Dict:
		return value.keys
	case Text:
		r.spend(len(value.s), stepCost)
		var characters []any
		for at, n := 0, 0; at < len(value.s); at += n {
			_, n = utf8.DecodeRuneInString(value.s[at:])
			characters = append(characters, value.Slice(at, at+n))
		}
		return characters
	}
	r.fail("cannot loop over %s", describe(value))
	return nil
}

func (r *run) length(value any) int {
	if text, ok := value.(Text); ok {
		r.spend(len(text.s), 1)
		return utf8.RuneCountInString(text.s)
	}
	return len(r.items(value))
}

func (r *run) equal(a, b any) bool {
	r.enter()
	defer r.leave()
	switch a := a.(type) {
	case nil:
		return b == nil
	case undefined:
		return is[undefined](b)
	case Text:
		return is[Text](b) && len(a.s) == size(b) && r.compare(a, b) == 0
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, r.equal)
	case *Dict:
		b, ok := b.(*Dict)
		for i := 0; ok && i < len(a.keys); i++ {
			value, found := r.get(b, a.keys[i])
			ok = found && r.equal(a.values[i], value)
		}
		return ok && len(a.keys) == len(b.keys)
	case hugeInt:
		r.spend(len(a), 1)
		return a == b
	case namespace:
		return a == b
	}
	_, aIsNumber := number(a)
	_, bIsNumber := number(b)
	return aIsNumber && bIsNumber && r.compare(a, b) == 0
}

func (r *run) compare(a, b any) int {
	r.enter()
	defer r.leave()
	x, aIsNumber := number(a)
	y, bIsNumber := number(b)
	switch {
	case is[int64](a) && is[int64](b):
		return cmp.Compare(a.(int64), b.(int64))
	case aIsNumber && bIsNumber:
		return cmp.Compare(x, y)
	case is[Text](a) && is[Text](b):
		r.spend(min(size(a), size(b))/8, 1) // comparing is far cheaper than copying
		return strings.Compare(a.(Text).s, b.(Text).s)
	case is[[]any](a) && is[[]any](b):
		return slices.CompareFunc(a.([]any), b.([]any), r.compare)
	}
	r.fail("cannot compare %s with %s", describe(a), describe(b))
	return 0
}

func (r *run) contains(container, item any) bool {
	switch container := container.(type) {
	case Text:
		r.spend(len(container.s), 1)
		return strings.Contains(container.s, as[Text](r, item).s)
	case *Dict:
		_, ok := r.get(container, item)
		return ok
	}
	return slices.ContainsFunc(r.items(container), func(other any) bool { return r.equal(item, other) })
}

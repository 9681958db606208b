package jinja

import "slices"

// attribute is value.name. As in Jinja, a method hides a key of the same name.
func (r *run) attribute(value any, name string) any {
	if method := methodOf(value, name); method != nil {
		return method
	}
	return r.item(value, Foreign(name))
}

// listMethod is owner.name.append or .pop. A list cannot change, so they work only on one in a namespace, which
// gets a new list.
func (r *run) listMethod(owner any, name, method string) any {
	value := r.attribute(owner, name)
	space, inNamespace := owner.(namespace)
	if !inNamespace || !is[[]any](value) {
		return r.attribute(value, method)
	}
	return function(func(r *run, a arguments) (result any) {
		list := as[[]any](r, r.attribute(owner, name))
		r.spend(len(list), stepCost/4)
		if method == "append" {
			list = append(slices.Clip(list), a.need(0, "object"))
		} else {
			index := as[int64](r, a.get(0, "index", int64(-1)))
			if result = r.item(list, index); is[undefined](result) {
				r.fail("pop's index is out of range")
			}
			at := (int(index) + len(list)) % len(list)
			list = slices.Concat(list[:at], list[at+1:])
		}
		r.put(space.attributes, Foreign(name), list)
		return result
	})
}

// item is value[key], which is undefined if there is none.
func (r *run) item(value, key any) any {
	name, _ := key.(Text)
	switch value := value.(type) {
	case undefined:
		r.fail("cannot look inside %s", describe(value))
	case namespace:
		if found, ok := r.get(value.attributes, key); ok {
			return found
		}
	case *Dict:
		if found, ok := r.get(value, key); ok {
			return found
		}
	case loop:
		return value.attribute(name.s)
	case []any, Text:
		if index, ok := integer(key); ok {
			length := int64(r.length(value))
			if index < 0 {
				index += length
			}
			if index < 0 || index >= length {
				return undefined{"an index out of range"}
			}
			if text, ok := value.(Text); ok {
				return characters(text, int(index), int(index)+1)
			}
			return r.items(value)[index]
		}
	}
	if method := methodOf(value, name.s); method != nil {
		return method
	}
	return undefined{name.s}
}

func (l loop) attribute(name string) any {
	after := len(l.items) - 1 - l.index
	switch {
	case name == "index0":
		return int64(l.index)
	case name == "index":
		return int64(l.index + 1)
	case name == "revindex0":
		return int64(after)
	case name == "revindex":
		return int64(after + 1)
	case name == "length":
		return int64(len(l.items))
	case name == "first":
		return l.index == 0
	case name == "last":
		return after == 0
	case name == "previtem" && l.index > 0:
		return l.items[l.index-1]
	case name == "nextitem" && after > 0:
		return l.items[l.index+1]
	case name == "cycle":
		return function(func(r *run, a arguments) any { return a.need(l.index%max(1, len(a.positional)), name) })
	}
	return undefined{name}
}

// slice is value[start:stop:stride], for a list or a string.
func (r *run) slice(value, start, stop, stride any) any {
	text, isText := value.(Text)
	if !isText {
		as[[]any](r, value)
	}
	length, by := int64(r.length(value)), int64(1)
	if stride != nil {
		if by = max(-length-1, min(as[int64](r, stride), length+1)); by == 0 {
			r.fail("the step of a slice is zero")
		}
	}
	first, last := int64(0), length // the ends, in the direction of travel
	if by < 0 {
		first, last = length-1, -1
	}
	bound := func(value any, fallback int64) int {
		if value == nil {
			return int(fallback)
		}
		index := as[int64](r, value)
		if index < 0 {
			index += length
		}
		return int(max(min(first, last), min(index, max(first, last))))
	}
	from, to := bound(start, first), bound(stop, last)
	if by == 1 && isText {
		return characters(text, from, max(from, to))
	}
	items := r.items(value)
	if by == 1 {
		return items[from:max(from, to)]
	}
	r.spend(len(items), stepCost/4)
	var chosen []any
	for i := from; by > 0 && i < to || by < 0 && i > to; i += int(by) {
		chosen = append(chosen, items[i])
	}
	if isText {
		return r.joinValues(chosen, Text{})
	}
	return chosen
}

// characters slices a text by characters, as Python does, and not by bytes.
func characters(text Text, from, to int) Text {
	start, end, i := len(text.s), len(text.s), 0
	for at := range text.s {
		if i == from {
			start = at
		}
		if i == to {
			end = at
			break
		}
		i++
	}
	return text.Slice(start, end)
}

// methodOf returns nil if a value has no such method.
func methodOf(value any, name string) function {
	switch value := value.(type) {
	case Text:
		if slices.Contains(stringMethods, name) {
			return func(r *run, a arguments) any { return r.stringMethod(name, value, a) }
		}
	case *Dict:
		return dictMethod(value, name)
	}
	return nil
}

func dictMethod(d *Dict, name string) function {
	switch name {
	case "items":
		return func(r *run, _ arguments) any { return r.pairs(d) }
	case "keys":
		return func(*run, arguments) any { return d.keys }
	case "values":
		return func(*run, arguments) any { return d.values }
	case "get":
		return func(r *run, a arguments) any {
			if value, ok := r.get(d, a.need(0, "key")); ok {
				return value
			}
			return a.get(1, "default", nil)
		}
	}
	return nil
}

package jinja

import (
	"html"
	"math"
	"slices"
	"strconv"
	"strings"
)

func (r *run) filter(name string, value any, a arguments) any {
	r.enter()
	defer r.leave()
	switch name {
	case "default", "d":
		if is[undefined](value) || truth(a.get(1, "boolean", false)) && !truth(value) {
			return a.get(0, "default_value", Text{})
		}
		return value
	case "tojson":
		return r.toJSON(value, a)
	case "string", "safe":
		return r.text(value)
	case "trim":
		return r.stringMethod("strip", r.text(value), a)
	case "lower", "upper", "capitalize", "title", "replace":
		return r.stringMethod(name, r.text(value), a)
	case "escape", "e":
		text := r.text(value)
		r.spend(len(text.s), 8)
		return text.rewritten(html.EscapeString(text.s))
	case "indent":
		return r.indent(as[Text](r, value), a)
	case "format":
		return r.format(r.text(value), a.positional)
	case "int", "float":
		return r.toNumber(value, name == "int", a)
	case "abs":
		if r.compare(value, int64(0)) < 0 {
			return r.operate("-", int64(0), value)
		}
		return value
	case "length", "count":
		return int64(r.length(value))
	case "list":
		return r.items(value)
	case "first":
		return r.item(r.items(value), int64(0))
	case "last":
		return r.item(r.items(value), int64(-1))
	case "reverse":
		return r.slice(value, nil, nil, int64(-1))
	case "items":
		if is[undefined](value) {
			return []any{}
		}
		return r.pairs(as[*Dict](r, value))
	}
	return r.sequenceFilter(name, value, a)
}

func (r *run) toNumber(value any, whole bool, a arguments) any {
	if n, ok := integer(value); ok && whole {
		return n
	}
	x, ok := number(value)
	if text, isText := value.(Text); isText {
		r.spend(len(text.s), 8)
		var err error
		x, err = strconv.ParseFloat(strings.TrimSpace(text.s), 64)
		ok = err == nil
	}
	switch {
	case ok && !whole:
		return x
	case !whole:
		return a.get(0, "default", 0.0)
	case ok && math.Abs(x) < 1<<63:
		return int64(x)
	}
	return a.get(0, "default", int64(0))
}

// sequenceFilter runs the filters that visit every item.
func (r *run) sequenceFilter(name string, value any, a arguments) any {
	switch name {
	case "map":
		return r.mapItems(value, a)
	case "select", "reject", "selectattr", "rejectattr":
		return r.selectItems(value, a.positional, strings.HasPrefix(name, "select"), strings.HasSuffix(name, "attr"))
	case "join":
		return r.joinValues(r.pluck(value, a.get(1, "attribute", nil)), r.text(a.get(0, "d", Text{})))
	case "sum":
		sum := a.get(1, "start", int64(0))
		for _, item := range r.pluck(value, a.get(0, "attribute", nil)) {
			sum = r.operate("+", sum, item)
		}
		return sum
	case "sort":
		return r.sorted(value, a.get(2, "attribute", nil), a.get(1, "case_sensitive", false), a.get(0, "reverse", false))
	case "min", "max":
		sorted := r.sorted(value, a.get(1, "attribute", nil), a.get(0, "case_sensitive", false), name == "max")
		return r.item(sorted, int64(0))
	case "dictsort":
		by, _ := integer(r.equal(a.get(1, "by", nil), Own("value")))
		return r.sorted(r.pairs(as[*Dict](r, value)), by, a.get(0, "case_sensitive", false), a.get(2, "reverse", false))
	case "unique":
		var firsts Dict
		for _, item := range r.items(value) {
			key := r.sortKey(item, a.get(1, "attribute", nil), a.get(0, "case_sensitive", false))
			if _, seen := r.get(&firsts, key); !seen {
				r.put(&firsts, key, item)
			}
		}
		return firsts.values
	}
	r.fail("the filter %.40q is not supported", name)
	return nil
}

// follow looks up an attribute that may be an index, a path such as "function.name", or none for the item itself.
func (r *run) follow(item, path any) any {
	r.spend(1, stepCost)
	if path == nil {
		return item
	}
	if !is[Text](path) {
		return r.item(item, path)
	}
	for _, key := range r.split(path.(Text), Foreign("."), -1, false) {
		if index, err := strconv.ParseUint(key.(Text).s, 10, 31); err == nil {
			key = int64(index)
		}
		item = r.item(item, key)
	}
	return item
}

func (r *run) pluck(value, path any) []any {
	var plucked []any
	for _, item := range r.items(value) {
		plucked = append(plucked, r.follow(item, path))
	}
	return plucked
}

func (r *run) mapItems(value any, a arguments) []any {
	if !truth(value) {
		return nil
	}
	items := r.pluck(value, a.get(-1, "attribute", nil))
	for i, item := range items {
		if len(a.positional) > 0 {
			items[i] = r.filter(as[Text](r, a.positional[0]).s, item, arguments{a.positional[1:], a.named})
		} else if is[undefined](item) {
			items[i] = a.get(-1, "default", item)
		}
	}
	return items
}

// selectItems keeps the items that pass a test, or that fail it. Its arguments are an attribute if byAttribute,
// and then the test's name and operands, without which the test is of truth.
func (r *run) selectItems(value any, test []any, keep, byAttribute bool) []any {
	if !truth(value) {
		return nil
	}
	var path any
	if byAttribute && len(test) > 0 {
		path, test = test[0], test[1:]
	}
	var kept []any
	for _, item := range r.items(value) {
		subject := r.follow(item, path)
		passes := truth(subject)
		if len(test) > 0 {
			passes = r.test(as[Text](r, test[0]).s, subject, test[1:])
		}
		if passes == keep {
			kept = append(kept, item)
		}
	}
	return kept
}

func (r *run) sortKey(item, path, caseSensitive any) any {
	key := r.follow(item, path)
	if text, ok := key.(Text); ok && !truth(caseSensitive) {
		return r.changeCase("lower", text)
	}
	return key
}

func (r *run) sorted(value, path, caseSensitive, reverse any) []any {
	items := r.pluck(value, nil)
	slices.SortStableFunc(items, func(a, b any) int {
		if truth(reverse) {
			a, b = b, a
		}
		return r.compare(r.sortKey(a, path, caseSensitive), r.sortKey(b, path, caseSensitive))
	})
	return items
}

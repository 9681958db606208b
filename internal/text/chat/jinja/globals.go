package jinja

import "strings"

// global returns the function of a name that no variable has taken.
func global(name string) any {
	switch name {
	case "range":
		return function((*run).numbers)
	case "dict":
		return function(func(r *run, a arguments) any { return r.dict(a) })
	case "namespace":
		return function(func(r *run, a arguments) any { return namespace{r.dict(a)} })
	case "strftime_now":
		return function((*run).strftime)
	case "raise_exception":
		return function(func(r *run, a arguments) any {
			panic(&Error{Line: r.line, Message: r.text(a.need(0, "message")).s, Raised: true})
		})
	}
	return undefined{name}
}

func (r *run) numbers(a arguments) any {
	start, stop, by := int64(0), as[int64](r, a.need(0, "stop")), as[int64](r, a.get(2, "step", int64(1)))
	if len(a.positional) > 1 {
		start, stop = stop, as[int64](r, a.positional[1])
	}
	if by == 0 {
		r.fail("the step of a range is zero")
	}
	var numbers []any
	for n := start; by > 0 && n < stop || by < 0 && n > stop; n = r.integerArithmetic("+", n, by) {
		if r.spend(1, stepCost); len(numbers) == maxRange {
			r.fail("the template exceeds the limit of %d items in a range", maxRange)
		}
		numbers = append(numbers, n)
	}
	return numbers
}

// dict merges dictionaries or lists of pairs, and then the named arguments.
func (r *run) dict(a arguments) *Dict {
	d := &Dict{}
	for _, source := range append(a.positional, &a.named) {
		if other, ok := source.(*Dict); ok {
			source = r.pairs(other)
		}
		for _, pair := range r.items(source) {
			entry := r.unpack(pair, 2)
			r.put(d, entry[0], entry[1])
		}
	}
	return d
}

// timeLayouts holds Go's layouts by strftime's directives.
var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "d": "02", "-d": "2", "e": "_2",
	"A": "Monday", "a": "Mon", "j": "002", "H": "15", "I": "03", "M": "04", "S": "05", "p": "PM",
	"F": "2006-01-02", "T": "15:04:05", "%": "%",
}

func (r *run) strftime(a arguments) any {
	b := builder{run: r}
	for rest := as[Text](r, a.need(0, "format")).s; ; {
		r.spend(1, stepCost)
		literal, after, found := strings.Cut(rest, "%")
		if b.writeString(literal); !found {
			return b.text()
		}
		n := 1
		if strings.HasPrefix(after, "-") {
			n = 2
		}
		layout, ok := timeLayouts[after[:min(n, len(after))]]
		if !ok {
			r.fail("the time format %%%.*s is not supported", n, after)
		}
		b.writeString(r.now.Format(layout))
		rest = after[n:]
	}
}

package jinja

import (
	"strconv"
	"strings"
)

type expression func(r *run) any

// step makes a value from the one on its left: an attribute, a call, a filter, or an operator with its right side.
type step func(r *run, left any) any

func constant(value any) expression { return func(*run) any { return value } }

// chain applies steps in a loop, so that a long sum does not count as deep recursion.
func chain(first expression, steps []step) expression {
	if len(steps) == 0 {
		return first
	}
	return func(r *run) any {
		value := r.eval(first)
		for _, s := range steps {
			r.spend(1, stepCost)
			value = s(r, value)
		}
		return value
	}
}

func listOf(items []expression) expression {
	return func(r *run) any {
		values := make([]any, len(items))
		for i, item := range items {
			values[i] = r.eval(item)
		}
		return values
	}
}

// tuple parses one item, or several with commas between them, which make a list.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.sees(",") {
		return items[0]
	}
	for p.accept(",") && !p.sees(")", "}}", "%}") {
		items = append(items, item())
	}
	return listOf(items)
}

// The functions from here to primary are Jinja's grammar, from the loosest binding to the tightest.

func (p *parser) expression() expression {
	defer p.nest()()
	value := p.or()
	for p.accept("if") {
		yes, condition, no := value, p.or(), constant(undefined{"else"})
		if p.accept("else") {
			no = p.expression()
		}
		value = func(r *run) any {
			if truth(r.eval(condition)) {
				return r.eval(yes)
			}
			return r.eval(no)
		}
	}
	return value
}

func (p *parser) or() expression  { return p.binary(p.and, "or") }
func (p *parser) and() expression { return p.binary(p.not, "and") }

func (p *parser) not() expression {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.nest()()
	operand := p.not()
	return func(r *run) any { return !truth(r.eval(operand)) }
}

// comparison reads a < b < c as a < b and b < c.
func (p *parser) comparison() expression {
	first := p.sum()
	var operators []string
	var operands []expression
	for {
		if p.accept("not", "in") {
			operators = append(operators, "not in")
		} else if p.sees("==", "!=", "<", "<=", ">", ">=", "in") {
			operators = append(operators, p.next().text)
		} else {
			break
		}
		operands = append(operands, p.sum())
	}
	if operators == nil {
		return first
	}
	return func(r *run) any {
		left := r.eval(first)
		for i, operator := range operators {
			right := r.eval(operands[i])
			if !r.test(operator, left, []any{right}) {
				return false
			}
			left = right
		}
		return true
	}
}

func (p *parser) sum() expression           { return p.binary(p.concatenation, "+", "-") }
func (p *parser) concatenation() expression { return p.binary(p.product, "~") }
func (p *parser) product() expression       { return p.binary(p.power, "*", "/", "//", "%") }
func (p *parser) power() expression         { return p.binary(p.filtered, "**") }

func (p *parser) binary(operand func() expression, operators ...string) expression {
	first := operand()
	var steps []step
	for p.sees(operators...) {
		operator, right := p.next().text, operand()
		steps = append(steps, func(r *run, left any) any {
			switch {
			case operator != "and" && operator != "or":
				return r.operate(operator, left, r.eval(right))
			case truth(left) == (operator == "or"):
				return left
			}
			return r.eval(right)
		})
	}
	return chain(first, steps)
}

func (p *parser) filtered() expression {
	value := p.signed()
	return chain(value, p.filters())
}

// filters parses any filters and tests.
func (p *parser) filters() (steps []step) {
	for {
		switch {
		case p.accept("|"):
			steps = append(steps, p.filter())
		case p.accept("is"):
			steps = append(steps, p.test())
		default:
			return steps
		}
	}
}

func (p *parser) filter() step {
	name, arguments := p.name(), p.arguments()
	return func(r *run, value any) any { return r.filter(name, value, arguments(r)) }
}

func (p *parser) test() step {
	negated, name := p.accept("not"), p.name()
	var operands func(r *run) arguments
	if kind := p.tokens[0].kind; kind != signToken && !p.sees("else", "or", "and", "if", "is") || p.sees("[", "{") {
		only := p.postfix()
		operands = func(r *run) arguments { return arguments{positional: []any{r.eval(only)}} }
	} else {
		operands = p.arguments()
	}
	return func(r *run, value any) any { return r.test(name, value, operands(r).positional) != negated }
}

func (p *parser) signed() expression {
	if !p.sees("-", "+") {
		return p.postfix()
	}
	defer p.nest()()
	operator, operand := p.next().text, p.signed()
	return func(r *run) any { return r.operate(operator, int64(0), r.eval(operand)) }
}

func (p *parser) postfix() expression {
	value := p.primary()
	var steps []step
	for {
		switch {
		case p.sees("("):
			arguments := p.arguments()
			steps = append(steps, func(r *run, callee any) any { return as[function](r, callee)(r, arguments(r)) })
		case p.accept("["):
			steps = append(steps, p.subscript())
		case !p.accept("."):
			return chain(value, steps)
		case p.tokens[0].kind == numberToken:
			index := p.number()
			steps = append(steps, func(r *run, value any) any { return r.item(value, index) })
		default:
			name := p.name()
			if p.sees(".") && p.tokens[1].is("append", "pop") {
				p.next()
				method := p.name()
				steps = append(steps, func(r *run, owner any) any { return r.listMethod(owner, name, method) })
			} else {
				steps = append(steps, func(r *run, value any) any { return r.attribute(value, name) })
			}
		}
	}
}

func (p *parser) subscript() step {
	var bounds []expression
	for more := true; more; more = len(bounds) < 3 && p.accept(":") {
		if p.sees(":") || p.sees("]") && bounds != nil {
			bounds = append(bounds, constant(nil))
		} else {
			bounds = append(bounds, p.expression())
		}
	}
	p.expect("]")
	if len(bounds) == 1 {
		return func(r *run, value any) any { return r.item(value, r.eval(bounds[0])) }
	}
	bounds = append(bounds, constant(nil))
	return func(r *run, value any) any {
		return r.slice(value, r.eval(bounds[0]), r.eval(bounds[1]), r.eval(bounds[2]))
	}
}

var keywords = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) primary() expression {
	switch kind := p.tokens[0].kind; {
	case kind == numberToken:
		return constant(p.number())
	case kind == stringToken:
		var text strings.Builder
		for p.tokens[0].kind == stringToken {
			text.WriteString(p.next().text)
		}
		return constant(Own(text.String()))
	case kind == nameToken:
		name := p.name()
		if value, ok := keywords[name]; ok {
			return constant(value)
		}
		p.names[name] = true
		return func(r *run) any { return r.lookup(name) }
	case p.accept("(", ")"):
		return listOf(nil)
	case p.accept("("):
		inner := p.tuple(p.expression)
		p.expect(")")
		return inner
	case p.accept("["):
		var items []expression
		p.list("]", func() { items = append(items, p.expression()) })
		return listOf(items)
	case p.accept("{"):
		return p.dictionary()
	}
	p.fail("expected a value, but found %.40q", p.tokens[0].text)
	return nil
}

func (p *parser) number() any {
	digits := strings.ReplaceAll(p.next().text, "_", "")
	if strings.ContainsAny(digits, ".eE") {
		x, _ := strconv.ParseFloat(digits, 64) // out of range is infinite, as in Python
		return x
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		p.fail("the integer %.40s is too large", digits)
	}
	return n
}

func (p *parser) dictionary() expression {
	var keys, values []expression
	p.list("}", func() {
		keys = append(keys, p.expression())
		p.expect(":")
		values = append(values, p.expression())
	})
	return func(r *run) any {
		d := &Dict{}
		for i, key := range keys {
			r.put(d, r.eval(key), r.eval(values[i]))
		}
		return d
	}
}

// arguments are those of a call or a filter.
type arguments struct {
	positional []any
	named      Dict
}

func (a arguments) find(position int, name string) (any, bool) {
	if position >= 0 && position < len(a.positional) {
		return a.positional[position], true
	}
	if i, ok := a.named.index[name]; ok {
		return a.named.values[i], true
	}
	return undefined{name}, false
}

// get returns an optional argument. One that can only be given by name has a negative position.
func (a arguments) get(position int, name string, fallback any) any {
	if value, ok := a.find(position, name); ok {
		return value
	}
	return fallback
}

// need returns an argument that is undefined if it is missing.
func (a arguments) need(position int, name string) any { return a.get(position, name, undefined{name}) }

// arguments parses the arguments in parentheses, if there are any.
func (p *parser) arguments() func(r *run) arguments {
	var names []string
	var values []expression
	if p.accept("(") {
		p.list(")", func() {
			name := ""
			if p.tokens[0].kind == nameToken && p.tokens[1].is("=") {
				name = p.name()
				p.next()
			}
			names, values = append(names, name), append(values, p.expression())
		})
	}
	return func(r *run) (a arguments) {
		for i, name := range names {
			if value := r.eval(values[i]); name == "" {
				a.positional = append(a.positional, value)
			} else {
				r.put(&a.named, Own(name), value)
			}
		}
		return a
	}
}

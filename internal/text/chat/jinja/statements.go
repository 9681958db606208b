package jinja

import "slices"

// flow says how a statement ended.
type flow uint8

const (
	onward flow = iota
	breaking
	continuing
)

type statement func(r *run) flow

// body parses statements up to one of the closing tags, whose name it passes and returns; or, given none, up to
// the end of the template.
func (p *parser) body(closers ...string) (body statement, closer string) {
	defer p.nest()()
	var statements []statement
	var lines []int
	for closer == "" && (len(closers) > 0 || p.tokens[0].kind != endToken) {
		switch t := p.next(); {
		case t.kind == endToken:
			p.fail("{%% %s %%} is missing", closers[len(closers)-1])
		case t.is("{%") && p.sees(closers...):
			closer = p.name()
		default:
			statements, lines = append(statements, p.statement(t)), append(lines, t.line)
		}
	}
	return func(r *run) flow {
		r.enter()
		defer r.leave()
		for i, s := range statements {
			r.line = lines[i]
			if f := s(r); f != onward {
				return f
			}
		}
		return onward
	}, closer
}

// block parses from the end of an opening tag to the end of its closing one. A break cannot leave it.
func (p *parser) block(closer string) statement {
	defer func(outer bool) { p.inLoop = outer }(p.inLoop)
	p.inLoop = false
	p.expect("%}")
	body, _ := p.body(closer)
	return body
}

// captured parses a block as the expression whose value is the block's output.
func (p *parser) captured(closer string, filters []step) expression {
	body := p.block(closer)
	return chain(func(r *run) any {
		defer r.open(r.scope)()
		return r.capture(body)
	}, filters)
}

func (p *parser) statement(first token) statement {
	if first.kind == dataToken {
		return output(constant(Own(first.text)))
	}
	if first.is("{{") {
		value := p.tuple(p.expression)
		p.expect("}}")
		return output(value)
	}
	s := p.tag(p.name())
	p.expect("%}")
	return s
}

func (p *parser) tag(name string) statement {
	switch name {
	case "if":
		return p.ifTag()
	case "for":
		return p.forTag()
	case "set":
		return p.setTag()
	case "macro":
		return p.macroTag()
	case "filter":
		return output(p.captured("endfilter", append([]step{p.filter()}, p.filters()...)))
	case "generation": // marks the assistant's text for training
		return p.block("endgeneration")
	case "break", "continue":
		if !p.inLoop {
			p.fail("{%% %s %%} is outside a loop", name)
		}
		f := map[string]flow{"break": breaking, "continue": continuing}[name]
		return func(*run) flow { return f }
	}
	p.fail("the tag {%% %s %%} is out of place, or not supported", name)
	return nil
}

func output(value expression) statement {
	return func(r *run) flow {
		text := r.text(r.eval(value))
		r.out.write(text)
		return onward
	}
}

func (p *parser) ifTag() statement {
	var conditions []expression
	var bodies []statement
	for tag := "if"; tag != "endif"; {
		condition, closers := constant(true), []string{"endif"}
		if tag != "else" {
			condition, closers = p.tuple(p.expression), []string{"elif", "else", "endif"}
		}
		p.expect("%}")
		var body statement
		body, tag = p.body(closers...)
		conditions, bodies = append(conditions, condition), append(bodies, body)
	}
	return func(r *run) flow {
		for i, condition := range conditions {
			if truth(r.eval(condition)) {
				return bodies[i](r)
			}
		}
		return onward
	}
}

func (p *parser) forTag() statement {
	assign := p.target()
	p.expect("in")
	sequence := p.tuple(p.or)
	var condition expression
	if p.accept("if") {
		condition = p.expression()
	}
	p.expect("%}")
	outer := p.inLoop
	p.inLoop = true
	body, closer := p.body("else", "endfor")
	p.inLoop = outer
	var otherwise statement
	if closer == "else" {
		otherwise = p.block("endfor")
	}
	return func(r *run) flow {
		items := r.items(r.eval(sequence))
		if condition != nil {
			items = slices.DeleteFunc(slices.Clone(items), func(item any) bool {
				defer r.open(r.scope)()
				assign(r, item)
				return !truth(r.eval(condition))
			})
		}
		if len(items) == 0 && otherwise != nil {
			defer r.open(r.scope)()
			return otherwise(r)
		}
		for i, f := 0, onward; i < len(items) && f != breaking; i++ {
			end := r.open(r.scope)
			r.set("loop", loop{items, i})
			assign(r, items[i])
			f = body(r)
			end()
		}
		return onward
	}
}

func (p *parser) setTag() statement {
	assign := p.target()
	var value expression
	if p.accept("=") {
		value = p.tuple(p.expression)
	} else {
		value = p.captured("endset", p.filters())
	}
	return func(r *run) flow {
		assign(r, r.eval(value))
		return onward
	}
}

type assignment func(r *run, value any)

// target parses what a value is assigned to: a name, a namespace's attribute, or several of those.
func (p *parser) target() assignment {
	defer p.nest()()
	targets := []assignment{p.singleTarget()}
	for p.accept(",") {
		targets = append(targets, p.singleTarget())
	}
	if len(targets) == 1 {
		return targets[0]
	}
	return func(r *run, value any) {
		for i, item := range r.unpack(value, len(targets)) {
			targets[i](r, item)
		}
	}
}

func (p *parser) singleTarget() assignment {
	if p.accept("(") {
		inner := p.target()
		p.expect(")")
		return inner
	}
	name := p.name()
	if !p.accept(".") {
		return func(r *run, value any) { r.set(name, value) }
	}
	attribute := Own(p.name())
	return func(r *run, value any) { r.put(as[namespace](r, r.lookup(name)).attributes, attribute, value) }
}

func (r *run) unpack(value any, count int) []any {
	items := r.items(value)
	if len(items) != count {
		r.fail("expected %d values, but found %d", count, len(items))
	}
	return items
}

func (p *parser) macroTag() statement {
	name := p.name()
	var parameters []string
	var defaults []expression
	p.expect("(")
	p.list(")", func() {
		parameter := p.name()
		fallback := constant(undefined{parameter})
		if p.accept("=") {
			fallback = p.expression()
		}
		parameters, defaults = append(parameters, parameter), append(defaults, fallback)
	})
	body := p.block("endmacro")
	return func(r *run) flow {
		home := r.scope
		r.set(name, function(func(r *run, a arguments) any {
			if len(a.positional) > len(parameters) {
				r.fail("the macro %s takes at most %d arguments", name, len(parameters))
			}
			defer r.open(home)()
			for i, parameter := range parameters {
				value, given := a.find(i, parameter)
				if !given {
					value = r.eval(defaults[i])
				}
				r.set(parameter, value)
			}
			return r.capture(body)
		}))
		return onward
	}
}

package jinja

import (
	"fmt"
	"slices"
)

// parser turns tokens straight into closures, so each construct's syntax and meaning stand together.
type parser struct {
	tokens  []token
	names   map[string]bool // the variables that are read
	nesting int
	inLoop  bool
}

func (p *parser) fail(format string, args ...any) {
	panic(&Error{Line: p.tokens[0].line, Message: fmt.Sprintf(format, args...)})
}

func (p *parser) next() token {
	t := p.tokens[0]
	if t.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return t
}

// is reports whether the token is one of the keywords or signs.
func (t token) is(texts ...string) bool {
	return (t.kind == nameToken || t.kind == signToken) && slices.Contains(texts, t.text)
}

func (p *parser) sees(texts ...string) bool { return p.tokens[0].is(texts...) }

// accept passes the next tokens if they are the given keywords or signs, in order.
func (p *parser) accept(texts ...string) bool {
	for i, text := range texts {
		if !p.tokens[i].is(text) {
			return false
		}
	}
	p.tokens = p.tokens[len(texts):]
	return true
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.fail("expected %q, but found %.40q", text, p.tokens[0].text)
	}
}

func (p *parser) name() string {
	if p.tokens[0].kind != nameToken {
		p.fail("expected a name, but found %.40q", p.tokens[0].text)
	}
	return p.next().text
}

// list calls item for each entry up to a closing bracket. A comma may follow the last.
func (p *parser) list(closing string, item func()) {
	for !p.accept(closing) {
		if item(); !p.sees(closing) {
			p.expect(",")
		}
	}
}

// nest counts a level of recursion, and returns the function that ends it.
func (p *parser) nest() (end func()) {
	if p.nesting++; p.nesting > maxNesting {
		p.fail("the template is nested more than %d deep", maxNesting)
	}
	return func() { p.nesting-- }
}

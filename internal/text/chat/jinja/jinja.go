// Package jinja runs chat templates as transformers does: Jinja with trim_blocks, lstrip_blocks and loop controls,
// in a sandbox where lists and dictionaries cannot be changed.
//
// Lockstep has an interpreter of its own for two reasons. A template arrives inside a downloaded model, so every
// step and every byte is charged to a budget, and ardanlabs/jinja has no place to count them. And each byte of a
// string remembers whether the template or a user wrote it, through every slice, join and replacement, so that a
// user's text can be kept from becoming a control token whatever the template does to it.
//
// It is one of Lockstep's insides, with no compatibility promise.
package jinja

import (
	"fmt"
	"time"
)

// The limits on a template. Work is counted, not timed, so that every machine accepts the same templates.
const (
	MaxSource = 1 << 20  // bytes of template
	MaxText   = 32 << 20 // bytes of output, or of any one string

	maxNesting = 100     // of blocks and brackets in the source
	maxDepth   = 1000    // of evaluation, which macros and nested values deepen
	maxRange   = 100_000 // items, as in Jinja's sandbox
	maxName    = 256     // bytes

	budget   = 256 << 20 // a byte that is read or copied costs 1
	stepCost = 64        // an operation, or an item of a list
)

// Error is a fault in a template, or its refusal of the input.
type Error struct {
	Line    int
	Message string
	Raised  bool // the template called raise_exception
}

func (e *Error) Error() string {
	if e.Raised {
		return e.Message
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Message)
}

// catch ends the unwinding that an *Error starts, as text/template does. It also turns a fault of the
// interpreter's own into an error, of another type, so that no template can bring a server down.
func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case *Error:
		*err = cause
	default:
		*err = fmt.Errorf("internal error in the template interpreter: %v", cause)
	}
}

// Template is a parsed template. It is safe for concurrent use.
type Template struct {
	body   statement
	names  map[string]bool
	source string
}

// Parse reads a template. Its errors are of type [*Error].
func Parse(source string) (t *Template, err error) {
	defer catch(&err)
	if len(source) > MaxSource {
		return nil, &Error{Line: 1, Message: fmt.Sprintf("the template is longer than %d MiB", MaxSource>>20)}
	}
	p := parser{tokens: lex(source), names: map[string]bool{}}
	body, _ := p.body()
	return &Template{body: body, names: p.names, source: source}, nil
}

// Source returns the template as it was written.
func (t *Template) Source() string { return t.source }

// Mentions reports whether the template reads a variable anywhere.
func (t *Template) Mentions(name string) bool { return t.names[name] }

// Render runs the template. A variable is nil, a bool, an int64, a float64, a [Text], a [*Dict] or a []any of
// those. now is the time that strftime_now reports.
func (t *Template) Render(variables map[string]any, now time.Time) (text Text, err error) {
	defer catch(&err)
	r := &run{now: now, left: budget, scope: &scope{parent: &scope{variables: variables}}}
	return r.capture(t.body), nil
}

// run is the state of one rendering.
type run struct {
	now   time.Time
	scope *scope
	out   *builder
	line  int
	left  int // of the budget
	depth int
}

func (r *run) fail(format string, args ...any) {
	panic(&Error{Line: r.line, Message: fmt.Sprintf(format, args...)})
}

// spend charges for count things of one cost, before they are made.
func (r *run) spend(count, cost int) {
	if cost > 0 && count > r.left/cost {
		r.fail("the template exceeds the limit on work: it loops too long, or the conversation is too large")
	}
	r.left -= count * cost
}

// enter charges for a step that may recurse; leave undoes its depth.
func (r *run) enter() {
	r.spend(1, stepCost)
	if r.depth++; r.depth > maxDepth {
		r.fail("the template exceeds the limit on recursion")
	}
}

func (r *run) leave() { r.depth-- }

func (r *run) eval(e expression) any {
	r.enter()
	defer r.leave()
	return e(r)
}

// capture returns what a statement writes.
func (r *run) capture(body statement) Text {
	outer := r.out
	r.out = &builder{run: r}
	body(r)
	text := r.out.text()
	r.out = outer
	return text
}

// scope holds the variables of the template, of a macro's call, or of one turn of a loop.
type scope struct {
	variables map[string]any
	parent    *scope
}

// open starts a scope within parent, and returns the function that ends it.
func (r *run) open(parent *scope) (end func()) {
	r.spend(4, stepCost)
	outer := r.scope
	r.scope = &scope{parent: parent}
	return func() { r.scope = outer }
}

func (r *run) set(name string, value any) {
	r.spend(1, stepCost)
	if r.scope.variables == nil {
		r.scope.variables = map[string]any{}
	}
	r.scope.variables[name] = value
}

func (r *run) lookup(name string) any {
	for s := r.scope; s != nil; s = s.parent {
		r.spend(1, stepCost/8)
		if value, ok := s.variables[name]; ok {
			return value
		}
	}
	return global(name)
}

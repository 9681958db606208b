package jinja

import (
	"math"
	"math/big"
	"slices"
	"strings"
)

func (r *run) operate(operator string, a, b any) any {
	m, aIsInteger := integer(a)
	n, bIsInteger := integer(b)
	x, aIsNumber := number(a)
	y, bIsNumber := number(b)
	switch {
	case operator == "~", operator == "+" && is[Text](a) && is[Text](b):
		return r.concat(r.text(a), r.text(b))
	case operator == "+" && is[[]any](a) && is[[]any](b):
		r.spend(r.length(a)+r.length(b), stepCost/4)
		return slices.Concat(a.([]any), b.([]any))
	case operator == "*" && bIsInteger && (is[Text](a) || is[[]any](a)):
		return r.repeat(a, n)
	case operator == "*" && aIsInteger && (is[Text](b) || is[[]any](b)):
		return r.repeat(b, m)
	case operator == "%" && is[Text](a) && is[[]any](b):
		return r.format(a.(Text), b.([]any))
	case operator == "%" && is[Text](a):
		return r.format(a.(Text), []any{b})
	case !aIsNumber || !bIsNumber:
		r.fail("cannot apply %s to %s and %s", operator, describe(a), describe(b))
	case y == 0 && (operator == "/" || operator == "//" || operator == "%"):
		r.fail("division by zero")
	case aIsInteger && bIsInteger && operator != "/":
		return r.integerArithmetic(operator, m, n)
	}
	return r.floatArithmetic(operator, x, y)
}

// integerArithmetic rounds quotients down, as Python does, and fails where Python would go beyond 64 bits.
func (r *run) integerArithmetic(operator string, m, n int64) int64 {
	x, y := big.NewInt(m), big.NewInt(n)
	switch operator {
	case "+":
		x.Add(x, y)
	case "-":
		x.Sub(x, y)
	case "*":
		x.Mul(x, y)
	case "**":
		if n < 0 || n > 64 {
			r.fail("the exponent %d is not between 0 and 64", n)
		}
		r.spend(int(n), stepCost)
		x.Exp(x, y, nil)
	default:
		x.Quo(x, y)
		remainder := m % n
		if remainder != 0 && (remainder < 0) != (n < 0) {
			x.Sub(x, big.NewInt(1))
			remainder += n
		}
		if operator == "%" {
			return remainder
		}
	}
	if !x.IsInt64() {
		r.fail("the result of %d %s %d is too large", m, operator, n)
	}
	return x.Int64()
}

func (r *run) floatArithmetic(operator string, x, y float64) float64 {
	switch operator {
	case "+":
		return x + y
	case "-":
		return x - y
	case "*":
		return x * y
	case "/":
		return x / y
	case "//":
		return math.Floor(x / y)
	}
	r.fail("%s is supported for integers only", operator)
	return 0
}

// repeat multiplies a string or a list.
func (r *run) repeat(value any, times int64) any {
	count := int(max(0, min(times, budget)))
	if text, ok := value.(Text); ok {
		b := builder{run: r}
		for range count {
			b.write(text)
		}
		return b.text()
	}
	r.spend(count, (1+r.length(value))*stepCost/4)
	return slices.Repeat(value.([]any), count)
}

// format is Python's % for the plain conversions %s, %d and %%.
func (r *run) format(pattern Text, values []any) Text {
	b := builder{run: r}
	for at := strings.IndexByte(pattern.s, '%'); at >= 0; at = strings.IndexByte(pattern.s, '%') {
		b.write(pattern.Slice(0, at))
		switch verb := pattern.s[at:min(at+2, len(pattern.s))]; {
		case verb == "%%":
			b.write(pattern.Slice(at, at+1))
		case len(values) > 0 && (verb == "%s" || verb == "%d" && is[int64](values[0])):
			b.write(r.text(values[0]))
			values = values[1:]
		default:
			r.fail("the format %q lacks a fitting value, or is not supported", verb)
		}
		pattern = pattern.Slice(at+2, len(pattern.s))
	}
	b.write(pattern)
	return b.text()
}

// test runs a test by its name or its operator.
func (r *run) test(name string, value any, operands []any) bool {
	if len(operands) > 0 {
		return r.relation(name, value, operands[0])
	}
	switch name {
	case "defined", "undefined":
		return is[undefined](value) == (name == "undefined")
	case "none":
		return value == nil
	case "true", "false":
		return is[bool](value) && truth(value) == (name == "true")
	case "boolean":
		return is[bool](value)
	case "integer":
		return is[int64](value) || is[hugeInt](value)
	case "float":
		return is[float64](value)
	case "number":
		_, ok := number(value)
		return ok || is[hugeInt](value)
	case "string":
		return is[Text](value)
	case "mapping":
		return is[*Dict](value)
	case "iterable", "sequence":
		return is[Text](value) || is[[]any](value) || is[*Dict](value) || is[undefined](value)
	case "callable":
		return is[function](value)
	case "odd", "even":
		return r.relation("divisibleby", value, int64(2)) == (name == "even")
	case "lower", "upper":
		text := r.text(value)
		lower, upper := r.changeCase("lower", text).s, r.changeCase("upper", text).s
		return lower != upper && (name == "lower" && text.s == lower || name == "upper" && text.s == upper)
	}
	r.fail("the test %.40q lacks an argument, or is not supported", name)
	return false
}

func (r *run) relation(name string, a, b any) bool {
	switch name {
	case "==", "eq", "equalto":
		return r.equal(a, b)
	case "!=", "ne":
		return !r.equal(a, b)
	case "sameas":
		return is[bool](a) == is[bool](b) && r.equal(a, b)
	case "<", "lt", "lessthan":
		return r.compare(a, b) < 0
	case "<=", "le":
		return r.compare(a, b) <= 0
	case ">", "gt", "greaterthan":
		return r.compare(a, b) > 0
	case ">=", "ge":
		return r.compare(a, b) >= 0
	case "in", "not in":
		return r.contains(b, a) == (name == "in")
	case "divisibleby":
		return !truth(r.operate("%", a, b))
	}
	r.fail("the test %.40q takes no argument, or is not supported", name)
	return false
}

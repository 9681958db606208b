package grammar

import (
	"fmt"
	"math/big"
	"strings"
)

// Numbers are kept short, so that a weak model cannot stall in one.
const (
	wholeDigits    = 18 // fits an int64
	fractionDigits = 16
	exponentDigits = 2
	boundedDigits  = 15 // in all, for a bounded number: a float64 then never rounds it onto a bound
)

// bound is one end of a range.
type bound struct {
	at        *big.Rat
	exclusive bool
}

func (b bound) negated() bound { return bound{new(big.Rat).Neg(b.at), b.exclusive} }

// floor returns the greatest integer within an upper bound, once that is multiplied by scale.
func (b bound) floor(scale *big.Int) *big.Int {
	quotient, remainder := new(big.Int).DivMod(new(big.Int).Mul(b.at.Num(), scale), b.at.Denom(), new(big.Int))
	if b.exclusive && remainder.Sign() == 0 {
		quotient.Sub(quotient, big.NewInt(1))
	}
	return quotient
}

// bounds reads the keywords for one end. Before draft 6, the exclusive one was a flag on the other.
func (s *shape) bounds(inclusiveName, exclusiveName string) (bounds []bound) {
	inclusive, exclusive := s.keywords[inclusiveName], s.keywords[exclusiveName]
	if inclusive != nil {
		bounds = append(bounds, bound{inclusive.number, exclusive.isBoolean(true)})
	}
	if exclusive != nil && exclusive.kind != typeBoolean {
		bounds = append(bounds, bound{exclusive.number, true})
	}
	return bounds
}

func (c *compiler) number(s *shape) ref {
	fractions := s.types&typeFraction != 0
	lows, highs := s.bounds("minimum", "exclusiveMinimum"), s.bounds("maximum", "exclusiveMaximum")
	name := fmt.Sprint("number ", fractions)
	for _, bounds := range [][]bound{lows, highs} {
		for _, b := range bounds {
			name += fmt.Sprint(" ", b.at, b.exclusive)
		}
		name += ";"
	}
	c.spend(len(name) / 16)
	return c.rule(name, func() ref {
		if fractions && len(lows)+len(highs) == 0 {
			return c.anyNumber()
		}
		positive := c.magnitudes(lows, highs, fractions)
		negative := c.magnitudes(append(negated(highs), bound{new(big.Rat), true}), negated(lows), fractions)
		return c.either(positive, c.text("-", negative))
	})
}

func negated(bounds []bound) (opposite []bound) {
	for _, b := range bounds {
		opposite = append(opposite, b.negated())
	}
	return opposite
}

func (b *builder) anyNumber() ref {
	exponent := b.span('0', '9', b.digits(exponentDigits-1, finish))
	tail := b.either(finish, b.oneOf("eE", b.either(exponent, b.oneOf("+-", exponent))))
	tail = b.either(tail, b.text(".", b.span('0', '9', b.digits(fractionDigits-1, tail))))
	whole := b.either(b.text("0", tail), b.span('1', '9', b.digits(wholeDigits-1, tail)))
	return b.either(whole, b.text("-", whole))
}

// digits takes up to n digits.
func (b *builder) digits(n int, next ref) ref {
	entry := next
	for range n {
		entry = b.either(next, b.span('0', '9', entry))
	}
	return entry
}

// magnitudes takes an unsigned decimal within the bounds. For each length of the whole part, the
// decimals are the integers of a range with a point put in.
func (b *builder) magnitudes(lows, highs []bound, fractions bool) ref {
	power := func(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }
	var options []ref
	for whole := 1; whole <= wholeDigits && b.spend(2); whole++ {
		width := whole
		if fractions {
			width = max(whole, boundedDigits)
		}
		scale, low, high := power(width-whole), power(width-1), new(big.Int).Sub(power(width), big.NewInt(1))
		if whole == 1 {
			low.SetInt64(0)
		}
		for _, bound := range lows {
			if least := bound.negated().floor(scale); least.Neg(least).Cmp(low) > 0 {
				low = least
			}
		}
		for _, bound := range highs {
			if most := bound.floor(scale); most.Cmp(high) < 0 {
				high = most
			}
		}
		if low.Cmp(high) <= 0 {
			r := digitRange{b, fmt.Sprintf("%0*d", width, low), fmt.Sprintf("%0*d", width, high), whole, map[digitPlace]ref{}}
			options = append(options, r.from(digitPlace{0, true, true}))
		}
	}
	return b.either(options...)
}

// digitRange builds the digit strings from low to high, which are equally long, with a point after the
// whole part. Zeros at the end of the fraction may be left off.
type digitRange struct {
	*builder
	low, high string
	whole     int
	built     map[digitPlace]ref
}

// digitPlace is how many digits are written, and whether they equal those of each end so far.
type digitPlace struct {
	written       int
	atLow, atHigh bool
}

func (r digitRange) from(place digitPlace) ref {
	i := place.written
	if i == len(r.low) {
		return finish
	}
	if entry, ok := r.built[place]; ok {
		return entry
	}
	first, last := byte('0'), byte('9')
	if place.atLow {
		first = r.low[i]
	}
	if place.atHigh {
		last = r.high[i]
	}
	after := func(digit byte) digitPlace {
		return digitPlace{i + 1, place.atLow && digit == first, place.atHigh && digit == last}
	}
	var options []ref
	for start, digit := first, first; digit <= last; digit++ {
		if digit == last || after(digit+1) != after(digit) {
			options, start = append(options, r.span(start, digit, r.from(after(digit)))), digit+1
		}
	}
	entry := r.either(options...)
	if i == r.whole {
		entry = r.text(".", entry)
	}
	if i >= r.whole && (!place.atLow || strings.Trim(r.low[i:], "0") == "") {
		entry = r.either(finish, entry)
	}
	r.built[place] = entry
	return entry
}

package grammar

import (
	"fmt"
	"math"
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
	for _, p := range s.parts {
		inclusive, exclusive := p.keywords[inclusiveName], p.keywords[exclusiveName]
		if inclusive != nil {
			bounds = append(bounds, bound{inclusive.number, exclusive.isBoolean(true)})
		}
		if exclusive != nil && exclusive.kind != typeBoolean {
			bounds = append(bounds, bound{exclusive.number, true})
		}
	}
	return bounds
}

// decimals says which numbers of a range are written, and how.
type decimals struct {
	integers, fractions bool
	plain               bool     // whether a fraction may not end in 0
	step                *big.Rat // if not nil, only its multiples
}

func (c *compiler) number(s *shape) ref {
	d := decimals{integers: s.types&typeInteger != 0, fractions: s.types&typeFraction != 0}
	d.plain = c.plainFor != nil || !d.integers
	lows, highs, steps := s.bounds("minimum", "exclusiveMinimum"), s.bounds("maximum", "exclusiveMaximum"), s.all("multipleOf")
	name := fmt.Append(nil, "number ", d, textsOf(steps))
	for _, bounds := range [][]bound{lows, highs} {
		for _, b := range bounds {
			name = fmt.Append(name, " ", b.at, b.exclusive)
		}
		name = append(name, ';')
	}
	c.spend(len(name) / 16)
	return c.rule(string(name), func() ref {
		if d.fractions && !d.plain && len(lows)+len(highs)+len(steps) == 0 {
			return c.anyNumber()
		}
		unsigned := func(lows, highs []bound) ref {
			if len(steps) > 0 {
				return c.multiples(lows, highs, d, steps)
			}
			return c.magnitudes(lows, highs, d)
		}
		return c.either(unsigned(lows, highs), c.text("-", unsigned(append(negated(highs), bound{new(big.Rat), true}), negated(lows))))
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

func power(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// clamp narrows a range of integers to some bounds, once those are multiplied by scale.
func clamp(low, high *big.Int, lows, highs []bound, scale *big.Int) (_, _ *big.Int) {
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
	return low, high
}

// magnitudes takes an unsigned decimal within the bounds. For each length of the whole part, the
// decimals are the integers of a range with a point put in.
func (b *builder) magnitudes(lows, highs []bound, d decimals) ref {
	r, longest, places := digitRange{builder: b, decimals: d, modulus: 1}, wholeDigits, 0
	if d.step != nil {
		if places, _ = d.step.FloatPrec(); d.fractions && !d.plain {
			places = max(places, 1) // so that 5.0 may be written
		}
		modulus := new(big.Rat).Mul(d.step, new(big.Rat).SetInt(power(places))).Num()
		longest, r.modulus, r.shared = boundedDigits-places, power(boundedDigits).Int64(), map[digitPlace]ref{}
		if modulus.Cmp(power(boundedDigits)) < 0 {
			r.modulus = modulus.Int64()
		}
	} else if d.plain && d.fractions {
		longest = boundedDigits // distinct texts are then distinct floats
	}
	var options []ref
	for r.whole = 1; r.whole <= longest && b.spend(2+(len(lows)+len(highs))/4); r.whole++ {
		width := r.whole + places
		if d.fractions && d.step == nil {
			width = max(r.whole, boundedDigits)
		}
		low := power(width - 1)
		if r.whole == 1 {
			low.SetInt64(0)
		}
		low, high := clamp(low, new(big.Int).Sub(power(width), big.NewInt(1)), lows, highs, power(width-r.whole))
		if low.Cmp(high) <= 0 {
			r.low, r.high, r.built = fmt.Sprintf("%0*d", width, low), fmt.Sprintf("%0*d", width, high), map[digitPlace]ref{}
			options = append(options, r.from(digitPlace{left: width, atLow: true, atHigh: true}))
		}
	}
	return b.either(options...)
}

// digitRange builds the multiples of modulus from low to high, which are equally long, with a point after the
// whole part. Zeros at the end of the fraction may be left off.
type digitRange struct {
	*builder
	decimals
	low, high string
	whole     int
	modulus   int64
	built     map[digitPlace]ref
	shared    map[digitPlace]ref // if not nil, the places within the ends, for every length
}

// digitPlace is how many digits are to come, and whether those so far equal those of each end.
type digitPlace struct {
	left          int
	atLow, atHigh bool
	remainder     int64 // of the number, if only zeros follow
	unfinished    bool  // whether the fraction so far ends in a 0 that may not be last
}

func (r digitRange) from(place digitPlace) ref {
	i := len(r.low) - place.left
	mayEnd := i >= r.whole && place.remainder == 0 && !place.unfinished && (r.integers || i > r.whole)
	if place.left == 0 && mayEnd {
		return finish
	}
	if place.left == 0 || r.err != nil {
		return deadEnd
	}
	unit := int64(math.Pow10(place.left - 1))
	if place.remainder != 0 && r.modulus-place.remainder >= 10*unit {
		return deadEnd
	}
	built := r.built
	if r.shared != nil && !place.atLow && !place.atHigh {
		built = r.shared
	}
	if entry, ok := built[place]; ok {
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
		return digitPlace{
			place.left - 1, place.atLow && digit == first, place.atHigh && digit == last,
			(place.remainder + int64(digit-'0')*unit) % r.modulus, r.plain && i >= r.whole && digit == '0',
		}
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
	if mayEnd && (!place.atLow || strings.Trim(r.low[i:], "0") == "") {
		entry = r.either(finish, entry)
	}
	built[place] = entry
	return entry
}

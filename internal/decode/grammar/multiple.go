package grammar

import (
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// Most validators test multipleOf by dividing floats, and so reject 0.07 as a multiple of 0.01. Only
// the multiples that they accept are written.

const (
	listedMultiples = 100_000 // of a decimal such as 0.01, which are tried one by one from the smallest
	greatestStep    = 1e15    // with its point left out
)

func (s *shape) fitsNumber(n *big.Rat) bool {
	lows, highs, steps := s.bounds("minimum", "exclusiveMinimum"), s.bounds("maximum", "exclusiveMaximum"), s.all("multipleOf")
	if n == nil {
		return len(lows)+len(highs)+len(steps) == 0
	}
	beyond := func(side int) func(bound) bool {
		return func(b bound) bool { return n.Cmp(b.at) == side || b.exclusive && n.Cmp(b.at) == 0 }
	}
	return !slices.ContainsFunc(lows, beyond(-1)) && !slices.ContainsFunc(highs, beyond(1)) &&
		!slices.ContainsFunc(steps, func(step *value) bool {
			exactly, roughly := new(big.Rat).Quo(n, step.number).IsInt(), divides(float(step.number), float(n))
			return !exactly && !roughly || exactly != roughly && !step.lax
		})
}

func float(n *big.Rat) float64 {
	f, _ := n.Float64()
	return f
}

func divides(step, n float64) bool { return n/step == math.Trunc(n/step) }

func commonMultiple(a, b *big.Rat) *big.Rat {
	ratio := new(big.Rat).Quo(a, b)
	return ratio.Mul(a, new(big.Rat).SetInt(ratio.Denom()))
}

// multiples takes an unsigned decimal within the bounds that is a multiple of each step.
func (c *compiler) multiples(lows, highs []bound, d decimals, steps []*value) ref {
	step, safe := steps[0].number, true
	var inexact []float64
	for _, s := range steps {
		step = commonMultiple(step, s.number)
		if f, exact := s.number.Float64(); !exact && !math.IsInf(f, 0) {
			// If the step is off by no more than half of the least gap between floats, an exact float divides well.
			off := new(big.Rat).Quo(new(big.Rat).SetFloat64(f), s.number)
			inexact, safe = append(inexact, f), safe && math.Abs(float(off.Sub(off, big.NewRat(1, 1)))) <= 0x1p-54
		}
		if places, _ := step.FloatPrec(); places >= boundedDigits || float(step)*math.Pow10(places) >= greatestStep {
			c.refuse(s, "has more than %d digits; round it", boundedDigits-1)
			return deadEnd
		}
	}
	if !d.fractions {
		step = commonMultiple(step, big.NewRat(1, 1))
	}
	var options []ref
	if len(inexact) > 0 && (!step.IsInt() || !safe) {
		options = append(options, c.listMultiples(lows, highs, d, step, inexact))
	}
	if safe {
		d.step = commonMultiple(step, big.NewRat(1, 1<<boundedDigits)) // its multiples are exact as floats
		options = append(options, c.magnitudes(lows, highs, d))
	}
	return c.either(options...)
}

// listMultiples takes the smallest multiples of step, if each of the floats divides them.
func (b *builder) listMultiples(lows, highs []bound, d decimals, step *big.Rat, floats []float64) ref {
	places, _ := step.FloatPrec()
	scale := power(places).Int64()
	unit := new(big.Rat).Mul(step, big.NewRat(scale, 1)).Num().Int64()
	low, high := clamp(new(big.Int), big.NewInt(greatestStep-1), lows, highs, power(places))
	if low.Cmp(high) > 0 {
		return deadEnd
	}
	wholes := map[string][]string{} // by the fractions that may follow them
	n, last := (low.Int64()+unit-1)/unit*unit, high.Int64()
	for tried := 0; n <= last && tried < listedMultiples && b.spend(1); {
		whole := n / scale
		var fractions []byte
		for ; n <= last && n/scale == whole && tried < listedMultiples; n, tried = n+unit, tried+1 {
			x := float64(n) / float64(scale)
			if (d.integers || n%scale != 0) && !slices.ContainsFunc(floats, func(f float64) bool { return !divides(f, x) }) {
				fractions = append(strconv.AppendInt(fractions, scale+n%scale, 10), ' ')
			}
		}
		b.spend(len(fractions) / 64)
		wholes[string(fractions)] = append(wholes[string(fractions)], strconv.FormatInt(whole, 10))
	}
	var options []ref
	for _, fractions := range slices.Sorted(maps.Keys(wholes)) {
		var tails []string
		for _, digits := range strings.Fields(fractions) {
			full := "." + digits[1:]
			if tails = append(tails, strings.TrimSuffix(strings.TrimRight(full, "0"), ".")); !d.plain && places > 0 {
				tails = append(tails, full)
			}
		}
		options = append(options, b.texts(wholes[fractions], b.texts(tails, finish)))
	}
	return b.either(options...)
}

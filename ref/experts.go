package ref

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
)

// Routing is how a row chooses its experts, and weighs them.
type Routing struct {
	Count, Used int
	OverAll     bool      // the softmax is over all the experts, and not only those used
	Scales      []float32 // a factor on each expert's weight, or nil
}

// Choice is an expert that a row uses.
type Choice struct {
	Expert int32
	Weight float32
}

// Choose fills chosen, which has Used entries, with the experts of the highest
// logits, by rising index. Of equal logits, the lower index wins.
func (r *Routing) Choose(chosen []Choice, logits []float32) {
	for e, logit := range logits { // chosen holds the best logits so far, highest first
		at := min(e, len(chosen))
		for ; at > 0 && logit > chosen[at-1].Weight; at-- {
			if at < len(chosen) {
				chosen[at] = chosen[at-1]
			}
		}
		if at < len(chosen) {
			chosen[at] = Choice{int32(e), logit}
		}
	}
	highest := chosen[0].Weight
	slices.SortFunc(chosen, func(a, b Choice) int { return cmp.Compare(a.Expert, b.Expert) })

	power := func(logit float32) float32 { return boundedExp2(mul(logit-highest, Log2E)) }
	var total float32
	for i := range chosen {
		chosen[i].Weight = power(chosen[i].Weight)
		total += chosen[i].Weight
	}
	if r.OverAll {
		total = 0
		for _, logit := range logits {
			total += power(logit)
		}
	}
	inverse := Reciprocal(total)
	for i, c := range chosen {
		weight := mul(c.Weight, inverse)
		if r.Scales != nil {
			weight = mul(weight, r.Scales[c.Expert])
		}
		chosen[i].Weight = Tame(weight)
	}
}

// Apply computes one row of the op, given a way to the rows of its matrices. residual may be nil.
func (o *Experts) Apply(out, x, logits, residual []float32, stored func(m *model.Matrix, row int) []byte) {
	multiply := func(x []float32, by model.Linear, expert int32) []float32 {
		m, operands := by.Matrix, []Operand{Prepare(x, by.Matrix.Format)}
		sums := make([]float32, m.Rows/o.Count)
		for i := range sums {
			row := int(expert)*len(sums) + i
			DotRow(sums[i:i+1], m.Format, stored(m, row), m.Cols, operands)
			sums[i] = tameSum(sums[i], by.Bias, row)
		}
		return sums
	}

	chosen := make([]Choice, o.Used)
	o.Choose(chosen, logits)
	clear(out)
	for _, c := range chosen {
		inner := multiply(x, o.Gate, c.Expert)
		(&Gate{Activation: o.Activation}).Apply(inner, inner, multiply(x, o.Up, c.Expert), nil)
		for i, y := range multiply(inner, o.Down, c.Expert) {
			out[i] = addProduct(out[i], c.Weight, y)
		}
	}
	for i, sum := range out {
		out[i] = tameSum(sum, residual, i)
	}
}

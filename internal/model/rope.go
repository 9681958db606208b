package model

import (
	"cmp"
	"slices"
)

// Rope sets the rotary position embedding. Pair i of a head is its elements i
// and i+HeadDim/2. If n pairs turn, pair i does so by
// position·Base^(−i/n)/Factors[i] radians, and is scaled by Amplitude.
type Rope struct {
	Base      float64
	Factors   []float32 // [n], or nil for all ones
	Still     int       // the last so many pairs are left as they are
	Amplitude float32   // or 0, which stands for 1

	// Proportional makes the pairs that turn the first of a whole head's: the
	// exponent is −i/(HeadDim/2), and files pair the rows as if all turned.
	Proportional bool

	Lead int // is added to the position, in a drafter that attends from beyond the last one
}

// Turning is the number of pairs that turn, in a head of the given size.
func (r Rope) Turning(headDim int) int { return headDim/2 - r.Still }

// Scale is what the pairs that turn are multiplied by.
func (r Rope) Scale() float32 { return cmp.Or(r.Amplitude, 1) }

// Equal reports whether two embeddings are the same.
func (r Rope) Equal(other Rope) bool {
	return r.Base == other.Base && slices.Equal(r.Factors, other.Factors) && r.Still == other.Still && r.Scale() == other.Scale() &&
		r.Proportional == other.Proportional && r.Lead == other.Lead
}

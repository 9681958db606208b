package sample

import (
	"math"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// A logit's weight is exp(logit − greatest) in fixed point. Sums of weights are integers, so they are
// exact in any order: a filter may add them up in whichever way is fastest.
const (
	unitWeight   = 1 << 40
	stepsPerUnit = 64
	weightSteps  = 28 * stepsPerUnit // beyond 28 below the greatest logit, a weight is zero
)

var stepWeights = func() (table [weightSteps + 1]float64) {
	for i := range table {
		table[i] = unitWeight * exact.Exp(-float64(i)/stepsPerUnit)
	}
	return table
}()

// weight returns 2^40·exp(−gap) for a gap of 0 or more, from the nearest step and a quadratic. Before the
// truncation its relative error is below 1e-7.
func weight(gap float64) int64 {
	steps := float64(gap * stepsPerUnit)
	if !(steps < weightSteps) {
		return 0
	}
	nearest := steps + 0x1p52 // rounds to an integer and leaves it in the low bits, far faster than converting
	rest := steps - (nearest - 0x1p52)
	slope := float64(rest*(0.5/(stepsPerUnit*stepsPerUnit))) - 1.0/stepsPerUnit
	return int64(stepWeights[uint32(math.Float64bits(nearest))] * (1 + float64(rest*slope)))
}

// Softmax turns the logits of one row into probabilities, with the same bits on every machine.
type Softmax struct {
	greatest float64
	logSum   float64 // of exp(logit − greatest)
}

// NewSoftmax sums a row that is not empty.
func NewSoftmax(logits []float32) Softmax {
	top := float64(greatest(logits))
	var total int64
	for _, logit := range logits {
		total += weight(top - float64(logit))
	}
	return Softmax{top, exact.Log(float64(total) / unitWeight)}
}

// Logprob returns the log-softmax of one of the row's logits.
func (s Softmax) Logprob(logit float32) float64 { return float64(logit) - s.greatest - s.logSum }

// Probability returns the softmax of one of the row's logits.
func (s Softmax) Probability(logit float32) float64 { return exact.Exp(s.Logprob(logit)) }

// Logprob is a token and the log-softmax of its raw logit.
type Logprob struct {
	Token int32
	Value float64
}

// Logprobs returns the log-softmax of token's logit, and of the n best, best first. Only those n are
// allocated, since they go on to the user.
func Logprobs(logits []float32, token int32, n int) (logprob float64, best []Logprob) {
	softmax := NewSoftmax(logits)
	var scratch [32]Candidate
	if n > 0 {
		best = make([]Logprob, 0, min(n, len(logits)))
	}
	for _, c := range Top(scratch[:], logits, n) {
		best = append(best, Logprob{c.Token, softmax.Logprob(c.Logit)})
	}
	return softmax.Logprob(logits[token]), best
}

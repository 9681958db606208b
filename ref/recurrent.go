package ref

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/model"
)

// Apply computes one row of the op. past has the inputs of the positions before, oldest first.
func (o *Convolve) Apply(out, x, past []float32) {
	inputs := slices.Concat(past, x)
	for c := range x {
		var sum float32
		for i := c; i < len(inputs); i += len(x) {
			sum = addProduct(sum, o.Weights[i], inputs[i])
		}
		out[c] = Tame(activations[o.Activation].apply(Tame(sum)))
	}
}

// A delta net's state is never tamed, which would be half of the work on it.
// Instead no key and no correction is smaller than its floor, not even zero. An
// element of the state is then zero or at least 2^−82, however long it decays.
const (
	KeyFloor        = 0x1p-20
	CorrectionFloor = 0x1p-38
	DecayLimit      = 40 // a decay is at least 2^−DecayLimit
)

func flush(x, floor float32) float32 {
	if -floor < x && x < floor {
		return 0
	}
	return x
}

// lift keeps x at least floor away from zero.
func lift(x, floor float32) float32 { return flush(x, 2*floor) + floor }

// Log1pSeries approximates log(1 + t)/z in z², where z = t/(2 + t) and t ≤ 1, highest power first.
var Log1pSeries = [...]float32{2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2}

// softplus is log(1 + e^x).
func softplus(x float32) float32 {
	t := Tame(boundedExp2(mul(max(x, -x), -Log2E)))
	z := mul(t, Reciprocal(t+2))
	series := Log1pSeries[0]
	for _, c := range Log1pSeries[1:] {
		series = addProduct(c, series, mul(z, z))
	}
	return Tame(addProduct(max(x, 0), z, series))
}

// Gates returns a value head's β and its decay α, given its elements of Beta and Decay.
func (o *Delta) Gates(head int, beta, decay float32) (float32, float32) {
	exponent := mul(mul(softplus(Tame(decay+o.Bias[head])), o.Rate[head]), Log2E)
	return Tame(logistic(mul(beta, -Log2E))), exp2(clamp(exponent, -DecayLimit, 0))
}

// DeltaNorms returns the norms that give each head of the keys a length of 1, and of the queries 1/√dim.
func DeltaNorms(dim int) (query, key Norm) {
	norm := func(gain float64) Norm {
		return Norm{Gain: slices.Repeat([]float32{float32(gain)}, dim), Epsilon: float32(1e-6 / float64(dim))}
	}
	return norm(1 / float64(dim)), norm(1 / math.Sqrt(float64(dim)))
}

// Change is what a row does to a delta net's state.
type Change struct {
	Decays      []float32 // [ValueHeads]
	Keys        []float32 // [KeyHeads][KeyDim]
	Corrections []float32 // [ValueHeads][ValueDim]
}

// Apply computes one row of the op, and changes the state, which is [ValueHeads][KeyDim][ValueDim].
func (o *Delta) Apply(r model.Recurrence, out, x, beta, decay, state []float32) Change {
	c := Change{make([]float32, r.ValueHeads), make([]float32, r.Keys()), make([]float32, r.Values())}
	queries, values := make([]float32, r.Keys()), x[2*r.Keys():]
	queryNorm, keyNorm := DeltaNorms(r.KeyDim)
	queryNorm.Apply(queries, x[:r.Keys()], nil)
	keyNorm.Apply(c.Keys, x[r.Keys():][:r.Keys()], nil)
	for i := range queries {
		queries[i], c.Keys[i] = flush(queries[i], KeyFloor), lift(c.Keys[i], KeyFloor)
	}

	// read is the product of a column of the state with its head of some keys or queries.
	read := func(column int, by []float32) (sum float32) {
		head := column / r.ValueDim
		for i, factor := range by[head%r.KeyHeads*r.KeyDim:][:r.KeyDim] {
			sum = addProduct(sum, state[(head*r.KeyDim+i)*r.ValueDim+column%r.ValueDim], factor)
		}
		return Tame(sum)
	}
	for head := range r.ValueHeads {
		var strength float32
		strength, c.Decays[head] = o.Gates(head, beta[head], decay[head])
		for j := head * r.ValueDim; j < (head+1)*r.ValueDim; j++ {
			missing := Tame(values[j] - mul(c.Decays[head], read(j, c.Keys)))
			c.Corrections[j] = lift(mul(strength, missing), CorrectionFloor)
		}
	}
	c.Apply(r, state)
	for j := range out {
		out[j] = read(j, queries)
	}
	return c
}

// Apply makes the change.
func (c Change) Apply(r model.Recurrence, state []float32) {
	for head, decay := range c.Decays {
		for i, key := range c.Keys[head%r.KeyHeads*r.KeyDim:][:r.KeyDim] {
			row := state[(head*r.KeyDim+i)*r.ValueDim:]
			for j, correction := range c.Corrections[head*r.ValueDim:][:r.ValueDim] {
				row[j] = addProduct(mul(decay, row[j]), key, correction)
			}
		}
	}
}

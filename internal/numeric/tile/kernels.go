package tile

import "github.com/lockstep/lockstep/internal/numeric/quant"

// Kernels is one instruction set's code. Each kernel gives the bits of the
// scalar op that it is named after. Unless a comment says otherwise, the length
// of out sets the work, and is a positive multiple of 64.
type Kernels struct {
	Name string

	// Multiply has, for each format, the kernels for 1, 2, … tokens.
	Multiply map[quant.Format][]func(*Product)
	// Prepare has, for each Operand.Columns, the kernel that writes x, a whole
	// number of steps, as one of the tokens interleaved in dst.
	Prepare map[int]Prepare
	// PrepareApart is like that, with SignsApart. A tier whose products are of 16 bits has it.
	PrepareApart map[int]Prepare

	// These speed up loading, and may lack any format. Pack does the work of the
	// function Pack. Quantize does that of quant's, from clean BF16 weights.
	Pack, Quantize map[quant.Format]func(dst, src []byte)

	// Mix has the kernels for 1, 2, … queries.
	Mix []func(*Mix)
	// Softmax turns each span of 64 scores into its weights, and gives its peak
	// and total. A score of −Inf is no position at all.
	Softmax func(scores []float32, peaks []int32, totals []float32)
	// Merge writes the tame sum of scales[i]·parts[i·stride:], from left to right.
	Merge func(out, parts []float32, stride int, scales []float32)

	// Squares is the folded sum of x's squares.
	Squares func(x []float32) float32
	// Scale writes the tame (x·scale)·gain.
	Scale func(out, x, gain []float32, scale float32)
	// ScaleAdd writes the tame (x·scale)·gain + residual.
	ScaleAdd func(out, x, gain, residual []float32, scale float32)
	// AddScaled adds x·scale to out, in two roundings, and does not tame it.
	AddScaled func(out, x []float32, scale float32)
	// AddProduct is like AddScaled, with a factor for each element.
	AddProduct func(out, x, gain []float32)
	// Gate has, for each activation f, the kernel that writes the tame f(x)·up + residual.
	Gate []func(out, x, up, residual []float32)
	// SoftCap caps each element of out, a multiple of Rows, given the limit's CapRate.
	SoftCap func(out []float32, limit, rate float32)
	// Rotate turns the pairs of one head.
	Rotate func(out, x, turns []float32)
	// ScaleQuery makes each element of out the Short of its tame product with scale.
	ScaleQuery func(out []float32, scale float32)
	// Halves rounds x to F16, saturating.
	Halves func(out []uint16, x []float32)

	// A block of a delta net's state is rows of 64 columns, one for each element of by.
	// ReadState writes the tame sum of those rows times those elements, in order.
	ReadState func(out, state, by []float32)
	// ChangeState writes decay·state + key·corrections to changed, and reads that as ReadState does.
	ChangeState func(out, changed, state, key, corrections, by []float32, decay float32)
	// Correct turns what ReadState has written for a key into the corrections.
	Correct func(out, values []float32, decay, strength float32)
	// FloorQuery and FloorKey apply ref.KeyFloor.
	FloorQuery, FloorKey func(out []float32)

	// Stream reads all of data, a multiple of 256 bytes, to measure memory.
	Stream func(data []byte)
	// Peak measures arithmetic. It does PeakMultiplyAdds multiply-adds of bytes in each of so many
	// rounds, on registers alone, with the fastest instructions that Multiply has.
	Peak func(rounds int)
}

// Prepare is a kernel that writes an operand.
type Prepare = func(dst []byte, x []float32, token, tokens int, sumFactor int32)

// Operand returns what the Multiply kernels of a layout read, and the kernel that writes it.
func (k *Kernels) Operand(l Layout) (Operand, Prepare) {
	if k.PrepareApart != nil && l.Saturates() {
		return l.Operand.Apart(), k.PrepareApart[l.Columns]
	}
	return l.Operand, k.Prepare[l.Columns]
}

// PeakMultiplyAdds is the work in one round of a Peak kernel.
const PeakMultiplyAdds = 1536

// Product is the work of a Multiply kernel: consecutive tiles times some tokens.
type Product struct {
	Weights *byte
	Operand *byte
	Tiles   int
	Steps   int // in a tile

	Out      *float32 // the first token's, at the first tile's row
	Residual *float32 // laid out like Out, or nil
	Stride   int      // bytes from one token's Out to the next
	Bias     *float32 // or nil

	// The kernel prefetches a piece's worth of weights from Ahead as it starts
	// each piece, then adds AheadStep to it.
	Ahead     uintptr
	AheadStep int
}

// MixWidth is the number of F16 values in a row that a Mix kernel reads.
const MixWidth = 64

// Mix is the work of an attention kernel. For each query q,
//
//	Out[q][0:64] = Σ Factors[q][i]·Halves[i][0:64], for i from 0 to Depth−1
//
// in that order. With keys stored by dimension this scores a page, and with
// values stored by position it mixes one.
type Mix struct {
	Halves *uint16
	Depth  int

	Factors, Out            *float32
	FactorStride, OutStride int // bytes from one query to the next

	Resume int     // not zero: the sums start from Out, and not from zero
	Ahead  uintptr // Depth rows from here are prefetched
}

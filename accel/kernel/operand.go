package kernel

import (
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// Form is the way that a vector is made ready to meet weights.
type Form int

// Every form is padded with zeros to whole spans. Shorts are floats, row after row.
//
// The forms in blocks interleave TokenTile rows, a span at a time. A span is a
// run of lists, each with an entry for every one of those rows. First comes a
// list for each Chunk of int8 codes, with its words in the order of FourAt. Then
// come the summaries. Of SmallBlocks there is a list for each Chunk, with its
// scale and the sum of its codes as floats. LargeBlocks have a list of scales,
// and lists of four words that hold the sums of their groups.
const (
	Shorts Form = iota
	SmallBlocks
	LargeBlocks
	Forms
)

// The sizes of the forms in blocks.
const (
	Chunk     = 32 // integer weights that are multiplied at a time
	TokenTile = 8
	CodeWords = ref.MatrixSpan / 4 // of one row's span
	SpanWords = CodeWords + 16     // with its summaries
)

// FourAt is where a chunk keeps its q-th four codes. A matrix unit wants each
// four of the first half beside one of the second.
func FourAt(q int) int { return q%4*2 + q/4 }

// BlockScale is where the summaries of LargeBlocks keep the scale.
const BlockScale = 0

// GroupSums is where they keep the sums of their groups of 32 or of 16. Those are
// cut into bytes, to meet the minimums in a packed dot product: first the
// LowSumBits of each, then the rest. The sums of 32 are in order. Those of 16
// follow minimums of four bits: of each eight, the even and then the odd.
func GroupSums(group int) int { return 4 * Chunk / group }

// LowSumBits is the most that a signed byte holds of a number that is not negative.
const LowSumBits = 7

// FormOf returns the form that meets a format.
func FormOf(format quant.Format) Form {
	switch format.BlockSize() {
	case 1:
		return Shorts
	case Chunk:
		return SmallBlocks
	}
	return LargeBlocks
}

// Words is the size of an operand in this form.
func (f Form) Words(rows, width int) int {
	spans := (width + ref.MatrixSpan - 1) / ref.MatrixSpan
	if f == Shorts {
		return rows * spans * ref.MatrixSpan
	}
	return (rows + TokenTile - 1) / TokenTile * TokenTile * spans * SpanWords
}

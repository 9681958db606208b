package kernel

import (
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// The fields of the record that describes each row of a batch.
const (
	RowCount    = iota // positions that it attends to
	RowStraight        // those before its path
	RowPages           // where its page table lies
	RowPath            // where the cells of its path lie
	RowSlot            // its own place in the cache
	RowRecall
	RowKeep
	RowGather // in record i, the row that is gathered i-th
	RowWords
)

// Form is the way that a vector is made ready to meet weights.
type Form int

// A row of Shorts is floats. A row in blocks is all its int8 codes, and then two
// words for each Chunk of them: the scale, and the sums of its halves as int16.
// Either is padded with zeros to whole spans.
const (
	Shorts Form = iota
	SmallBlocks
	LargeBlocks
	Forms
)

// Chunk is the number of integer weights that a thread takes at a time.
const Chunk = 32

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

// CodeWords is the size of a span's codes.
const CodeWords = ref.MatrixSpan / 4

// SpanWords is the size of a span in this form.
func (f Form) SpanWords() int {
	if f == Shorts {
		return ref.MatrixSpan
	}
	return CodeWords + 2*ref.MatrixSpan/Chunk
}

// Bounds of one launch of Multiply.
const (
	MaxProducts = 3
	MaxTokens   = 16 // rows of the batch that share a read of the weights
)

// The cache keeps keys and values in separate buffers, each a run of planes: one
// for every layer and head. A plane of values is [slot][word]. A plane of keys
// is [page][word/4][cell][word%4], so that threads which take a position each
// read neighbouring words.

// MaxHeadDim bounds a head, whose query lies in local memory.
const MaxHeadDim = 512

// CellWords is the size of a key or a value, padded with zeros to whole wide loads.
func CellWords(headDim int) int { return (headDim + 7) / 8 * 4 }

// The fields of a partial result of attention.
const (
	PartialPeak = iota
	PartialTotal
	PartialMixed // a word for each dimension
)

// GroupSpans is the number of attention's spans in one of its groups.
const GroupSpans = ref.AttentionGroup / ref.AttentionSpan

// MaxEdits bounds the list that EditCache takes, and with it the kernel's loops.
// The list is a count, then a pair of slots for each edit. The first of a pair
// is None to clear the page that starts at the second.
const MaxEdits = 256

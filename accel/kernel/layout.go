package kernel

import (
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// The fields of the record that describes each row of a batch.
const (
	RowCount    = iota // positions up to its own
	RowStraight        // those before its path, or to the end of its block
	RowPages           // where its page table lies
	RowPath            // where the cells of its path lie
	RowSlot            // its own place in the cache
	RowRecall
	RowKeep
	RowGather // in record i, the row that is gathered i-th
	RowWords
)

// A choice is a row's use of an expert. Each gets a seat, which is a row of the
// experts' operands and results. An expert's seats are neighbours, and are padded
// with empty ones to whole tiles of the batch. A list gives each seat's owner:
// its expert, or None. These are the fields of a choice's record.
const (
	ChoiceExpert = iota
	ChoiceWeight
	ChoiceNumber // among its expert's
	ChoiceSeat
	ChoiceWords
)

// MaxProducts bounds the matrices in one launch of Multiply.
const MaxProducts = 3

// Unwanted is what Multiply writes in the columns outside a batch's stripes. It is below every tame value.
const Unwanted = -2 * ref.Ceiling

// FormatBit stands for a format in a set of them, which must fit in a word.
func FormatBit(format quant.Format) int { return 1 << slices.Index(quant.All, format) }

// FormatBits is the set of the formats that meet a condition.
func FormatBits(condition func(quant.Format) bool) (bits int) {
	for _, format := range quant.All {
		if condition(format) {
			bits |= FormatBit(format)
		}
	}
	return bits
}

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

// PeakColumns is the number of an output's columns that share a peak, in the search for its best values.
const PeakColumns = 16

// MaxEdits bounds the list that EditCache takes, and with it the kernel's loops.
// The list is a count, then a pair of slots for each edit. The first of a pair
// is None to clear the page that starts at the second.
const MaxEdits = 256

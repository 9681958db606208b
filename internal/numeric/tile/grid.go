package tile

import (
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Grid places the indices and the signs of a format that has a grid. A kernel
// first expands a step's into codes of 4 bits, and then multiplies as for any table.
//
// An expanded piece is four vectors. Word j of a row has its columns 8j to 8j+3
// in its low nibbles, and the next four in its high ones.
//
// The low bytes of the indices come first, in Vectors vectors for each piece.
// Byte j of a lane is for word j: for all of it, or for its low nibbles in the
// first vector and its high ones in the second. High has their other bits, with a
// chunk for each vector.
//
// Then each piece has a vector of signs, in which bit j of a nibble is the sign
// for that nibble of word j. Where only seven of eight signs are stored, a lane's
// top nibble is free. So the last piece has no vector: its nibble p lies there in piece p's.
type Grid struct {
	*quant.Grid
	Vectors                int
	LowAt, HighAt, SignsAt int
	High                   Planes
}

const (
	Pieces     = 8 // in a block of 256
	PieceWords = 4 // of each row, in an expanded piece

	// ExpandedBytes is the size of an expanded step.
	ExpandedBytes = Pieces * PieceWords * VectorBytes
	// ExpansionBytes has room after that for the step's indices, in 16 bits each.
	ExpansionBytes = 2 * ExpandedBytes

	TopNibble = 0xf0000000            // of a lane
	SignBits  = 0x11 * quant.SignCode // in each byte of an expanded piece
)

func gridOf(grid *quant.Grid, at int) *Grid {
	g := &Grid{Grid: grid, Vectors: 8 / grid.Run, LowAt: at, High: planesOf(256/grid.Run, grid.IndexBits-8)}
	g.HighAt = g.LowAt + Pieces*g.Vectors*VectorBytes
	g.SignsAt = g.HighAt + g.High.Bytes()
	return g
}

// Words returns the grid's entries as they lie in an expanded word. A run of four fills the low nibbles.
func (g *Grid) Words() []uint32 {
	words := make([]uint32, len(g.Entries))
	for i, entry := range g.Entries {
		for column := range g.Run {
			words[i] |= entry >> (4 * column) & 15 << nibbleOf(column)
		}
	}
	return words
}

// nibbleOf returns the lowest bit of a column's nibble in an expanded word.
func nibbleOf(column int) int { return column%4*8 + column/4*4 }

// append adds a lane's words for a block's indices and signs.
func (g *Grid) append(lane []uint32, b *quant.Block) []uint32 {
	var low, high []uint8
	for piece := range slices.Chunk(b.Indices[:256/g.Run], 32/g.Run) {
		for vector := range g.Vectors {
			for j := range PieceWords {
				index := piece[j*g.Vectors+vector]
				low, high = append(low, uint8(index)), append(high, uint8(index>>8))
			}
		}
	}
	lane = g.High.append(planesOf(len(low), 8).append(lane, low), high)

	var signs [Pieces]uint32
	for i, eight := range b.Signs {
		for column := range g.SignBits {
			signs[i/PieceWords] |= uint32(eight>>column&1) << (nibbleOf(column) + i%PieceWords)
		}
	}
	for p := range signs[:Pieces-1] {
		if g.SignBits == 7 {
			signs[p] |= signs[Pieces-1] >> (4 * p) << 28
		}
	}
	return append(lane, signs[:g.SignBits]...)
}

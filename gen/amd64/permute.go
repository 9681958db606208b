package main

import (
	"slices"

	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// Expanding a grid with VBMI. An entry is squeezed into two bytes, each of which
// holds two bytes of its word, and VPERMI2B looks one up in a segment of 128 entries.

const (
	segmentEntries = 2 * tile.VectorBytes
	together       = 4 // vectors of indices that share the loads of a segment

	// selected is VPTERNLOG's table for destination where first is clear, and second where it is set.
	selected = 0xd8
)

// squeezed is a vector of entries.
type squeezed [2]vector

// squeeze is how far a word's odd bytes move up, to share a byte with the even ones.
func (e *expander) squeeze() int { return 16 / e.Run }

func (e *expander) permute() {
	var table []byte
	for half := range 2 {
		for _, word := range e.Words() {
			table = append(table, byte(word>>(16*half)|word>>(16*half+8)<<e.squeeze()))
		}
	}
	e.data(e.name, table)

	signMask, signsOf := e.loaded(e.constant(tile.SignBits)), e.signs(0)
	evenMask := e.loaded(e.constant(0xff / (1<<e.squeeze() + 1)))
	// With four rows' indices ordered by word, unpacking leaves each row's word in its lane.
	byWord := e.loaded(e.constant(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15))
	ordered := func(offset int) vector {
		v := e.loaded(at(e.step, offset))
		e.VPSHUFB(byWord, v, v)
		return v
	}
	var high []vector
	for offset := e.HighAt; offset < e.SignsAt; offset += tile.VectorBytes {
		high = append(high, ordered(offset))
	}

	for first := 0; first < tile.Pieces*e.Vectors; first += together {
		e.scope(func() {
			var entries []squeezed
			for i := range together {
				indices := ordered(e.LowAt + (first+i)*tile.VectorBytes)
				entries = append(entries, squeezed{indices, e.loaded(indices)})
			}
			e.scope(func() { e.lookUp(entries, e.segments(entries, high, first), e.data(e.name, table)) })
			piece := first / e.Vectors
			for ofPiece := range slices.Chunk(entries, e.Vectors) {
				e.scope(func() {
					signs := signsOf(piece)
					for j, word := range e.transposed(e.unsqueezed(ofPiece, evenMask)) {
						e.storeSigned(word, signs, signMask, j, e.word(piece, j, 0))
					}
				})
				piece++
			}
		})
	}
}

// segments returns each index's segment: its bit 7 in place, and its higher bits at the bottom.
func (e *expander) segments(indices []squeezed, high []vector, first int) []vector {
	segments, spare, top := e.vectors(len(indices)), e.vector(), e.loaded(e.constant(0x80))
	for i, segment := range segments {
		e.VANDPS(top, indices[i][0], segment)
		for _, plane := range e.High {
			from, shift := plane.Place(first + i)
			e.orMasked(e.shifted(high[from/tile.VectorBytes], -shift, spare), e.fieldMask(plane), segment, spare)
		}
	}
	return segments
}

// lookUp replaces indices with their entries, those of one segment at a time.
func (e *expander) lookUp(entries []squeezed, segments []vector, table mem) {
	for s := range len(e.Entries) / segmentEntries {
		e.scope(func() {
			var halves [2][2]vector
			for half := range halves {
				from := table.Offset(half*len(e.Entries) + s*segmentEntries)
				halves[half] = [2]vector{e.loaded(from), e.loaded(from.Offset(tile.VectorBytes))}
			}
			this := e.loaded(e.constant(byte(s<<7 | s>>1)))
			for i, entry := range entries {
				e.VPCMPEQB(this, segments[i], reg.K1)
				for half, v := range entry {
					e.VPERMI2B(halves[half][1], halves[half][0], reg.K1, v)
				}
			}
		})
	}
}

// unsqueezed returns a vector for each byte of a piece's words. It overwrites the entries.
func (e *expander) unsqueezed(entries []squeezed, evenMask vector) (bytes []vector) {
	for half, even := range entries[0] {
		odd := e.vector()
		e.VPSRLD(imm(e.squeeze()), even, odd)
		if len(entries) == 1 {
			e.VANDPS(evenMask, even, even)
			e.VANDPS(evenMask, odd, odd)
		} else { // the second run fills the high nibbles
			second, moved := entries[1][half], e.vector()
			e.VPSLLD(imm(e.squeeze()), second, moved)
			e.VPTERNLOGD(imm(selected), evenMask, even, moved)
			e.VPTERNLOGD(imm(selected), evenMask, odd, second)
			even, odd = moved, second
		}
		bytes = append(bytes, even, odd)
	}
	return bytes
}

// transposed turns vectors of bytes into words, in the same registers.
func (e *expander) transposed(v []vector) []vector {
	pairs := e.vectors(4)
	for i := 0; i < 4; i += 2 {
		e.VPUNPCKLBW(v[i+1], v[i], pairs[i/2])
		e.VPUNPCKHBW(v[i+1], v[i], pairs[2+i/2])
	}
	for i := 0; i < 4; i += 2 {
		e.VPUNPCKLWD(pairs[i+1], pairs[i], v[i])
		e.VPUNPCKHWD(pairs[i+1], pairs[i], v[i+1])
	}
	return v
}

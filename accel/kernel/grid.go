package kernel

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// A format with a grid keeps its indices and signs, since its codes would take up
// to twice the room. A chunk is the low byte of each index, and then a word of
// signs, in which the q-th four weights have bit SignAt(q) of each byte. The
// indices' high bits and the scales have a list each in the header.
//
// Where the eighth sign of each eight follows from the rest, the top SpareBits of
// the signs are free. They take the place of the first of those lists that they fit.
const (
	SpareBits = 4
	InSigns   = -1 // where such a list starts
)

// GridUnroll bounds the chunks that a thread with a whole tile of tokens has in
// flight. NVIDIA's compiler spills the grid's entries for more.
const GridUnroll = 2

// SignAt puts the first four of each eight weights in the low nibbles, and the second in the high ones.
func SignAt(q int) int { return q/2 + q%2*4 }

// HighBits is the size of a chunk's entry in the list of the indices' high bits.
func (p *Packing) HighBits() int { return Chunk / p.Grid.Run * (p.Grid.IndexBits - 8) }

func (p *Packing) layGrid() {
	p.ChunkWords = Chunk/p.Grid.Run/4 + 1
	for at := 0; at < p.ChunkWords; at += 2 {
		p.Planes = append(p.Planes, Plane{Bits: min(p.ChunkWords-at, 2), At: at})
	}
	p.ScaleField, p.HeaderWords = p.ScaleBits, 1
	spare := p.Grid.SignBits == 7
	list := func(bits int) (at int) {
		if spare && bits == SpareBits {
			spare = false
			return InSigns
		}
		at, p.HeaderWords = p.HeaderWords, p.HeaderWords+p.SpanChunks()*bits/32
		return at
	}
	p.HighsAt, p.ScalesAt = list(p.HighBits()), list(Chunk/p.Group*p.ScaleField)
}

// packGrid fills in a row's span, which is one block.
func (p *Packing) packGrid(span []uint32, row int, block *quant.Block) {
	runs, groups, high := Chunk/p.Grid.Run, Chunk/p.Group, p.Grid.IndexBits-8
	span[p.DAt*Tile+row] = uint32(block.D)
	for chunk := range p.SpanChunks() {
		var words [3]uint32
		var highs, scales, signs uint32
		for i, index := range block.Indices[chunk*runs:][:runs] {
			words[i/4] |= uint32(index&0xff) << (i % 4 * 8)
			highs |= uint32(index>>8) << (i * high)
		}
		for g, scale := range block.Scales[chunk*groups:][:groups] {
			scales |= uint32(scale) << (g * p.ScaleField)
		}
		for i, eight := range block.Signs[chunk*Chunk/8:][:Chunk/8] {
			signs |= bitsToBytes(eight&15)<<SignAt(2*i) | bitsToBytes(eight>>4)<<SignAt(2*i+1)
		}
		put := func(list, bits int, value uint32) {
			if list == InSigns {
				signs = signs<<SpareBits>>SpareBits | value<<(32-SpareBits)
			} else {
				putListed(span[row:], list, chunk, bits, value)
			}
		}
		put(p.HighsAt, runs*high, highs)
		put(p.ScalesAt, groups*p.ScaleField, scales)
		words[p.ChunkWords-1] = signs
		for _, plane := range p.Planes {
			for i := range plane.Bits {
				span[(p.HeaderWords+chunk*p.ChunkWords+plane.At)*Tile+row*plane.Bits+i] = words[plane.At+i]
			}
		}
	}
}

// bitsToBytes returns a word whose byte i is bit i of a nibble.
func bitsToBytes(nibble uint8) uint32 { return uint32(nibble) * 0x00204081 & 0x01010101 }

func gridWords(format quant.Format) int {
	if grid := format.Traits().Grid; grid != nil {
		return len(grid.Entries) * grid.Run / 4
	}
	return 0
}

// grids is every grid, with a byte for each magnitude. The smaller come first.
var grids = sync.OnceValues(func() (words []uint32, starts map[quant.Format]int) {
	starts = map[quant.Format]int{}
	for _, format := range slices.SortedStableFunc(slices.Values(quant.All), func(a, b quant.Format) int { return cmp.Compare(gridWords(a), gridWords(b)) }) {
		starts[format] = len(words)
		t := format.Traits()
		for i := range gridWords(format) {
			var four [4]byte
			for j := range four {
				weight := 4*i + j
				four[j] = byte(t.Value(uint8(t.Grid.Entries[weight/t.Grid.Run] >> (weight % t.Grid.Run * 4))))
			}
			words = append(words, binary.LittleEndian.Uint32(four[:]))
		}
	}
	return words, starts
})

// GridAt is where a format's grid lies in every buffer that holds such weights.
// The place is fixed, as Multiply has all the parameters that Vulkan promises.
func GridAt(format quant.Format) int {
	_, starts := grids()
	return starts[format]
}

// Grids is what a buffer must start with to hold weights in these formats. It must not be changed.
func Grids(formats ...quant.Format) []uint32 {
	words, starts := grids()
	end := 0
	for _, format := range formats {
		end = max(end, starts[format]+gridWords(format))
	}
	return words[:end]
}

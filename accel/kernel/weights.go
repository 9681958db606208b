package kernel

import (
	"encoding/binary"
	"math"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// Tile is the number of a matrix's rows that are interleaved, so that threads
// which take a row each read neighbouring words.
const Tile = 8

// Packing is the layout of one format's weights on a device.
//
// A row is a run of spans, and a span is a header and then chunks; the last span
// has only the chunks that it needs. Each word of a header is a field, and so is
// each plane of a chunk. A tile holds its rows' first fields side by side, then
// their second fields, and so on.
type Packing struct {
	*quant.Traits
	Form Form

	// Where the header's lists start. D and M have DField bits for each block: a
	// half, or the exponent of a float. They share a word if the span is one
	// block. Scales and minimums are ScaleField bits each.
	DAt, MAt, ScalesAt, MinsAt int
	HighsAt                    int // of a format with a grid
	DField, ScaleField         int
	HeaderWords                int

	ChunkSize, ChunkWords int // in weights, and in words
	Planes                []Plane
}

// Plane is some bits of every code in a chunk. Four codes lie in the four bytes
// of a word: the q-th four in word q%Bits, from bit q/Bits·Bits of each byte.
// Float weights are cut into planes of four whole words, and a chunk with a grid into planes of two.
type Plane struct {
	Bits  int // and so the number of words
	Shift int // where those bits lie in a code
	At    int // in the chunk
}

// PackingOf returns a format's layout.
func PackingOf(format quant.Format) Packing {
	p := Packing{Traits: format.Traits(), Form: FormOf(format), ChunkSize: Chunk, DField: 16}
	if p.Form == Shorts {
		p.ChunkSize, p.ChunkWords = 8, 2*p.Bytes
		for at := 0; at < p.ChunkWords; at += 4 {
			p.Planes = append(p.Planes, Plane{Bits: 4, At: at})
		}
		return p
	}
	if p.Grid != nil {
		p.layGrid()
		return p
	}
	for _, bits := range []int{8, 4, 2, 1} {
		if p.Bits&bits != 0 {
			p.Planes = append(p.Planes, Plane{Bits: bits, Shift: p.ChunkWords, At: p.ChunkWords})
			p.ChunkWords += bits
		}
	}
	if p.DIsExponent {
		p.DField = 8
	}
	list := p.SpanChunks() * p.DField / 32
	p.MAt = list
	if p.Form == LargeBlocks {
		p.ScaleField = (p.ScaleBits + 3) / 4 * 4
		list = ref.MatrixSpan / p.Group * p.ScaleField / 32
		p.MAt, p.ScalesAt, p.MinsAt = 0, 1, 1+list
	}
	if p.HeaderWords = p.ScalesAt + list; p.HasMin {
		p.HeaderWords += list
	}
	return p
}

// SpanChunks is the number of chunks in a whole span.
func (p *Packing) SpanChunks() int { return ref.MatrixSpan / p.ChunkSize }

// SpanWords is the size of one row's whole span.
func (p *Packing) SpanWords() int { return p.HeaderWords + p.SpanChunks()*p.ChunkWords }

// TileWords is the size of a tile whose rows have so many weights.
func (p *Packing) TileWords(cols int) int {
	spans, chunks := (cols+ref.MatrixSpan-1)/ref.MatrixSpan, (cols+p.ChunkSize-1)/p.ChunkSize
	return Tile * (spans*p.HeaderWords + chunks*p.ChunkWords)
}

// Pack fills whole tiles with the rows of cols weights in src, and then zeros.
func Pack(tiles []uint32, src []byte, format quant.Format, cols int) {
	clear(tiles)
	p, rowBytes := PackingOf(format), format.Bytes(cols)
	for row := range len(src) / rowBytes {
		tile, weights := tiles[row/Tile*p.TileWords(cols):], src[row*rowBytes:][:rowBytes]
		if p.Form == Shorts {
			packFloats(tile, row%Tile, weights)
		} else {
			p.packBlocks(tile, row%Tile, weights, format)
		}
	}
}

func packFloats(tile []uint32, row int, src []byte) {
	for at := 4 * row; len(src) > 0; at += 4 * Tile {
		var plane [16]byte
		src = src[copy(plane[:], src):]
		for i := range 4 {
			tile[at+i] = binary.LittleEndian.Uint32(plane[4*i:])
		}
	}
}

func (p *Packing) packBlocks(tile []uint32, row int, src []byte, format quant.Format) {
	var block quant.Block
	for col := 0; len(src) > 0; col, src = col+p.Size, src[p.Bytes:] {
		format.DecodeStored(&block, src)
		span, chunk := tile[col/ref.MatrixSpan*p.SpanWords()*Tile:], col%ref.MatrixSpan/Chunk
		if p.Grid != nil {
			p.packGrid(span, row, &block)
			continue
		}
		p.packHeader(span[row:], &block, chunk)
		for i := range p.Size / Chunk {
			p.packCodes(span[(p.HeaderWords+(chunk+i)*p.ChunkWords)*Tile:], row, (*[Chunk]uint8)(block.Codes[i*Chunk:]))
		}
	}
}

// packHeader adds the scales of the block that starts at a chunk.
func (p *Packing) packHeader(header []uint32, block *quant.Block, chunk int) {
	put := func(list, index, bits int, value uint32) { putListed(header, list, index, bits, value) }
	d := uint32(block.D)
	if p.DIsExponent {
		d = math.Float32bits(p.Factor(block.D)) >> 23
	}
	put(p.DAt, chunk, p.DField, d)
	if p.Form == SmallBlocks {
		if p.HasMin {
			put(p.MAt, chunk, 16, uint32(block.M))
		}
		return
	}
	put(p.MAt, 1, 16, uint32(block.M))
	for g := range p.Size / p.Group {
		put(p.ScalesAt, g, p.ScaleField, uint32(block.Scales[g]))
		if p.HasMin {
			put(p.MinsAt, g, p.ScaleField, uint32(block.Mins[g]))
		}
	}
}

func putListed(header []uint32, list, index, bits int, value uint32) {
	header[(list+index*bits/32)*Tile] |= value << (index * bits % 32)
}

func (p *Packing) packCodes(chunk []uint32, row int, codes *[Chunk]uint8) {
	for _, plane := range p.Planes {
		mask := uint32(plane.Mask())
		for i := range plane.Bits {
			var word uint32
			for four := i; four < Chunk/4; four += plane.Bits {
				word |= binary.LittleEndian.Uint32(codes[4*four:]) >> plane.Shift & mask << (four - i)
			}
			width := plane.Width()
			chunk[(plane.At+i&-width)*Tile+row*width+i&(width-1)] = word
		}
	}
}

// Mask picks one field from each byte of a word.
func (p Plane) Mask() int { return (1<<p.Bits - 1) * 0x01010101 }

// Width is the number of words that one load takes. A plane of eight words is
// two fields of four.
func (p Plane) Width() int { return min(p.Bits, 4) }

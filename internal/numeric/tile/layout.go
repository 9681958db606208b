// Package tile is the contract between the CPU backend and its generated
// kernels: how weights and operands lie in memory, and what each kernel does.
// It is one of Lockstep's insides, with no compatibility promise.
//
// A tile is 16 rows of a matrix, one in each 32-bit lane of a 64-byte vector.
// Narrower instruction sets take a vector in parts. With rows in the lanes, a
// sum never crosses lanes, so it runs in the oracle's order at any width, and
// a vector of weights unpacked once meets every token of a batch.
package tile

import (
	"math"
	"math/bits"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

const (
	Rows        = 16       // in a tile
	VectorBytes = 4 * Rows // four bytes of each row
	HalvesBytes = 2 * Rows // an F16 of each row
	PieceBytes  = 32       // of one token's operand: 32 codes, or 8 floats
)

// Layout places one step of a tile: the columns that a kernel takes at a time.
//
// For a float format a step is 8 columns, one after another, each of 16 weights.
// For an integer format it is a block: D, then M or the scales' tops, then the
// scales followed by the minimums, then the codes of each piece of 32 columns.
// A format with a grid has that in place of the codes.
type Layout struct {
	Columns int // in a step
	Bytes   int // in a step

	MAt, ScalesAt, CodesAt int
	Scales, Codes          Planes
	Grid                   *Grid // or nil; if there is one, Codes describes an expanded piece

	// Where eight scales have 6 bits, their top two would fill only half a vector.
	// They lie here instead, in order, in 16 bits for each row. Otherwise it is zero.
	TopsAt int

	// Every code's value is from −Offset to Largest−Offset. Offset is zero or a power of two.
	Offset, Largest int

	Operand Operand
}

// LayoutOf returns a format's layout. It takes exactly the bytes that the
// format's own blocks do.
func LayoutOf(f quant.Format) Layout {
	t := f.Traits()
	if f.IsFloat() {
		return Layout{Columns: 8, Bytes: 8 * Rows * t.Bytes, Operand: Operand{Columns: 8, Pieces: 1}}
	}
	l := Layout{Columns: t.Size, Bytes: Rows * t.Bytes, MAt: HalvesBytes, ScalesAt: HalvesBytes, Codes: planesOf(32, t.Bits)}
	scales := t.Size / t.Group
	if t.HasMin {
		l.ScalesAt, scales = 2*HalvesBytes, 2*scales
	}
	if t.DIsExponent {
		l.ScalesAt = Rows
	}
	l.Scales = planesOf(scales, t.ScaleBits)
	if len(l.Scales) == 2 && l.Scales[1].Vectors == 0 {
		l.Scales, l.TopsAt, l.ScalesAt = l.Scales[:1], l.ScalesAt, l.ScalesAt+HalvesBytes
	}
	l.CodesAt = l.ScalesAt + l.Scales.Bytes()
	if t.Grid != nil {
		l.Grid, l.Codes[0].Paired = gridOf(t.Grid, l.CodesAt), true
	}
	l.Offset, l.Largest = t.Offset, 1<<t.Bits-1
	if t.Values != nil {
		l.Offset = 1 << bits.Len(uint(-int(slices.Min(t.Values[:]))))
		l.Largest = l.Offset + int(slices.Max(t.Values[:]))
	}

	switch {
	case t.ScaleBits > 0:
		l.Operand = Operand{Columns: 256, Pieces: Pieces, TailBytes: 64}
	case t.HasMin:
		l.Operand = Operand{Columns: 32, Pieces: 1, TailBytes: 8, SumFactor: 1}
	default:
		l.Operand = Operand{Columns: 32, Pieces: 1, TailBytes: 8, SumFactor: -int32(l.Offset)}
	}
	return l
}

// Planes holds some small unsigned values of each row, cut into fields of 8, 4,
// 2 or 1 bits, lowest first. The values go in chunks of four, a byte each, so
// that a shift and a mask turn a plane's vector into one chunk of every row.
type Planes []Plane

// Plane is one field of each value.
type Plane struct {
	At, Vectors int  // its first byte, and its size
	Width, Low  int  // the field's bits, and the lowest one's place in the value
	Paired      bool // a vector holds two neighbouring chunks
}

func planesOf(values, bits int) (planes Planes) {
	for width, low := 8, 0; width > 0; width /= 2 {
		if bits&width != 0 {
			planes = append(planes, Plane{At: planes.Bytes(), Vectors: values * width / 32, Width: width, Low: low})
			low += width
		}
	}
	return planes
}

// Bytes is the size of all the planes.
func (p Planes) Bytes() (bytes int) {
	for _, plane := range p {
		bytes += plane.Vectors * VectorBytes
	}
	return bytes
}

// Place returns the offset of the vector that holds a chunk's field, and the
// field's place in each byte of it.
func (p Plane) Place(chunk int) (at, shift int) {
	if p.Paired {
		return p.At + chunk/2*VectorBytes, chunk % 2 * p.Width
	}
	return p.At + chunk%p.Vectors*VectorBytes, chunk / p.Vectors * p.Width
}

// Operand is the form of the activations that a format meets. The tokens that a
// kernel takes together are interleaved: a step has each piece for all of
// them, then each one's tail.
type Operand struct {
	Columns, Pieces, TailBytes int
	SumFactor                  int32 // of the sum in the tail of a block of 32

	// With SignsApart, a piece has its codes' sizes, and then a byte for each: 0x7f if the code
	// is negative, or else 0x80. A weight plus 128, XORed with that byte, is w or −w−1. So the
	// tail's sums, which are then of the negative codes' sizes alone, complete the product.
	SignsApart bool
}

// Apart returns the operand with SignsApart.
func (o Operand) Apart() Operand {
	o.SignsApart, o.SumFactor = true, 1
	return o
}

// Saturates reports whether two products of the format's unsigned codes can exceed 16 bits.
func (l Layout) Saturates() bool { return 2*127*l.Largest > math.MaxInt16 }

// PieceBytes is the size of one token's piece.
func (o Operand) PieceBytes() int {
	if o.SignsApart {
		return 2 * PieceBytes
	}
	return PieceBytes
}

// What a tail holds.
const (
	TailScale  = 0  // float32
	TailSum    = 4  // int32, in a block of 32: the sum of its codes, times SumFactor
	TailSums16 = 16 // 16 int16, in a block of 256: the sum of each 16 codes
	TailSums32 = 48 // 8 int16, in a block of 256: the sum of each 32 codes
)

// StepBytes is the size of one token's step.
func (o Operand) StepBytes() int { return o.Pieces*o.PieceBytes() + o.TailBytes }

// Steps is the number of steps in so many columns. A last, partial step of
// floats is filled with zeros.
func (o Operand) Steps(cols int) int { return (cols + o.Columns - 1) / o.Columns }

package ref

import (
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// MatrixSpan is the number of weights that a dot product sums from left to
// right. The spans' sums are then added, from left to right too.
const MatrixSpan = 256

// An activation block's scale is its largest magnitude times ScalePerLargest.
// A block of zeros divides by LeastScale instead.
const (
	ScalePerLargest float32 = 1.0 / 127
	LeastScale      float32 = 0x1p-50
)

// Operand is a vector made ready to meet weights of one format: rounded by
// Short for float weights, or else cut into blocks like theirs, in int8.
type Operand struct {
	floats []float32
	codes  []int8
	scales []float32 // one for each block
}

// Prepare readies x for DotRow.
func Prepare(x []float32, format quant.Format) Operand {
	if format.IsFloat() {
		floats := make([]float32, len(x))
		for i, v := range x {
			floats[i] = Short(v)
		}
		return Operand{floats: floats}
	}
	var o Operand
	for block := range slices.Chunk(x, format.BlockSize()) {
		var largest float32
		for _, v := range block {
			largest = max(largest, v, -v)
		}
		scale := mul(largest, ScalePerLargest)
		inverse := Reciprocal(max(scale, LeastScale))
		for _, v := range block {
			o.codes = append(o.codes, int8(nearest(mul(v, inverse))))
		}
		o.scales = append(o.scales, scale)
	}
	return o
}

// DotRow multiplies one row of a matrix, cols wide, by each operand.
func DotRow(sums []float32, format quant.Format, row []byte, cols int, operands []Operand) {
	clear(sums)
	span := weightSpan{format: format}
	for start := 0; start < cols; start += MatrixSpan {
		span.load(row, start, cols)
		for r := range operands {
			sums[r] += span.dot(&operands[r])
		}
	}
}

// weightSpan is one span of a matrix's row, decoded once for all of a batch.
type weightSpan struct {
	format      quant.Format
	start, size int
	floats      [MatrixSpan]float32
	blocks      [MatrixSpan / 32]quant.Block
}

// load decodes the span of a row of cols weights that begins at column start.
func (s *weightSpan) load(row []byte, start, cols int) {
	s.start, s.size = start, min(MatrixSpan, cols-start)
	row = row[s.format.Bytes(start):]
	if s.format.IsFloat() {
		s.format.Dequantize(s.floats[:s.size], row)
		return
	}
	t := s.format.Traits()
	for i := range s.size / t.Size {
		s.format.Decode(&s.blocks[i], row[i*t.Bytes:])
	}
}

// dot sums the span's products with x, from left to right.
func (s *weightSpan) dot(x *Operand) float32 {
	var sum float32
	switch s.format {
	case quant.F32:
		for i, w := range s.floats[:s.size] {
			sum = addProduct(sum, w, x.floats[s.start+i])
		}
	case quant.F16, quant.BF16:
		for i, w := range s.floats[:s.size] {
			sum = addExact(sum, w, x.floats[s.start+i])
		}
	default:
		t := s.format.Traits()
		for i := range s.size / t.Size {
			at := s.start + i*t.Size
			sum = addProduct(sum, blockDot(t, &s.blocks[i], x.codes[at:]), x.scales[at/t.Size])
		}
	}
	return sum
}

// blockDot multiplies a block of weights by codes. The sums are of integers, so
// a backend may take them in any order.
func blockDot(t *quant.Traits, b *quant.Block, codes []int8) float32 {
	var scaled, lows int32
	for g := range t.Size / t.Group {
		var products, sum int32
		for i := g * t.Group; i < (g+1)*t.Group; i++ {
			products += t.Value(b.Codes[i]) * int32(codes[i])
			sum += int32(codes[i])
		}
		scaled += t.Scale(b.Scales[g]) * products
		lows += int32(b.Mins[g]) * sum
	}
	dot := mul(t.Factor(b.D), toFloat(scaled))
	if t.HasMin {
		dot = addProduct(dot, quant.FromHalf(b.M), toFloat(lows))
	}
	return dot
}

// toFloat rounds n to the nearest float32, ties to even, by exact conversions
// and one add.
func toFloat(n int32) float32 { return float32(n&^0xfff) + float32(n&0xfff) }

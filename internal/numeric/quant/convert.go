package quant

import (
	"bytes"
	"encoding/binary"
	"math"
)

// Dequantize fills dst with the weights that src holds.
func (f Format) Dequantize(dst []float32, src []byte) {
	switch f {
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	case F16:
		for i := range dst {
			dst[i] = FromHalf(binary.LittleEndian.Uint16(src[2*i:]))
		}
	case BF16:
		dequantizeBrains(dst, src)
	default:
		f.dequantizeBlocks(dst, src)
	}
}

// dequantizeBrains takes four at a time, since quantizing at load starts here.
func dequantizeBrains(dst []float32, src []byte) {
	for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
		low, high := binary.LittleEndian.Uint32(src), binary.LittleEndian.Uint32(src[4:])
		dst[0], dst[1] = math.Float32frombits(low<<16), math.Float32frombits(low&^0xffff)
		dst[2], dst[3] = math.Float32frombits(high<<16), math.Float32frombits(high&^0xffff)
	}
	for i := range dst {
		dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
	}
}

func (f Format) dequantizeBlocks(dst []float32, src []byte) {
	t := f.Traits()
	var b Block
	for ; len(dst) > 0; dst, src = dst[t.Size:], src[t.Bytes:] {
		f.Decode(&b, src)
		d, m := t.Factor(b.D), FromHalf(b.M)
		for g := range t.Size / t.Group {
			scale, low := t.Scale(b.Scales[g]), float32(m*float32(b.Mins[g]))
			for i := g * t.Group; i < (g+1)*t.Group; i++ {
				dst[i] = float32(d*float32(scale*t.Value(b.Codes[i]))) + low
			}
		}
	}
}

// CanQuantize reports whether Quantize can write this format.
func (f Format) CanQuantize() bool { return f.IsFloat() || f == Q8_0 || f == Q4_0 }

// Quantize writes src to dst in this format, rounding as llama.cpp does, so
// that a model quantized at load equals the GGUF file made from it. The caller
// has checked CanQuantize, and that src is finite.
func (f Format) Quantize(dst []byte, src []float32) {
	t := f.Traits()
	for ; len(src) > 0; dst, src = dst[t.Bytes:], src[t.Size:] {
		switch f {
		case F32:
			binary.LittleEndian.PutUint32(dst, math.Float32bits(src[0]))
		case F16:
			binary.LittleEndian.PutUint16(dst, ToHalf(src[0]))
		case BF16:
			binary.LittleEndian.PutUint16(dst, toBrain(src[0]))
		case Q8_0:
			quantizeQ8_0((*[34]byte)(dst), (*[32]float32)(src))
		case Q4_0:
			quantizeQ4_0((*[18]byte)(dst), (*[32]float32)(src))
		default:
			panic("quant: cannot write " + t.Name)
		}
	}
}

func quantizeQ8_0(dst *[34]byte, src *[32]float32) {
	d := largest(src) / 127
	binary.LittleEndian.PutUint16(dst[:], ToHalf(d))
	doubler := 2 * invert(d)
	for i := range src {
		// Halves go away from zero: truncate twice the value, and halve that outwards.
		twice := int32(src[i] * doubler)
		dst[2+i] = byte((twice + 1 + twice>>31) >> 1)
	}
}

func quantizeQ4_0(dst *[18]byte, src *[32]float32) {
	size, first := largest(src), 0
	for src[first] != size && src[first] != -size {
		first++
	}
	d := src[first] / -8
	binary.LittleEndian.PutUint16(dst[:], ToHalf(d))
	inverse := invert(d)
	for i := range 16 {
		low, high := int32(float32(src[i]*inverse)+8.5), int32(float32(src[16+i]*inverse)+8.5)
		dst[2+i] = byte(min(low, 15) | min(high, 15)<<4)
	}
}

// narrowed has the Q4_0 code for each byte of Q8_0, in a block whose extreme is −127 and in one whose extreme is 127.
var narrowed = func() (codes [2][256]byte) {
	for q := math.MinInt8; q <= math.MaxInt8; q++ {
		codes[0][byte(q)], codes[1][byte(q)] = byte(min(8.5+float64(q)*8/127, 15)), byte(min(8.5-float64(q)*8/127, 15))
	}
	return codes
}()

// Narrow writes blocks of Q8_0 to dst as Q4_0. It is several times as fast as Quantize, but does not round quite as that does.
func Narrow(dst, src []byte) {
	for ; len(src) > 0; dst, src = dst[18:], src[34:] {
		to, from, codes, factor := (*[18]byte)(dst), (*[34]byte)(src), &narrowed[0], float32(127.0/8)
		if bytes.IndexByte(from[2:], math.MaxInt8) >= 0 {
			codes, factor = &narrowed[1], -factor
		}
		binary.LittleEndian.PutUint16(to[:], ToHalf(factor*FromHalf(binary.LittleEndian.Uint16(from[:]))))
		for i := range 16 {
			to[2+i] = codes[from[2+i]] | codes[from[18+i]]<<4
		}
	}
}

const signBit = 1 << 31

// largest returns the greatest magnitude in a block.
func largest(src *[32]float32) float32 {
	size := func(i int) uint32 { return math.Float32bits(src[i]) &^ signBit }
	var bits uint32
	for i := 0; i < 32; i += 4 {
		bits = max(bits, max(max(size(i), size(i+1)), max(size(i+2), size(i+3))))
	}
	return math.Float32frombits(bits)
}

// invert returns 1/d, or zero where d is so small that the block is all zeros.
func invert(d float32) float32 {
	if d > -0x1p-100 && d < 0x1p-100 {
		return 0
	}
	return 1 / d
}

package quant

import "encoding/binary"

// Block is a block of any integer format, with its bit fields spread out.
// Weight i, which lies in group g = i/Group, is
//
//	Factor(D)·Scale(Scales[g])·Value(Codes[i]) + M·Mins[g]
type Block struct {
	Codes        [256]uint8
	Scales, Mins [16]uint8
	D, M         uint16 // F16, unless DIsExponent

	// What the codes come from, in a format with a grid.
	Indices [64]uint16 // one for each run
	Signs   [32]uint8  // bit i%8 of byte i/8 is set if weight i is negative
}

// Decode spreads out the block at the start of src.
func (f Format) Decode(b *Block, src []byte) {
	f.DecodeStored(b, src)
	if grid := traits[f].Grid; grid != nil {
		grid.expand(b)
	}
}

// DecodeStored is Decode without what a grid adds: its codes, and the signs that follow from others.
func (f Format) DecodeStored(b *Block, src []byte) {
	t := &traits[f]
	b.D, b.M = binary.LittleEndian.Uint16(src[t.dAt:]), 0
	if t.DIsExponent {
		b.D &= 0xff
	}
	if t.HasMin {
		b.M = binary.LittleEndian.Uint16(src[t.mAt:])
	}
	if t.ScaleBits == 0 {
		b.Scales[0], b.Mins[0] = 1, 1
	} else {
		b.M ^= 0x8000 // the K formats subtract their minimums
	}
	switch src = src[:t.Bytes]; f {
	case Q8_0:
		unsign(b.Codes[:32], src[2:])
	case Q4_0, Q4_1, IQ4_NL, MXFP4:
		decodeQ4(b, src)
	case Q5_0, Q5_1:
		decodeQ5(b, src)
	case Q2_K:
		decodeQ2_K(b, src)
	case Q3_K:
		decodeQ3_K(b, src)
	case Q4_K:
		decodeQ4_K(b, src)
	case Q5_K:
		decodeQ5_K(b, src)
	case Q6_K:
		decodeQ6_K(b, src)
	case IQ4_XS:
		decodeIQ4_XS(b, src)
	case IQ3_S:
		decodeIQ3_S(b, src)
	case IQ3_XXS:
		decodeIQ3_XXS(b, src)
	case IQ2_S:
		decodeIQ2_S(b, src)
	case IQ2_XS:
		decodeIQ2_XS(b, src)
	case IQ2_XXS:
		decodeIQ2_XXS(b, src)
	}
}

func decodeQ4(b *Block, src []byte) { nibbles(b.Codes[:], b.Codes[16:], src[len(src)-16:]) }

func decodeQ5(b *Block, src []byte) {
	decodeQ4(b, src)
	for i, high := range src[len(src)-20 : len(src)-16] {
		codes := b.Codes[8*i:]
		binary.LittleEndian.PutUint64(codes, binary.LittleEndian.Uint64(codes)|bitsToBytes(high)<<4)
	}
}

func decodeQ2_K(b *Block, src []byte) {
	for g, both := range src[:16] {
		b.Scales[g], b.Mins[g] = both&15, both>>4
	}
	fields(b.Codes[:128], src[16:48], 2)
	fields(b.Codes[128:], src[48:80], 2)
}

func decodeQ3_K(b *Block, src []byte) {
	fields(b.Codes[:128], src[32:64], 2)
	fields(b.Codes[128:], src[64:96], 2)
	highFields(b.Codes[:], src[:32], 1, 2)
	fields(b.Scales[:], src[96:104], 4)
	for g := range b.Scales {
		b.Scales[g] |= src[104+g%4] >> (g / 4 * 2) & 3 << 4
	}
}

func decodeQ4_K(b *Block, src []byte) {
	// Twelve bytes hold eight 6-bit scales and eight minimums. The first four
	// of each lend their top two bits to the last four.
	for g := range 4 {
		scale, minimum, low := src[4+g], src[8+g], src[12+g]
		b.Scales[g], b.Mins[g] = scale&63, minimum&63
		b.Scales[4+g], b.Mins[4+g] = low&15|scale>>6<<4, low>>4|minimum>>6<<4
	}
	codes := src[len(src)-128:]
	for i := range 4 { // 32 bytes give 32 low nibbles, then 32 high ones
		nibbles(b.Codes[64*i:], b.Codes[64*i+32:], codes[32*i:])
		nibbles(b.Codes[64*i+16:], b.Codes[64*i+48:], codes[32*i+16:])
	}
}

func decodeQ5_K(b *Block, src []byte) {
	decodeQ4_K(b, src)
	highFields(b.Codes[:], src[16:48], 1, 4)
}

func decodeQ6_K(b *Block, src []byte) {
	for half := range 2 {
		codes := b.Codes[128*half:][:128]
		fields(codes, src[64*half:][:64], 4)
		highFields(codes, src[128+32*half:][:32], 2, 4)
	}
	unsign(b.Scales[:], src[192:208])
}

// The helpers below work on eight bytes at a time, since loading a model
// passes every weight through them.
const eachByte = 0x0101010101010101

// nibbles splits 16 bytes into their low and high halves.
func nibbles(low, high, src []byte) {
	const mask = eachByte * 15
	first, second := binary.LittleEndian.Uint64(src[:16]), binary.LittleEndian.Uint64(src[8:16])
	binary.LittleEndian.PutUint64(low[:16], first&mask)
	binary.LittleEndian.PutUint64(low[8:16], second&mask)
	binary.LittleEndian.PutUint64(high[:16], first>>4&mask)
	binary.LittleEndian.PutUint64(high[8:16], second>>4&mask)
}

// fields cuts each byte of src into fields of the given width. The lowest
// fields of all the bytes come first in dst, then the next lowest, and so on.
func fields(dst, src []byte, width uint) {
	mask := uint64(eachByte) * (1<<width - 1)
	for i := 0; i+8 <= len(src); i += 8 {
		word := binary.LittleEndian.Uint64(src[i:])
		for at := i; at+8 <= len(dst); at += len(src) {
			binary.LittleEndian.PutUint64(dst[at:at+8], word&mask)
			word >>= width & 63
		}
	}
}

// highFields is like fields, but puts each field above the low bits already in dst.
func highFields(dst, src []byte, width, low uint) {
	mask := uint64(eachByte) * (1<<width - 1)
	for i := 0; i+8 <= len(src); i += 8 {
		word := binary.LittleEndian.Uint64(src[i:])
		for at := i; at+8 <= len(dst); at += len(src) {
			eight := dst[at : at+8]
			binary.LittleEndian.PutUint64(eight, binary.LittleEndian.Uint64(eight)|word&mask<<(low&63))
			word >>= width & 63
		}
	}
}

// unsign adds 128 to each signed byte.
func unsign(dst, src []byte) {
	for i := 0; i+8 <= len(src); i += 8 {
		binary.LittleEndian.PutUint64(dst[i:], binary.LittleEndian.Uint64(src[i:])^eachByte*0x80)
	}
}

// bitsToBytes returns a word whose byte i is bit i of b.
func bitsToBytes(b byte) uint64 {
	own := uint64(b) * eachByte & 0x8040201008040201
	return (own + eachByte*0x7f) >> 7 & eachByte
}

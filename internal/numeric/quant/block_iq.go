package quant

import (
	"encoding/binary"
	"math/bits"
)

func decodeIQ4_XS(b *Block, src []byte) {
	for g := range 8 {
		b.Scales[g] = field(src[4:], g, 4) | field(src[2:], g, 2)<<4
		nibbles(b.Codes[32*g:], b.Codes[32*g+16:], src[8+16*g:])
	}
}

func decodeIQ3_S(b *Block, src []byte) {
	for i, low := range src[2:66] {
		b.Indices[i] = uint16(low) | uint16(field(src[66:], i, 1))<<8
	}
	copy(b.Signs[:], src[74:])
	for g := range 8 {
		b.Scales[g] = field(src[106:], g, 4)
	}
}

func decodeIQ3_XXS(b *Block, src []byte) {
	for i, index := range src[2:66] {
		b.Indices[i] = uint16(index)
	}
	for g := range 8 {
		signsAndScale(b, g, src[66+4*g:])
	}
}

func decodeIQ2_S(b *Block, src []byte) {
	for i, low := range src[2:34] {
		b.Indices[i] = uint16(low) | uint16(field(src[66:], i, 2))<<8
	}
	copy(b.Signs[:], src[34:])
	for g := range 16 {
		b.Scales[g] = field(src[74:], g, 4)
	}
}

func decodeIQ2_XS(b *Block, src []byte) {
	for i := range 32 {
		both := binary.LittleEndian.Uint16(src[2+2*i:])
		b.Indices[i], b.Signs[i] = both&511, uint8(both>>9)
	}
	for g := range 16 {
		b.Scales[g] = field(src[66:], g, 4)
	}
}

func decodeIQ2_XXS(b *Block, src []byte) {
	for g := range 8 {
		for i, index := range src[2+8*g:][:4] {
			b.Indices[4*g+i] = uint16(index)
		}
		signsAndScale(b, g, src[6+8*g:])
	}
}

// signsAndScale reads a group's word: four times seven signs, then the scale.
func signsAndScale(b *Block, g int, src []byte) {
	word := binary.LittleEndian.Uint32(src)
	for i := range 4 {
		b.Signs[4*g+i] = uint8(word >> (7 * i) & 127)
	}
	b.Scales[g] = uint8(word >> 28)
}

// field returns the i-th of the fields that fill src, from the lowest bit of its first byte.
func field(src []byte, i, width int) uint8 {
	return src[i*width>>3] >> (i * width & 7) & (1<<width - 1)
}

// expand completes a block's signs, and looks up its codes.
func (g *Grid) expand(b *Block) {
	for i := range b.Signs {
		if g.SignBits == 7 {
			b.Signs[i] |= uint8(bits.OnesCount8(b.Signs[i]) << 7)
		}
		var eight uint64
		if g.Run == 8 {
			eight = uint64(g.Entries[b.Indices[i]])
		} else {
			eight = uint64(g.Entries[b.Indices[2*i]] | g.Entries[b.Indices[2*i+1]]<<16)
		}
		eight = (eight | eight<<16) & 0x0000ffff0000ffff
		eight = (eight | eight<<8) & 0x00ff00ff00ff00ff
		eight = (eight | eight<<4) & (eachByte * 15)
		binary.LittleEndian.PutUint64(b.Codes[8*i:], eight|bitsToBytes(b.Signs[i])*SignCode)
	}
}

package quant

import (
	"encoding/binary"
	"errors"
)

// ErrNotFinite is the fault that Clean reports.
var ErrNotFinite = errors.New("it holds NaN, an infinity or a weight of 2^32 or more, so the file is damaged; download or convert it again")

// Exponent fields of F32 and BF16: weights below 2^−40 count as zero, and
// those from 2^32 up are refused.
const (
	leastExponent = 127 - 40
	limitExponent = 127 + 32
)

// Clean brings weights into the range that the arithmetic is defined for. It
// zeroes floats too small to matter, which could otherwise make a product
// subnormal, and refuses those that are not finite or could overflow a sum.
func (f Format) Clean(data []byte) error {
	t := f.Traits()
	if t.DIsExponent {
		return t.cleanExponents(data)
	}
	switch f {
	case F32:
		return cleanFloats(data, 4)
	case BF16:
		return cleanBrains(data)
	case F16:
		data = skipClean(data, 0x7c00, 0, 0x7c00)
	}
	data = data[:len(data)-len(data)%t.Bytes]
	if !finiteHalves(data, t.dAt, t.Bytes) || t.HasMin && !finiteHalves(data, t.mAt, t.Bytes) {
		return ErrNotFinite
	}
	return nil
}

// finiteHalves looks at the F16 at one place in each block.
func finiteHalves(data []byte, at, blockBytes int) bool {
	var carries byte // an exponent of all ones carries into the top bit
	for i := uint(at + 1); i < uint(len(data)); i += uint(blockBytes) {
		carries |= data[i]&0x7c + 4
	}
	return carries < 0x80
}

// The range of a D that is an exponent. Under the greatest, no code reaches 2^32.
const (
	leastPower    = exponentBias - 40
	greatestPower = exponentBias + 28
)

// cleanExponents turns a block whose D is too small into zeros, under a D that is not.
func (t *Traits) cleanExponents(data []byte) error {
	for ; len(data) >= t.Bytes; data = data[t.Bytes:] {
		switch e := data[t.dAt]; {
		case e > greatestPower:
			return ErrNotFinite
		case e < leastPower:
			clear(data[:t.Bytes])
			data[t.dAt] = leastPower
		}
	}
	return nil
}

// eachHalf has a one in each 16-bit field of a word.
const eachHalf = 0x0001000100010001

// cleanBytes is how much skipClean looks at between branches.
const cleanBytes = 64

// skipClean returns what is left of 16-bit weights from the first 32 that are not
// all in range. It takes four at a time, since every weight passes through it.
func skipClean(data []byte, mask, least, limit uint64) []byte {
	// With its top bit clear, a field sets that bit by a carry once it reaches a bound.
	const top = 0x8000
	mask, least, limit = eachHalf*mask, eachHalf*(top-least), eachHalf*(top-limit)
	at := 0
	for ; at+cleanBytes <= len(data); at += cleanBytes {
		words, reached, over := (*[cleanBytes]byte)(data[at:at+cleanBytes]), ^uint64(0), uint64(0)
		take := func(i int) {
			exponents := binary.LittleEndian.Uint64(words[i:]) & mask
			reached, over = reached&(exponents+least), over|(exponents+limit)
		}
		take(0)
		take(8)
		take(16)
		take(24)
		take(32)
		take(40)
		take(48)
		take(56)
		if reached&^over&(eachHalf*top) != eachHalf*top {
			break
		}
	}
	return data[at:]
}

func cleanBrains(data []byte) error {
	for len(data) > 0 {
		data = skipClean(data, 0xff<<7, leastExponent<<7, limitExponent<<7)
		doubtful := min(cleanBytes, len(data))
		if err := cleanFloats(data[:doubtful], 2); err != nil {
			return err
		}
		data = data[doubtful:]
	}
	return nil
}

func cleanFloats(data []byte, size int) error {
	for ; len(data) >= size; data = data[size:] {
		switch exponent := binary.LittleEndian.Uint16(data[size-2:]) >> 7 & 0xff; {
		case exponent >= limitExponent:
			return ErrNotFinite
		case exponent < leastExponent:
			clear(data[:size])
		}
	}
	return nil
}

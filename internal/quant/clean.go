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
	switch f {
	case F32:
		return cleanFloats(data, 4)
	case BF16:
		return cleanBrains(data)
	}
	for ; len(data) >= t.Bytes; data = data[t.Bytes:] {
		if data[t.dAt+1]&0x7c == 0x7c || t.HasMin && data[t.mAt+1]&0x7c == 0x7c {
			return ErrNotFinite
		}
	}
	return nil
}

// cleanBrains checks four BF16 weights at a time, and looks closer only where
// one is out of range.
func cleanBrains(data []byte) error {
	const each = 0x0001000100010001
	for ; len(data) >= 8; data = data[8:] {
		exponents := binary.LittleEndian.Uint64(data) >> 7 & (each * 0xff)
		inRange := (exponents + each*(256-leastExponent)) &^ (exponents + each*(256-limitExponent))
		if inRange&(each*256) != each*256 {
			if err := cleanFloats(data[:8], 2); err != nil {
				return err
			}
		}
	}
	return cleanFloats(data, 2)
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

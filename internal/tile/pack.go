package tile

import (
	"encoding/binary"

	"github.com/lockstep/lockstep/internal/quant"
)

// Pack lays out up to Rows rows of cols weights as a tile, in dst, which holds
// zeros. Missing rows and columns stay as weights of zero.
func (l *Layout) Pack(dst, rows []byte, format quant.Format, cols int) {
	t, rowBytes := format.Traits(), format.Bytes(cols)
	if format.IsFloat() {
		for r := range len(rows) / rowBytes {
			transpose(dst[r*t.Bytes:], rows[r*rowBytes:][:rowBytes], t.Bytes)
		}
		return
	}

	var b quant.Block
	var scales [32]uint8
	groups, pieceBytes, count := t.Size/t.Group, l.Codes.Bytes(), len(rows)/rowBytes
	for step := range cols / t.Size {
		out := dst[step*l.Bytes:][:l.Bytes]
		for r := range count {
			format.Decode(&b, rows[r*rowBytes+step*t.Bytes:])
			binary.LittleEndian.PutUint16(out[2*r:], b.D)
			if t.HasMin {
				binary.LittleEndian.PutUint16(out[l.MAt+2*r:], b.M)
			}
			if t.ScaleBits > 0 {
				*(*[16]uint8)(scales[:]) = b.Scales
				*(*[16]uint8)(scales[groups:]) = b.Mins
				l.Scales.pack(out[l.ScalesAt+4*r:], &scales)
			}
			for piece := range t.Size / 32 {
				l.Codes.pack(out[l.CodesAt+piece*pieceBytes+4*r:], (*[32]uint8)(b.Codes[32*piece:]))
			}
		}
	}
}

// transpose spreads a row's floats over the columns of a tile.
func transpose(dst, row []byte, size int) {
	for at := 0; at+size <= len(row); at += size {
		if size == 2 {
			*(*[2]byte)(dst[at*Rows:]) = [2]byte(row[at:])
		} else {
			*(*[4]byte)(dst[at*Rows:]) = [4]byte(row[at:])
		}
	}
}

// pack writes one row's values into its lane, which dst starts at.
func (p Planes) pack(dst []byte, values *[32]uint8) {
	for i := range p {
		plane := &p[i]
		width, low, next := uint(plane.Width)&31, uint(plane.Low)&31, 4*plane.Vectors
		mask := uint32(0x01010101) * (1<<width - 1)
		for v := range plane.Vectors {
			var word uint32
			for at, shift := 4*v, uint(0); shift < 8; at, shift = at+next, shift+width {
				word |= binary.LittleEndian.Uint32(values[at&28:]) >> low & mask << shift
			}
			binary.LittleEndian.PutUint32(dst[plane.At+v*VectorBytes:], word)
		}
	}
}

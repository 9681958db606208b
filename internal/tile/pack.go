package tile

import (
	"encoding/binary"

	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/quant"
)

// Pack lays out up to Rows rows of cols weights as a tile, in dst, which holds
// zeros. Missing rows and columns stay as weights of zero.
func (l *Layout) Pack(dst, rows []byte, format quant.Format, cols int) {
	t, rowBytes := format.Traits(), format.Bytes(cols)
	switch format {
	case quant.F32:
		transpose(host.View[float32](dst), host.View[float32](rows), cols)
		return
	case quant.F16, quant.BF16:
		transpose(host.View[uint16](dst), host.View[uint16](rows), cols)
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
			for _, plane := range l.Codes {
				plane.packCodes(out[l.CodesAt+plane.At+4*r:], b.Codes[:t.Size], pieceBytes)
			}
		}
	}
}

// transpose goes a band of columns at a time, which stays in the cache.
func transpose[T float32 | uint16](dst, rows []T, cols int) {
	const band = 64
	for first := 0; first < cols; first += band {
		for r := range len(rows) / cols {
			lane := dst[first*Rows+r:]
			for c, weight := range rows[r*cols+first : r*cols+min(first+band, cols)] {
				lane[c*Rows] = weight
			}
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

// packCodes is pack for one plane of each piece of a block. Loading spends most
// of its time here, so it moves two chunks at once, with the shifts spelled out.
func (p Plane) packCodes(dst, codes []byte, pieceBytes int) {
	mask, low := uint64(0x0101010101010101)*(1<<p.Width-1), uint(p.Low)&63
	for at := 0; len(codes) >= 32; at, codes = at+pieceBytes, codes[32:] {
		a, b := binary.LittleEndian.Uint64(codes)>>low&mask, binary.LittleEndian.Uint64(codes[8:])>>low&mask
		c, d := binary.LittleEndian.Uint64(codes[16:])>>low&mask, binary.LittleEndian.Uint64(codes[24:])>>low&mask
		switch p.Width {
		case 8:
			lane := dst[at:][:7*VectorBytes+4]
			putTwo(lane, a)
			putTwo(lane[2*VectorBytes:], b)
			putTwo(lane[4*VectorBytes:], c)
			putTwo(lane[6*VectorBytes:], d)
		case 4:
			lane := dst[at:][:3*VectorBytes+4]
			putTwo(lane, a|c<<4)
			putTwo(lane[2*VectorBytes:], b|d<<4)
		case 2:
			putTwo(dst[at:], a|b<<2|c<<4|d<<6)
		case 1:
			both := a | b<<2 | c<<4 | d<<6
			binary.LittleEndian.PutUint32(dst[at:], uint32(both|both>>31))
		}
	}
}

// putTwo writes a lane of two neighbouring vectors.
func putTwo(lane []byte, both uint64) {
	binary.LittleEndian.PutUint32(lane[VectorBytes:], uint32(both>>32))
	binary.LittleEndian.PutUint32(lane, uint32(both))
}

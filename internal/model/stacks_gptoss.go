package model

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"sync"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// This file has the two forms that experts take in gpt-oss's folders.

// transposed reads a stack of float matrices that are stored [in, out].
func (l *Loader) transposed(name string, experts, rows, cols int) *Matrix {
	m := l.stored(name, experts, cols, rows)
	if m == nil {
		return nil
	}
	if !m.Format.IsFloat() {
		l.err = fmt.Errorf("%s has type %s, and experts that are stored transposed must be floats; download or convert the model again", m.Name, m.Format)
		return nil
	}
	m.Rows, m.Cols = experts*rows, cols
	m.Source = &transposed{data: m.Source.(fileRows).data, rows: rows, cols: cols, size: m.Format.Bytes(1)}
	return m
}

type transposed struct {
	data             io.ReaderAt
	rows, cols, size int // of one matrix as it is given out, and of a weight
}

// A band is some rows of one matrix. It outlasts a read, since a thread's next read is mostly of the rows that follow.
type band struct {
	of             *transposed
	matrix, number int
	rows, stored   []byte
}

var bands = sync.Pool{New: func() any { return new(band) }}

// bandRows is enough to make system calls rare. A band of gpt-oss's is 6 MB.
const bandRows = 1024

func (t *transposed) ReadRows(dst []byte, first int) error {
	b, rowBytes := bands.Get().(*band), t.cols*t.size
	defer bands.Put(b)
	return inRuns(dst, first, t.rows, rowBytes, func(dst []byte, matrix, row int) error {
		return inRuns(dst, row, bandRows, rowBytes, func(dst []byte, number, row int) error {
			if b.of != t || b.matrix != matrix || b.number != number {
				b.of = nil
				if err := t.fill(b, matrix, number*bandRows); err != nil {
					return err
				}
				b.of, b.matrix, b.number = t, matrix, number
			}
			copy(dst, b.rows[row*rowBytes:])
			return nil
		})
	})
}

// fill turns ExpertRows columns at a time, which divides both sides and keeps the work in the cache.
func (t *transposed) fill(b *band, matrix, first int) error {
	rows, rowBytes := min(bandRows, t.rows-first), t.cols*t.size
	width := rows * t.size
	stride := width + 64 // a power of two would crowd one set of the cache
	b.rows, b.stored = sized(b.rows, rows*rowBytes), sized(b.stored, ExpertRows*stride)
	for col := 0; col < t.cols; col += ExpertRows {
		for i := range ExpertRows {
			at := (int64(matrix*t.cols+col+i)*int64(t.rows) + int64(first)) * int64(t.size)
			if n, err := t.data.ReadAt(b.stored[i*stride:][:width], at); n < width {
				return err
			}
		}
		side := 8 / t.size
		for row := 0; row < rows; row += side {
			for i := 0; i < ExpertRows; i += side {
				turn(b.rows[row*rowBytes+(col+i)*t.size:], rowBytes, b.stored[i*stride+row*t.size:], stride, t.size)
			}
		}
	}
	return nil
}

// turn transposes a square whose rows are 8 bytes, of weights of the given size.
func turn(dst []byte, dstStride int, src []byte, srcStride, size int) {
	le := binary.LittleEndian
	swap := func(a, b uint64, bits int, low uint64) (uint64, uint64) {
		return a&low | b&low<<bits, a>>bits&low | b&^low
	}
	const halves, quarters = 0x00000000ffffffff, 0x0000ffff0000ffff
	a, b := le.Uint64(src), le.Uint64(src[srcStride:])
	if size == 4 {
		a, b = swap(a, b, 32, halves)
	} else {
		c, d := swap(le.Uint64(src[2*srcStride:]), le.Uint64(src[3*srcStride:]), 16, quarters)
		a, b = swap(a, b, 16, quarters)
		a, c = swap(a, c, 32, halves)
		b, d = swap(b, d, 32, halves)
		le.PutUint64(dst[2*dstStride:], c)
		le.PutUint64(dst[3*dstStride:], d)
	}
	le.PutUint64(dst, a)
	le.PutUint64(dst[dstStride:], b)
}

// packedStem is what the names of a stack's MXFP4 tensors start with, or empty if it has none.
func (l *Loader) packedStem(name string) string {
	for _, stem := range []string{name, name + "_blocks"} { // some tools write that twice
		if l.Has(stem + "_scales") {
			return stem
		}
	}
	if l.Has(name + "_blocks") {
		return name
	}
	return ""
}

// The sizes in an MXFP4 block, which also has a byte for its exponent.
const packedWeights, packedBytes = 32, 16

// packed reads a stack of MXFP4 matrices, whose codes and exponents are a tensor each.
func (l *Loader) packed(stem string, experts, rows, cols int) *Matrix {
	blocks := cols / packedWeights
	bytes := func(name string, perRow int, shape ...int) fileRows {
		t, ok := l.take(name, shape...)
		if ok && t.Type != "U8" {
			l.err = fmt.Errorf("%s: tensor %s has type %s, not U8; download or convert the model again", t.Path, name, t.Type)
		}
		return fileRows{t.Data, int64(perRow)}
	}
	source := packed{bytes(stem+"_blocks", blocks*packedBytes, experts, rows, blocks, packedBytes), bytes(stem+"_scales", blocks, experts, rows, blocks)}
	if l.err != nil {
		return nil
	}
	return &Matrix{Name: l.Path + ": tensor " + stem + "_blocks", Format: quant.MXFP4, Rows: experts * rows, Cols: cols, Source: source}
}

type packed struct{ codes, exponents fileRows }

// ReadRows moves the codes too. A folder's byte j has weights 2j and 2j+1, and GGUF's has j and j+16.
func (p packed) ReadRows(dst []byte, first int) error {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	s.stored = sized(s.stored, len(dst))
	blocks := len(dst) / (1 + packedBytes)
	exponents, codes := s.stored[:blocks], s.stored[blocks:]
	if err := cmp.Or(p.exponents.ReadRows(exponents, first), p.codes.ReadRows(codes, first)); err != nil {
		return err
	}
	for i, exponent := range exponents {
		from, to := (*[packedBytes]byte)(codes[i*packedBytes:]), (*[1 + packedBytes]byte)(dst[i*(1+packedBytes):])
		to[0] = exponent
		for j := range packedBytes / 2 {
			low, high := from[j], from[packedBytes/2+j]
			to[1+2*j], to[2+2*j] = low&15|high<<4, low>>4|high&0xf0
		}
	}
	return nil
}

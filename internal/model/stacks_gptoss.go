package model

import (
	"cmp"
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
	m.Rows, m.Cols = experts*rows, cols
	m.Source = &transposed{data: m.Source.(fileRows).data, rows: rows, cols: cols, size: m.Format.Bytes(1)}
	return m
}

type transposed struct {
	data             io.ReaderAt
	rows, cols, size int // of one matrix as it is given out, and of a weight
}

// A band is a piece of each stored row of one matrix. It outlasts a read, since
// a thread's next read is mostly of the rows that follow.
type band struct {
	of            *transposed
	matrix, first int
	data          []byte
}

var bands = sync.Pool{New: func() any { return new(band) }}

const (
	bandRows  = 1024 // enough to make system calls rare; 6 MB in gpt-oss
	blockRows = 32   // are turned at a time, so that both sides stay in the cache
)

func (t *transposed) ReadRows(dst []byte, first int) error {
	b, rowBytes := bands.Get().(*band), t.cols*t.size
	defer bands.Put(b)
	return inRuns(dst, first, t.rows, rowBytes, func(dst []byte, matrix, row int) error {
		return inRuns(dst, row, blockRows, rowBytes, func(dst []byte, block, row int) error {
			row += block * blockRows
			if err := t.fill(b, matrix, row-row%bandRows); err != nil {
				return err
			}
			from, stride := b.data[row%bandRows*t.size:], len(b.data)/t.cols
			for col := 0; col < rowBytes; col, from = col+t.size, from[min(stride, len(from)):] {
				for to, at := col, 0; to < len(dst); to, at = to+rowBytes, at+t.size {
					if t.size == 2 {
						*(*[2]byte)(dst[to:]) = [2]byte(from[at:])
					} else {
						*(*[4]byte)(dst[to:]) = [4]byte(from[at:])
					}
				}
			}
			return nil
		})
	})
}

func (t *transposed) fill(b *band, matrix, first int) error {
	if b.of == t && b.matrix == matrix && b.first == first {
		return nil
	}
	width := min(bandRows, t.rows-first) * t.size
	b.of, b.data = nil, sized(b.data, t.cols*width)
	for col := range t.cols {
		at := (int64(matrix*t.cols+col)*int64(t.rows) + int64(first)) * int64(t.size)
		if n, err := t.data.ReadAt(b.data[col*width:][:width], at); n < width {
			return err
		}
	}
	b.of, b.matrix, b.first = t, matrix, first
	return nil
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

package model

import (
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Converted returns m in another format, one that can be quantized to. Rows are
// converted as they are read. A matrix whose rows are not whole blocks of that
// format stays as it is.
func Converted(m *Matrix, format quant.Format) *Matrix {
	if m.Format == format || m.Cols%format.BlockSize() != 0 {
		return m
	}
	return &Matrix{Name: m.Name, Format: format, Rows: m.Rows, Cols: m.Cols, Source: converted{from: m, format: format}}
}

// Narrow converts those of a model's matrices that are in floats or Q8_0 to Q8_0 or Q4_0. It is for drafts, whose bits do not matter.
func (m *Model) Narrow(format quant.Format) {
	narrow := func(place **Matrix) {
		from := *place
		if !from.Format.IsFloat() && from.Format != quant.Q8_0 {
			return
		}
		if *place = Converted(from, format); *place != from && from.Format == quant.Q8_0 {
			(*place).Source = converted{from: from, format: format, kernel: quant.Narrow}
		}
	}
	narrow(&m.Output)
	for _, w := range m.Weights() {
		for _, part := range w.Parts {
			if !w.Router {
				narrow(&part.Matrix)
			}
		}
	}
}

// WithQuantizers returns m, except that if it is converted from BF16 to a format
// that has a kernel here, the kernel does that work. It must give the same bytes.
func WithQuantizers(m *Matrix, kernels map[quant.Format]func(dst, src []byte)) *Matrix {
	faster := *m
	faster.Source = withQuantizers(m.Source, kernels)
	return &faster
}

func withQuantizers(source Source, kernels map[quant.Format]func(dst, src []byte)) Source {
	switch s := source.(type) {
	case hashed:
		return hashed{withQuantizers(s.from, kernels), s.ledger}
	case watched:
		return watched{withQuantizers(s.from, kernels), s.files}
	case converted:
		if s.from.Format == quant.BF16 {
			s.kernel = kernels[s.format]
			return s
		}
	}
	return source
}

type converted struct {
	from   *Matrix
	format quant.Format
	kernel func(dst, src []byte) // or nil
}

type scratch struct {
	stored []byte
	row    []float32
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// sized returns a buffer of the given length, in the old one's memory if that suffices.
func sized[T any](buffer []T, length int) []T { return slices.Grow(buffer[:0], length)[:length] }

// conversionBytes is how much is read at once: few calls, yet within the cache.
const conversionBytes = 128 << 10

func (c converted) ReadRows(dst []byte, first int) error {
	from := c.from
	storedBytes, rowBytes := from.RowBytes(), c.format.Bytes(from.Cols)
	batch := max(1, conversionBytes/storedBytes)

	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	s.stored, s.row = sized(s.stored, batch*storedBytes), sized(s.row, from.Cols)

	for ; len(dst) > 0; first += batch {
		stored := s.stored[:min(batch, len(dst)/rowBytes)*storedBytes]
		if err := from.Source.ReadRows(stored, first); err != nil {
			return err
		}
		if err := from.Format.Clean(stored); err != nil { // rounding would hide a NaN
			return err
		}
		for ; len(stored) > 0; stored, dst = stored[storedBytes:], dst[rowBytes:] {
			if c.kernel != nil {
				c.kernel(dst[:rowBytes], stored[:storedBytes])
				continue
			}
			from.Format.Dequantize(s.row, stored)
			c.format.Quantize(dst, s.row)
		}
	}
	return nil
}

package model

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Matrix is a weight matrix, read on demand so that a backend's own copy is
// the only resident one. Backends know a matrix by its address: programs that
// share a *Matrix share its memory.
type Matrix struct {
	Name       string // for messages: the file and the tensor
	Format     quant.Format
	Rows, Cols int
	Source     Source
}

// Source supplies a matrix's rows in GGUF's byte layout. It is safe for
// concurrent use, and does not allocate when it reads a single row.
type Source interface {
	// ReadRows fills dst, a whole number of rows, starting at row first.
	ReadRows(dst []byte, first int) error
}

// RowBytes is the size of one row.
func (m *Matrix) RowBytes() int { return m.Format.Bytes(m.Cols) }

// Bytes is the size of the whole matrix.
func (m *Matrix) Bytes() int64 { return int64(m.Rows) * int64(m.RowBytes()) }

// Read fills dst, a whole number of rows, starting at row first. What it
// returns is within the range that the arithmetic is defined for.
func (m *Matrix) Read(dst []byte, first int) error {
	err := m.Source.ReadRows(dst, first)
	if err == nil {
		err = m.Format.Clean(dst)
	}
	return m.named(err)
}

func (m *Matrix) named(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", m.Name, err)
	}
	return nil
}

// InMemory returns a matrix whose rows are held in data.
func InMemory(name string, format quant.Format, rows, cols int, data []byte) *Matrix {
	return &Matrix{Name: name, Format: format, Rows: rows, Cols: cols, Source: memory{data, format.Bytes(cols)}}
}

type memory struct {
	data     []byte
	rowBytes int
}

func (m memory) ReadRows(dst []byte, first int) error {
	copy(dst, m.data[first*m.rowBytes:])
	return nil
}

package model

import "slices"

// HeadOrder gives, for each element of a layer's head as the pass has it, the row of a
// file's head that holds it. It is nil if the two orders are the same.
//
// The pass pairs elements half a head apart. A file has the rows that turn
// first, and pairs neighbours or else the two halves of those rows. Queries and
// keys move alike, so their products stay what they were.
func (c *Config) HeadOrder(layer int, gguf bool) []int {
	l, interleaved := c.Layer(layer), gguf && Families[c.Architecture].Interleaved
	if l.Rope.Base == 0 { // a layer without RoPE is stored as the others are
		l.Rope = c.Rope
	}
	if !interleaved && (l.Rope.Still == 0 || l.Rope.Proportional) {
		return nil
	}
	half, turning := l.HeadDim/2, l.Rope.Turning(l.HeadDim)
	order := make([]int, l.HeadDim)
	for i := range half {
		if interleaved || i >= turning {
			order[i], order[half+i] = 2*i, 2*i+1
		} else {
			order[i], order[half+i] = i, turning+i
		}
	}
	return order
}

// Reordered returns l with each head in its first so many rows put in order,
// which gives the old place of each new row.
func (l Linear) Reordered(order []int, rows int) Linear {
	if order == nil || rows == 0 {
		return l
	}
	m := *l.Matrix
	m.Source = reordered{l.Matrix, order, rows}
	return Linear{&m, ReorderedVector(l.Bias, order, rows)}
}

// ReorderedVector is like [Linear.Reordered], for a vector.
func ReorderedVector(values []float32, order []int, rows int) []float32 {
	result := slices.Clone(values)
	for row := range result {
		result[row] = values[reordered{order: order, rows: rows}.origin(row)]
	}
	return result
}

type reordered struct {
	from  *Matrix
	order []int
	rows  int
}

func (r reordered) origin(row int) int {
	if r.order == nil || row >= r.rows {
		return row
	}
	i := row % len(r.order)
	return row - i + r.order[i]
}

func (r reordered) ReadRows(dst []byte, first int) error {
	size := r.from.RowBytes()
	for row := first; len(dst) > 0; row, dst = row+1, dst[size:] {
		if err := r.from.Source.ReadRows(dst[:size], r.origin(row)); err != nil {
			return err
		}
	}
	return nil
}

// slice returns so many of l's rows.
func (l Linear) slice(first, rows int) Linear {
	if rows == l.Matrix.Rows {
		return l
	}
	m := *l.Matrix
	m.Rows, m.Source = rows, rowsFrom{m.Source, first}
	if l.Bias == nil {
		return Linear{Matrix: &m}
	}
	return Linear{&m, l.Bias[first:][:rows]}
}

type rowsFrom struct {
	Source
	first int
}

func (r rowsFrom) ReadRows(dst []byte, first int) error { return r.Source.ReadRows(dst, r.first+first) }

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

// maxReorderedBytes bounds the scratch of a read that is put in order.
const maxReorderedBytes = 1 << 20

// ReadRows reads the stretch that has all the rows in one call, unless most of it is others.
func (r reordered) ReadRows(dst []byte, first int) error {
	size := r.from.RowBytes()
	count, low, high := len(dst)/size, r.from.Rows, 0
	for row := first; row < first+count; row++ {
		low, high = min(low, r.origin(row)), max(high, r.origin(row)+1)
	}
	if count > 1 && high-low <= 2*count && len(dst) <= maxReorderedBytes {
		s := scratches.Get().(*scratch)
		defer scratches.Put(s)
		s.stored = sized(s.stored, (high-low)*size)
		err := r.from.Source.ReadRows(s.stored, low)
		for i := range count {
			copy(dst[i*size:][:size], s.stored[(r.origin(first+i)-low)*size:])
		}
		return err
	}
	for row := first; len(dst) > 0; row, dst = row+1, dst[size:] {
		if err := r.from.Source.ReadRows(dst[:size], r.origin(row)); err != nil {
			return err
		}
	}
	return nil
}

// inRuns cuts a read at each multiple of so many rows, and gives read the number of each run and the first row within it.
func inRuns(dst []byte, first, rows, rowBytes int, read func(dst []byte, run, row int) error) error {
	for len(dst) > 0 {
		count := min(len(dst)/rowBytes, rows-first%rows)
		if err := read(dst[:count*rowBytes], first/rows, first%rows); err != nil {
			return err
		}
		dst, first = dst[count*rowBytes:], first+count
	}
	return nil
}

// runs returns the same run of rows from each period of l's.
func (l Linear) runs(first, rows, period int) Linear {
	if rows == period {
		return l
	}
	m := *l.Matrix
	m.Rows, m.Source = m.Rows/period*rows, runs{l.Matrix, first, rows, period}
	if rows == 1 && period == 2 {
		m.Source = everyOther{l.Matrix, first}
	}
	var bias []float32
	for each := range slices.Chunk(l.Bias, period) {
		bias = append(bias, each[first:][:rows]...)
	}
	return Linear{&m, bias}
}

type runs struct {
	from                *Matrix
	first, rows, period int
}

func (r runs) ReadRows(dst []byte, first int) error {
	return inRuns(dst, first, r.rows, r.from.RowBytes(), func(dst []byte, run, row int) error {
		return r.from.Source.ReadRows(dst, run*r.period+r.first+row)
	})
}

// everyOther reads the rows between too, which is quicker than a call for each row.
type everyOther struct {
	from  *Matrix
	first int
}

func (e everyOther) ReadRows(dst []byte, first int) error {
	size := e.from.RowBytes()
	batch := max(1, conversionBytes/(2*size))
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	return inRuns(dst, first, batch, size, func(dst []byte, run, row int) error {
		s.stored = sized(s.stored, 2*len(dst))
		err := e.from.Source.ReadRows(s.stored, 2*(run*batch+row))
		for at := 0; at < len(dst); at += size {
			copy(dst[at:at+size], s.stored[2*at+e.first*size:])
		}
		return err
	})
}

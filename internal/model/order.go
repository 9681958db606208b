package model

import "slices"

// Order tells where a file has each piece of a tensor. The zero Order moves nothing.
type Order struct {
	places  []int // within a run of so many rows, or elements of a vector
	rows    int   // that the runs cover
	columns bool  // the places are of equal shares of each row instead
}

// Order returns how a GGUF file, or else a folder, has arranged w.
func (c *Config) Order(w Weight, isGGUF bool) Order {
	switch {
	case w.ValueColumns && !isGGUF:
		return Order{places: c.Recurrence.folderOrder(c.Recurrence.ValueHeads, 1), columns: true}
	case w.ValueHead > 0 && !isGGUF:
		length := w.Cols
		if w.Vector == nil {
			length = w.Rows()
		}
		return Order{places: c.Recurrence.folderOrder(length, w.ValueHead), rows: length}
	}
	places := c.HeadOrder(w.Layer, isGGUF)
	for i, size := 0, len(places); w.GatedHeads > 0 && i < size; i++ { // a gate's rows stay, as the values' do
		places = append(places, size+i)
	}
	return Order{places: places, rows: w.Rotary}
}

// folderOrder gives a folder's place for each of so many rows, which end in the value heads.
// There the value heads of one key head are neighbours, and here they are KeyHeads apart.
func (r Recurrence) folderOrder(rows, headSize int) []int {
	if r.KeyHeads == r.ValueHeads {
		return nil
	}
	places, first := make([]int, rows), rows-r.ValueHeads*headSize
	for row := range places {
		if places[row] = row; row >= first {
			head := (row - first) / headSize
			grouped := head%r.KeyHeads*(r.ValueHeads/r.KeyHeads) + head/r.KeyHeads
			places[row] += (grouped - head) * headSize
		}
	}
	return places
}

// Inverse is the Order that makes a file's tensor from the pass's.
func (o Order) Inverse() Order {
	inverse := slices.Clone(o.places)
	for i, place := range o.places {
		inverse[place] = i
	}
	o.places = inverse
	return o
}

// Vector returns a copy of values, put in order.
func (o Order) Vector(values []float32) []float32 { return ReorderedVector(values, o.places, o.rows) }

// Linear returns l put in order. Only floats can have their columns moved, and only folders need that.
func (o Order) Linear(l Linear) Linear {
	if !o.columns || o.places == nil {
		return l.Reordered(o.places, o.rows)
	}
	m := *l.Matrix
	m.Source = reorderedColumns{l.Matrix, o.places}
	return Linear{&m, l.Bias}
}

type reorderedColumns struct {
	from   *Matrix
	places []int
}

func (r reorderedColumns) ReadRows(dst []byte, first int) error {
	if err := r.from.Source.ReadRows(dst, first); err != nil {
		return err
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	size := r.from.RowBytes()
	share := size / len(r.places)
	for ; len(dst) > 0; dst = dst[size:] {
		s.stored = append(s.stored[:0], dst[:size]...)
		for i, place := range r.places {
			copy(dst[i*share:], s.stored[place*share:][:share])
		}
	}
	return nil
}

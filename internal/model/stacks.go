package model

import (
	"fmt"
	"strconv"
	"strings"
)

// This file reads the matrices of all a layer's experts as one.

// isSingle reports whether a name is that of one expert's tensor.
func isSingle(name string) bool { return strings.Contains(name, "*") }

// OfExpert puts an expert's number in a name that has a place for it.
func OfExpert(name string, expert int) string {
	before, after, found := strings.Cut(name, "*")
	if !found {
		return name
	}
	return before + strconv.Itoa(expert) + after
}

// stack returns the experts' matrices, one after another. The parts of each are still as the file has them.
func (l *Loader) stack(w Weight, name string) *Matrix {
	rows := w.Rows() / w.Experts
	switch {
	case isSingle(name):
		return l.joined(name, w.Experts, rows, w.Cols)
	case !w.Transposed:
		return l.stored(name, w.Experts, rows, w.Cols)
	case l.packedStem(name) != "":
		return l.packed(l.packedStem(name), w.Experts, rows, w.Cols)
	}
	return l.transposed(name, w.Experts, rows, w.Cols)
}

// joined reads a tensor for each expert.
func (l *Loader) joined(name string, experts, rows, cols int) *Matrix {
	matrices := make([]*Matrix, experts)
	for expert := range matrices {
		if matrices[expert] = l.stored(OfExpert(name, expert), rows, cols); l.err != nil {
			return nil
		}
		if m := matrices[expert]; m.Format != matrices[0].Format {
			l.err = fmt.Errorf("%s has type %v, and the first expert's has %v; convert the model again, with one type for both", m.Name, m.Format, matrices[0].Format)
			return nil
		}
	}
	return &Matrix{Name: l.Path + ": tensor " + name, Format: matrices[0].Format, Rows: experts * rows, Cols: cols, Source: joined(matrices)}
}

// joined is matrices of one shape, end to end.
type joined []*Matrix

func (j joined) ReadRows(dst []byte, first int) error {
	return inRuns(dst, first, j[0].Rows, j[0].RowBytes(), func(dst []byte, matrix, row int) error { return j[matrix].Source.ReadRows(dst, row) })
}

package cpu

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// grain is the number of floats worth handing to another thread.
const grain = 4096

// eachRow returns a step that calls do for each row of a tensor.
func (s *pass) eachRow(t ref.Tensor, do func(w *worker, r int)) func() {
	rowsInItem := max(grain/s.tensors[t].Width, 1)
	task := func(w *worker, item int) {
		for r := item * rowsInItem; r < min((item+1)*rowsInItem, s.count(t)); r++ {
			do(w, r)
		}
	}
	return func() { s.pool.run(ceilDiv(s.count(t), rowsInItem), task) }
}

// rowwise compiles the ops that take one row at a time. It returns nil for any other.
func (s *pass) rowwise(op ref.Op) func() {
	row := func(t ref.Tensor, r int) []float32 { return s.tensors[t].Row(r) }
	switch op := op.(type) {
	case *ref.Input:
		return s.eachRow(op.Out, func(_ *worker, r int) { copy(row(op.Out, r), s.batch.Inputs[op.Index].Row(r)) })
	case *ref.Embed:
		return s.eachRow(op.Out, func(w *worker, r int) {
			s.fail(ref.EmbedRow(row(op.Out, r), op.Table, s.batch.Rows[r].Token, sized(&w.bytes, op.Table.RowBytes())))
		})
	case *ref.Recall:
		store := s.stores[op.Store]
		return s.eachRow(op.Out, func(_ *worker, r int) { copy(row(op.Out, r), store.Row(int(s.batch.Rows[r].Recall))) })
	case *ref.Keep:
		store := s.stores[op.Store]
		return s.eachRow(op.X, func(_ *worker, r int) {
			if slot := s.batch.Rows[r].Keep; slot >= 0 {
				copy(store.Row(int(slot)), row(op.X, r))
			}
		})
	case *ref.Join:
		return s.eachRow(op.Out, func(_ *worker, r int) {
			out := row(op.Out, r)
			for _, part := range op.Parts {
				out = out[copy(out, row(part, r)):]
			}
		})
	case *ref.Gather:
		return func() {
			kept := 0
			for r := range s.batch.Rows {
				if s.batch.Rows[r].Logits {
					copy(row(op.Out, kept), row(op.X, r))
					kept++
				}
			}
		}
	case *ref.Slice:
		return s.eachRow(op.Out, func(_ *worker, r int) { copy(row(op.Out, r), row(op.X, r)[op.First:]) })
	case *ref.Norm:
		return s.eachRow(op.Out, s.normRow(op))
	case *ref.Gate:
		out, x, gate := &s.tensors[op.Out], &s.tensors[op.X], s.kernels.Gate[op.Activation]
		up, residual := s.orConstant(op.Up, op.Factor, out.Width), s.orConstant(op.Residual, 0, out.Width)
		return s.eachRow(op.Out, func(_ *worker, r int) {
			from := x
			if x.Width < out.Width {
				from = out
				for i, one := 0, x.Row(r)[0]; i < out.Width; i++ {
					out.Row(r)[i] = one
				}
			}
			gate(wholeRow(out, r), wholeRow(from, r), wholeRow(up, r), wholeRow(residual, r))
		})
	}
	return nil
}

func (s *pass) normRow(op *ref.Norm) func(w *worker, r int) {
	out, x, residual := &s.tensors[op.Out], &s.tensors[op.X], s.orConstant(op.Residual, 0, s.tensors[op.X].Width)
	width, gain := len(op.Gain), paddedCopy(op.Gain)
	norm := func(out, x, residual []float32) {
		if op.Residual == ref.None {
			s.norm(out, x, gain, width, op.Epsilon)
			return
		}
		s.kernels.ScaleAdd(out, x, gain, residual, ref.NormScale(s.kernels.Squares(x), width, op.Epsilon))
	}
	if width == x.Width || width == len(gain) {
		return func(_ *worker, r int) {
			for first := 0; first < x.Width; first += width {
				slice := func(v *ref.Values) []float32 { return wholeRow(v, r)[first:][:len(gain)] }
				norm(slice(out), slice(x), slice(residual))
			}
		}
	}
	return func(w *worker, r int) { // the slices need padding of their own
		scratch := sized(&w.floats, 2*len(gain))
		slice, added := scratch[:len(gain)], scratch[len(gain):]
		clear(scratch)
		for first := 0; first < x.Width; first += width {
			copy(slice[:width], x.Row(r)[first:])
			copy(added[:width], residual.Row(r)[first:])
			norm(slice, slice, added)
			copy(out.Row(r)[first:], slice[:width])
		}
	}
}

// norm is ref.RMSNorm on padded vectors.
func (s *pass) norm(out, x, gain []float32, width int, epsilon float32) {
	s.kernels.Scale(out, x, gain, ref.NormScale(s.kernels.Squares(x), width, epsilon))
}

// constant is a tensor with one value everywhere.
type constant struct {
	value float32
	width int
}

// orConstant returns a tensor, or a constant in place of None.
func (s *pass) orConstant(t ref.Tensor, value float32, width int) *ref.Values {
	if t != ref.None {
		return &s.tensors[t]
	}
	key := constant{value, width}
	if s.constants[key] == nil { // a stride of zero repeats the one row
		s.constants[key] = &ref.Values{Data: paddedCopy(slices.Repeat([]float32{value}, width)), Width: width}
	}
	return s.constants[key]
}

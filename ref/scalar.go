package ref

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/internal/model"
)

// Scalar is the backend that defines every result. It also serves CPUs that
// have no SIMD kernels.
type Scalar struct {
	Threads int // that share a matrix's rows; zero means one
}

// Plan implements Backend.
func (Scalar) Plan(w Workload) (string, error) { return w.Describe("cpu:scalar"), nil }

// Load implements Backend.
func (s Scalar) Load(ctx context.Context, w Workload) (Machine, error) {
	m := &scalarMachine{
		threads: max(s.Threads, 1),
		weights: map[*model.Matrix][]byte{},
		caches:  map[*Cache]scalarCache{},
		stores:  map[*Store]Values{},
	}
	for _, matrix := range Matrices(w.Programs()) {
		m.weights[matrix] = make([]byte, matrix.Bytes())
		if err := errors.Join(ctx.Err(), matrix.Read(m.weights[matrix], 0)); err != nil {
			return nil, err
		}
	}
	for _, cache := range Caches(w.Programs()) {
		m.caches[cache] = scalarCache{cache, map[scalarCell][]uint16{}, newScalarStates[[]float32](), newScalarStates[Change]()}
	}
	for _, store := range Stores(w.Programs()) {
		m.stores[store] = NewValues(store.Slots, store.Width)
	}
	return m, nil
}

type scalarMachine struct {
	threads int
	weights map[*model.Matrix][]byte
	caches  map[*Cache]scalarCache
	stores  map[*Store]Values
}

func (*scalarMachine) Device() string { return "cpu:scalar" }
func (*scalarMachine) Close() error   { return nil }

func (*scalarMachine) Grow(*Program, Part, int) error { return nil }

func (m *scalarMachine) Run(p *Program, b *Batch) ([]Values, error) {
	if err := p.Check(b); err != nil {
		return nil, err
	}
	s := pass{m, b, m.caches[p.Cache], make([]Values, len(p.Shapes))}
	for _, move := range b.Moves {
		s.cache.move(move)
	}
	bufferOf, shapes := p.Buffers()
	buffers := make([]Values, len(shapes))
	for i, shape := range shapes {
		buffers[i] = NewValues(b.Count(shape), shape.Width)
	}
	for t := 1; t < len(s.tensors); t++ {
		s.tensors[t] = buffers[bufferOf[t]]
	}

	var outputs []Values
	for _, op := range p.Ops {
		if output, ok := op.(*Output); ok {
			outputs = append(outputs, s.tensors[output.X])
		} else if err := s.run(op); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// pass is one run of a program.
type pass struct {
	*scalarMachine
	batch   *Batch
	cache   scalarCache
	tensors []Values
}

// row returns a tensor's vector for row r, or nil for None.
func (s *pass) row(t Tensor, r int) []float32 {
	if t == None {
		return nil
	}
	return s.tensors[t].Row(r)
}

func (s *pass) count(t Tensor) int { return len(s.tensors[t].Data) / s.tensors[t].Stride }

func (s *pass) run(op Op) error {
	rows := s.batch.Rows
	switch op := op.(type) {
	case *Input:
		for r := range s.count(op.Out) {
			copy(s.row(op.Out, r), s.batch.Inputs[op.Index].Row(r))
		}
	case *Embed:
		for r := range rows {
			if err := EmbedRow(s.row(op.Out, r), op.Table, rows[r].Token, make([]byte, op.Table.RowBytes())); err != nil {
				return err
			}
		}
	case *Recall:
		for r := range rows {
			copy(s.row(op.Out, r), s.stores[op.Store].Row(int(rows[r].Recall)))
		}
	case *Keep:
		for r := range rows {
			if rows[r].Keep >= 0 {
				copy(s.stores[op.Store].Row(int(rows[r].Keep)), s.row(op.X, r))
			}
		}
	case *Norm:
		for r := range s.count(op.X) {
			op.Apply(s.row(op.Out, r), s.row(op.X, r), s.row(op.Residual, r))
		}
	case *Gate:
		for r := range s.count(op.X) {
			op.Apply(s.row(op.Out, r), s.row(op.X, r), s.row(op.Up, r), s.row(op.Residual, r))
		}
	case *Slice:
		for r := range s.count(op.X) {
			copy(s.row(op.Out, r), s.row(op.X, r)[op.First:])
		}
	case *Join:
		for r := range s.count(op.Out) {
			out := s.row(op.Out, r)
			for _, part := range op.Parts {
				out = out[copy(out, s.row(part, r)):]
			}
		}
	case *Gather:
		kept := 0
		for r := range rows {
			if rows[r].Logits {
				copy(s.row(op.Out, kept), s.row(op.X, r))
				kept++
			}
		}
	case *Multiply:
		for _, product := range op.Products {
			s.multiply(op.X, product)
		}
	case *Experts:
		s.experts(op)
	case *Rotate:
		s.rotate(op)
	case *Attend:
		s.attend(op)
	case *Convolve:
		return s.convolve(op)
	case *Delta:
		return s.delta(op)
	default:
		return fmt.Errorf("unknown op %T", op)
	}
	return nil
}

// EmbedRow writes a token's row of a table, reading it through scratch, which
// has the size of a row.
func EmbedRow(out []float32, table *model.Matrix, token int32, scratch []byte) error {
	if err := table.Read(scratch, int(token)); err != nil {
		return err
	}
	table.Format.Dequantize(out, scratch)
	for i, v := range out {
		out[i] = Tame(v)
	}
	return nil
}

func (s *pass) experts(op *Experts) {
	var group sync.WaitGroup
	for thread := range min(s.threads, s.count(op.X)) {
		group.Go(func() {
			for r := thread; r < s.count(op.X); r += s.threads {
				op.Apply(s.row(op.Out, r), s.row(op.X, r), s.row(op.Logits, r), s.row(op.Residual, r), func(m *model.Matrix, row int) []byte {
					return s.weights[m][row*m.RowBytes():]
				})
			}
		})
	}
	group.Wait()
}

func (s *pass) multiply(x Tensor, product Product) {
	matrix, weights := product.Matrix, s.weights[product.Matrix]
	operands := make([]Operand, s.count(x))
	for r := range operands {
		operands[r] = Prepare(s.row(x, r), matrix.Format)
	}
	if len(operands) == 0 {
		return
	}
	var group sync.WaitGroup
	for thread := range s.threads {
		group.Go(func() {
			sums := make([]float32, len(operands))
			for i := matrix.Rows * thread / s.threads; i < matrix.Rows*(thread+1)/s.threads; i++ {
				DotRow(sums, matrix.Format, weights[i*matrix.RowBytes():], matrix.Cols, operands)
				for r, sum := range sums {
					if product.Bias != nil {
						sum += product.Bias[i]
					}
					if product.Residual != None {
						sum += s.row(product.Residual, r)[i]
					}
					if product.Cap != 0 {
						sum = SoftCap(Tame(sum), product.Cap)
					}
					s.row(product.Out, r)[i] = Tame(sum)
				}
			}
		})
	}
	group.Wait()
}

package conformance

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// Every use of the oracle in this package also audits its arithmetic.
func TestMain(m *testing.M) {
	ref.Audit = true
	os.Exit(m.Run())
}

func TestOracle(t *testing.T) {
	t.Parallel()
	Suite(t, ref.Scalar{Threads: 3})
}

// planted is the oracle with a fault put in.
type planted struct {
	ref.Scalar
	run func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error)
}

type plantedMachine struct {
	ref.Machine
	planted
}

func (f planted) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	m, err := f.Scalar.Load(ctx, w)
	return plantedMachine{m, f}, err
}

func (m plantedMachine) Run(p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
	return m.run(m.Machine, p, b)
}

// caught counts the cases, of the suite's usual hundred, that a backend fails.
func caught(backend ref.Backend, draw func(*rapid.T) testCase) (count int) {
	for seed := range 100 {
		if rapid.Custom(draw).Example(seed).compare(backend) != nil {
			count++
		}
	}
	return count
}

// redoProducts works out the products without bias or residual again, adding
// the spans' sums in the order given.
func redoProducts(backwards bool) ref.Backend {
	return planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
		outputs, err := m.Run(p, b)
		for _, op := range p.Ops {
			multiply, ok := op.(*ref.Multiply)
			if !ok || multiply.Products[0].Bias != nil || multiply.Products[0].Residual != ref.None {
				continue
			}
			matrix := multiply.Products[0].Matrix
			row := make([]byte, matrix.RowBytes())
			for r := range b.Count(p.Shapes[multiply.X]) {
				for i := range matrix.Rows {
					must(matrix.Read(row, i))
					outputs[0].Row(r)[i] = sumSpans(matrix.Format, row, b.Inputs[0].Row(r), backwards)
				}
			}
		}
		return outputs, err
	}}
}

func sumSpans(format quant.Format, row []byte, x []float32, backwards bool) (total float32) {
	spans := (len(x) + ref.MatrixSpan - 1) / ref.MatrixSpan
	for span := range spans {
		if backwards {
			span = spans - 1 - span
		}
		start, sum := span*ref.MatrixSpan, []float32{0}
		part := x[start:min(start+ref.MatrixSpan, len(x))]
		ref.DotRow(sum, format, row[format.Bytes(start):], len(part), []ref.Operand{ref.Prepare(part, format)})
		total += sum[0]
	}
	return ref.Tame(total)
}

func TestSuiteCatchesOneReorderedSum(t *testing.T) {
	require.Zero(t, caught(redoProducts(false), multiplyCase))
	require.Positive(t, caught(redoProducts(true), multiplyCase))
}

func TestSuiteCatchesOneCacheRowLeftBehind(t *testing.T) {
	skipsAMove := planted{run: func(m ref.Machine, p *ref.Program, b *ref.Batch) ([]ref.Values, error) {
		faulty := *b
		faulty.Moves = b.Moves[:max(len(b.Moves)-1, 0)]
		return m.Run(p, &faulty)
	}}
	require.Positive(t, caught(skipsAMove, decoderCase))
}

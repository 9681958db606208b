package conformance

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// bestWidths has a row just too wide to be given whole, and ones of whole and of broken groups of 64.
var bestWidths = []int{ref.BestCount + 1, 256, 4133}

// Best holds what a backend gives for ref.Batch.Best to the oracle, whether that is whole rows or their best.
func Best(t *testing.T, backend ref.Backend) {
	for _, width := range bestWidths {
		if err := bestCase(width).compareBest(backend); err != nil {
			t.Errorf("rows of %d: %v", width, err)
		}
	}
	c := speculationCase{config: tinyConfig(nil, tinyModel(300, 7)), request: tokensOnly(request([]int32{1, 2, 3}, 8)), script: new(scripted)}
	c.config.Batch, c.config.Speculation = 8, draft.Settings{Kinds: []draft.Kind{draft.Model, draft.Recycle}, Depth: 2, Width: 2, Fixed: true}
	if err := c.compare(backend); err != nil {
		t.Errorf("a reply: %v", err)
	}
}

// bestPatterns give the value in each column of a row.
var bestPatterns = []func(n noise, column, width int) float32{
	func(n noise, _, _ int) float32 { return n.uniform(4) },
	func(n noise, _, _ int) float32 { return float32(n.IntN(5) - 2) },           // ties at the cut
	func(n noise, _, _ int) float32 { return float32(n.IntN(200)) },             // and above it
	func(n noise, _, _ int) float32 { return n.uniform(2) - 5 },                 // all negative
	func(n noise, _, _ int) float32 { return n.uniform(n.IntN(88) - 44) },       // every size
	func(n noise, _, _ int) float32 { return 1 + float32(n.IntN(100))/(1<<23) }, // apart in the last bits
	func(noise, int, int) float32 { return 0 },
	func(noise, int, int) float32 { return -3 },
	func(noise, int, int) float32 { return -ref.Ceiling }, // just above what fills up a row
	func(noise, int, int) float32 { return ref.Ceiling },
	func(_ noise, column, _ int) float32 { return float32(column) },
	func(_ noise, column, _ int) float32 { return -float32(column) },
	func(_ noise, column, _ int) float32 { return float32(column % 64) }, // the best share a lane
	func(_ noise, column, width int) float32 { return float32(column / (width - 1)) },
}

// bestCase outputs each pattern from a copy, and from a product with and without a cap.
// The patterns are the columns of its matrix, of which each row of input picks one.
func bestCase(width int) testCase {
	const depth, scale = 32, 1024 // no weight may be as large as the largest value
	n, patterns, picks := newNoise(uint64(width)), ref.NewValues(depth, width), ref.NewValues(depth, depth)
	weights := make([]byte, width*depth*4)
	for r, pattern := range bestPatterns {
		picks.Row(r)[r] = scale
		for column := range width {
			patterns.Row(r)[column] = ref.Tame(pattern(n, column, width))
			binary.LittleEndian.PutUint32(weights[(column*depth+r)*4:], math.Float32bits(patterns.Row(r)[column]/scale))
		}
	}
	product, copied, capped := newProgram(), newProgram(), newProgram()
	linear := model.Linear{Matrix: model.InMemory("patterns", quant.F32, width, depth, weights)}
	product.Output(product.Multiply(product.Gather(product.Input(ref.Shape{Width: depth})), linear)[0])
	capped.Output(capped.MultiplyCapped(capped.Gather(capped.Input(ref.Shape{Width: depth})), linear, 30)) // which makes more ties
	copied.Output(copied.Gather(copied.Input(ref.Shape{Width: width})))

	last := int32((width - 1) / ref.StripeSize)
	var alternate []int32
	for stripe := last % 2; stripe <= last; stripe += 2 {
		alternate = append(alternate, stripe)
	}
	rows := append(slices.Repeat([]ref.Row{{Logits: true}}, len(bestPatterns)), ref.Row{})
	c := testCase{programs: []*ref.Program{product, copied, capped}}
	for _, batch := range []ref.Batch{
		{Rows: rows, Best: true},
		{Rows: rows, Best: true, Stripes: alternate},
		{Rows: rows[:2]},
		{Rows: rows, Best: true, Stripes: []int32{1, last}},
		{Rows: rows[:1], Best: true},
		{Rows: make([]ref.Row, 1), Best: true},
	} {
		for i, input := range []ref.Values{picks, patterns, picks} {
			batch.Inputs = []ref.Values{input}
			c.passes = append(c.passes, pass{program: c.programs[i], batch: batch})
		}
	}
	return c
}

// compareBest is compare for programs of one output, which may hold only the best.
func (c testCase) compareBest(backend ref.Backend) (err error) {
	want, err := c.run(ref.Scalar{})
	if err != nil {
		return fmt.Errorf("the oracle failed: %w", err)
	}
	machine, err := backend.Load(context.Background(), ref.Workload{Target: c.programs})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, machine.Close()) }()
	for i, pass := range c.passes {
		outputs, err := machine.Run(pass.program, &pass.batch)
		if err != nil {
			return err
		}
		for r, whole := range want[i] {
			if err := sameBest(&pass.batch, whole, outputs[0], r); err != nil {
				return fmt.Errorf("pass %d, row %d: %w", i, r, err)
			}
		}
	}
	return nil
}

func sameBest(b *ref.Batch, whole []float32, output ref.Values, r int) error {
	switch {
	case output.Columns == nil:
		return sameBits([][]float32{whole}, [][]float32{output.Row(r)}, b.Stripes)
	case !b.Best:
		return errors.New("it has only the best, which nobody asked for")
	case output.Width != ref.BestCount:
		return fmt.Errorf("it has the best %d, want %d", output.Width, ref.BestCount)
	}
	columns, values := output.Sparse(r)
	if want := b.BestColumns(whole); !slices.Equal(columns, want) {
		return fmt.Errorf("the best columns are %v, want %v", columns, want)
	}
	for i, column := range columns {
		if g, w := values[i], whole[column]; math.Float32bits(g) != math.Float32bits(w) {
			return fmt.Errorf("column %d is %x (%g), want %x (%g)", column, g, g, w, w)
		}
	}
	return nil
}

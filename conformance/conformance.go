// Package conformance holds any backend to the oracle, bit for bit. One call,
// [Suite], enrols a backend. Its tests also keep the faults that users of other
// engines have met from coming back.
//
// It is one of Lockstep's insides, with no compatibility promise.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/ref"
)

// Suite runs everything that a backend must pass.
func Suite(t *testing.T, backend ref.Backend) {
	t.Run("Ops", func(t *testing.T) { Ops(t, backend) })
	t.Run("Decoder", func(t *testing.T) { Decoder(t, backend) })
	t.Run("Best", func(t *testing.T) { Best(t, backend) })
	t.Run("Digests", func(t *testing.T) { Digests(t, backend) })
	t.Run("Speculation", func(t *testing.T) { Speculation(t, backend) })
}

// Ops holds each op to the oracle, over random shapes, formats and values.
func Ops(t *testing.T, backend ref.Backend) {
	for _, op := range opCases {
		t.Run(op.name, func(t *testing.T) { holds(t, backend, op.draw) })
	}
}

// Decoder holds whole passes to the oracle and to the naive decoder, over
// random models, batches and trees.
func Decoder(t *testing.T, backend ref.Backend) { holds(t, backend, decoderCase) }

func holds(t *testing.T, backend ref.Backend, draw func(*rapid.T) testCase) {
	rapid.Check(t, func(t *rapid.T) {
		if err := draw(t).compare(backend); err != nil {
			t.Fatal(err)
		}
	})
}

// testCase is some passes to run on a fresh machine.
type testCase struct {
	programs []*ref.Program
	passes   []pass
}

type pass struct {
	program *ref.Program
	batch   ref.Batch
	logits  [][]float32 // what the naive decoder gives, in a decoder's case
}

// compare reports the first output in which a backend and the oracle differ.
func (c testCase) compare(backend ref.Backend) error {
	want, err := c.run(ref.Scalar{})
	if err != nil {
		return fmt.Errorf("the oracle failed: %w", err)
	}
	got, err := c.run(backend)
	if err != nil {
		return err
	}
	for i, pass := range c.passes {
		if pass.logits != nil {
			if err := sameBits(pass.logits, want[i], nil); err != nil {
				return fmt.Errorf("pass %d: the oracle differs from the naive decoder: %w", i, err)
			}
		}
		if err := sameBits(want[i], got[i], pass.batch.Stripes); err != nil {
			return fmt.Errorf("pass %d, of %d rows: %w", i, len(pass.batch.Rows), err)
		}
	}
	return nil
}

// run returns, for each pass, the rows of all its outputs.
func (c testCase) run(backend ref.Backend) (results [][][]float32, err error) {
	machine, err := backend.Load(context.Background(), ref.Workload{Target: c.programs})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, machine.Close()) }()
	for _, pass := range c.passes {
		outputs, err := machine.Run(pass.program, &pass.batch)
		if err != nil {
			return nil, err
		}
		var rows [][]float32
		for _, op := range pass.program.Ops {
			if output, ok := op.(*ref.Output); ok && len(pass.batch.Rows) > 0 {
				for r := range pass.batch.Count(pass.program.Shapes[output.X]) {
					rows = append(rows, slices.Clone(outputs[0].Row(r)))
				}
				outputs = outputs[1:]
			}
		}
		results = append(results, rows)
	}
	return results, nil
}

func sameBits(want, got [][]float32, stripes []int32) error {
	if !slices.EqualFunc(want, got, func(a, b []float32) bool { return len(a) == len(b) }) {
		return errors.New("the outputs have other shapes")
	}
	for r := range want {
		for i, w := range want[r] {
			if stripes != nil && !slices.Contains(stripes, int32(i/ref.StripeSize)) {
				continue
			}
			if g := got[r][i]; math.Float32bits(g) != math.Float32bits(w) {
				return fmt.Errorf("output row %d, column %d is %x (%g), want %x (%g)", r, i, g, g, w, w)
			}
		}
	}
	return nil
}

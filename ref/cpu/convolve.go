package cpu

import (
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// itemChannels is how many channels of one walk make an item of work.
const itemChannels = 1024

// convolve compiles a Convolve. Its working state only points to the last inputs, wherever they lie.
func (s *pass) convolve(op *ref.Convolve) func() {
	states, x, out := s.cache.states, &s.tensors[op.X], &s.tensors[op.Out]
	parts, width, items := states.parts[op.Layer], padded(x.Width), ceilDiv(x.Width, itemChannels)
	var taps [][]float32
	for weights := range slices.Chunk(op.Weights, x.Width) {
		taps = append(taps, paddedCopy(weights))
	}
	zeros, ones := wholeRow(s.orConstant(ref.None, 0, x.Width), 0), wholeRow(s.orConstant(ref.None, 1, x.Width), 0)

	task := func(_ *worker, item int) {
		first := item % items * itemChannels
		cut := func(vector []float32) []float32 { return vector[first:min(first+itemChannels, width)] }
		var room [model.MaxTaps][]float32
		inputs, past := room[:len(taps)], room[:len(taps)-1] // oldest first
		for _, step := range s.batch.Walks[item/items] {
			switch step.Kind {
			case ref.Load, ref.Save:
				for i := range past {
					stored := cut(zeros)
					if step.Place != ref.Nowhere {
						stored = cut(states.snapshots.mapped[step.Place][parts.inputs+i*width:])
					}
					if step.Kind == ref.Save {
						copy(stored, past[i]) // which is no earlier in the snapshot, if it is there
					}
					past[i] = stored
				}
				continue
			case ref.Replay:
				inputs[len(past)] = cut(states.journal.mapped[step.Place][parts.input:])
			case ref.Advance:
				inputs[len(past)] = cut(wholeRow(x, int(step.Row)))
				if step.Place != ref.Nowhere {
					copy(cut(states.journal.mapped[step.Place][parts.input:]), inputs[len(past)])
				}
				sum := cut(wholeRow(out, int(step.Row)))
				clear(sum)
				for i, input := range inputs {
					s.kernels.AddProduct(sum, input, cut(taps[i]))
				}
				s.kernels.Gate[ref.Identity](sum, sum, ones, zeros) // tames it
				s.kernels.Gate[op.Activation](sum, sum, ones, zeros)
			}
			copy(past, inputs[1:])
		}
	}
	return func() { s.pool.run(len(s.batch.Walks)*items, task) }
}

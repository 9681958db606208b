package bench

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// work is what a pass does with its matrices. Attention and the other ops are not counted.
type work struct {
	bytes        int64 // of the weights that it reads
	multiplyAdds int64 // of integers; zero if floats have too large a part for that to say much
}

// expertCounter is a machine that knows which experts its passes have woken.
type expertCounter interface{ ExpertBytesRead() int64 }

// countedPass is a pass from an empty context, with its work. On a machine that does not count experts, their bytes are an estimate.
func (s *subject) countedPass(rows int, allLogits bool) (seconds float64, w work) {
	b := s.batch(0, rows, allLogits)
	counter, counts := s.machine.(expertCounter)
	if !counts {
		return s.run(b), work{ref.BytesRead([]*ref.Program{s.program}, rows), multiplyAdds(s.program, b)}
	}
	before := counter.ExpertBytesRead()
	seconds = s.run(b)
	return seconds, work{denseBytes(s.program) + counter.ExpertBytesRead() - before, multiplyAdds(s.program, b)}
}

// denseBytes is the size of the matrices that every pass reads.
func denseBytes(p *ref.Program) (bytes int64) {
	for _, matrix := range ref.Matrices([]*ref.Program{p}) {
		bytes += matrix.Bytes()
	}
	for _, op := range p.Ops {
		for _, matrix := range op.Needs().Experts {
			bytes -= matrix.Bytes()
		}
	}
	return bytes
}

// multiplyAdds counts those with quantized weights, unless float weights take over a tenth of them all.
// A matrix meets only the rows that reach it, and a row only the experts that it uses.
func multiplyAdds(p *ref.Program, b *ref.Batch) int64 {
	var integers, floats int64
	for _, op := range p.Ops {
		needs := op.Needs()
		for _, matrix := range needs.Matrices() {
			count := int64(b.Count(p.Shapes[*needs.Reads[0]])) * int64(matrix.Rows) * int64(matrix.Cols)
			if slices.Contains(needs.Experts, matrix) {
				count = count / int64(needs.Routing.Count) * int64(needs.Routing.Used)
			}
			if matrix.Format.IsFloat() {
				floats += count
			} else {
				integers += count
			}
		}
	}
	if 9*floats > integers {
		return 0
	}
	return integers
}

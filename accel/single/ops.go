package single

import (
	"math"

	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// pass records the program's ops for a batch of the recorder's outline.
func (r *recorder) pass() {
	for pool, edited := range r.outline.edits {
		if edited {
			r.editCache(r.cache.pools[pool])
		}
	}
	slabs := r.layout.slabs(r.program, r.outline)
	r.uploaded = map[*buffer]int{}
	for _, b := range slabs {
		r.copy(b.upload.part(0, b.words), b.scratch.part(0, b.words))
		r.uploaded[b.upload] = b.words
	}
	for i := range r.steps {
		for slab := range slabs {
			if b := &slabs[slab]; !r.absorbed(i, b) {
				r.step(i, b)
			}
		}
	}
	if r.outline.best && len(slabs) > 0 {
		for t := range r.direct {
			last := &slabs[len(slabs)-1]
			r.best(t, last.first(r.Shapes[t])+last.count(r.Shapes[t]))
		}
	}
}

// at is where a tensor lies in the scratch.
func (r *recorder) at(t ref.Tensor) int {
	if t == ref.None {
		return kernel.None
	}
	return r.scratch.tensors[r.bufferOf[t]]
}

// operands is where a step leaves each form of its result.
func (r *recorder) operands(s *step) (at [kernel.Forms]int) {
	for form := range kernel.Forms {
		if at[form] = kernel.None; s.forms[form] {
			at[form] = r.scratch.operands[form]
		}
	}
	return at
}

// spansOf counts the spans in a slab's rows of a tensor.
func (r *recorder) spansOf(b *slab, t ref.Tensor) int {
	return b.count(r.Shapes[t]) * spansOf(r.Shapes[t].Width)
}

// traffic is the cost of reading or writing a slab's rows of some tensors.
func (r *recorder) traffic(b *slab, tensors ...ref.Tensor) (c cost) {
	for _, t := range tensors {
		c.bytes += 4 * b.count(r.Shapes[t]) * r.Shapes[t].Width
	}
	return c
}

func bitsOf(x float32) int { return int(math.Float32bits(x)) }

// absorbed reports whether the next step's dispatch does this one's work too.
func (r *recorder) absorbed(step int, b *slab) bool {
	if step < 0 || step+1 == len(r.steps) {
		return false
	}
	next := &r.steps[step+1]
	switch op := r.steps[step].op.(type) {
	case *ref.Norm:
		return len(next.jobs) > 0 && r.tiling(&next.jobs[0], b.count(r.Shapes[op.X])).Normed
	case *ref.Rotate:
		attend, ok := next.op.(*ref.Attend)
		return ok && attend.Query == op.Out && attend.Layer == op.Layer && r.rotatesInAttend(attend)
	}
	return false
}

func (r *recorder) step(step int, b *slab) {
	s, scratch := &r.steps[step], b.scratch.whole()
	switch op := s.op.(type) {
	case *ref.Input:
		r.input(b, op.Out)
	case *ref.Embed:
		r.input(b, op.Out)
	case *ref.Norm:
		width := len(op.Gain) // a tensor's rows have no gaps, so each slice is a row
		groups := b.count(r.Shapes[op.X]) * r.Shapes[op.X].Width / width * spansOf(width)
		r.launch(gpu.Norm{
			Threads: r.threads(groups), NormAhead: r.ahead(width),
			Scratch: scratch, Gain: s.vectors.whole(), Width: width, Out: r.at(op.Out), Operands: r.operands(s),
			X: r.at(op.X), Residual: r.at(op.Residual), Epsilon: bitsOf(op.Epsilon), Inverse: bitsOf(ref.Reciprocal(float32(width))),
		}.Launch(groups), r.traffic(b, op.X, op.Residual, op.Out))
	case *ref.Slice:
		r.launch(gpu.Prepare{
			Threads: r.threads(r.spansOf(b, op.Out)),
			Scratch: scratch, Width: r.Shapes[op.Out].Width, Out: r.at(op.Out), Operands: r.operands(s),
			X: r.at(op.X) + op.First, Stride: r.Shapes[op.X].Width,
		}.Launch(r.spansOf(b, op.Out)), r.traffic(b, op.Out, op.Out))
	case *ref.Gate:
		r.launch(gpu.Gate{
			Threads: r.threads(r.spansOf(b, op.Out)),
			Scratch: scratch, Width: r.Shapes[op.Out].Width, XWidth: r.Shapes[op.X].Width, Out: r.at(op.Out), Operands: r.operands(s),
			X: r.at(op.X), Up: r.at(op.Up), Residual: r.at(op.Residual), Activation: int(op.Activation), Factor: bitsOf(op.Factor),
		}.Launch(r.spansOf(b, op.Out)), r.traffic(b, op.X, op.Up, op.Residual, op.Out))
	case *ref.Multiply:
		if s.forms != [kernel.Forms]bool{} {
			r.launch(gpu.Prepare{
				Threads: r.threads(r.spansOf(b, op.X)),
				Scratch: scratch, Width: r.Shapes[op.X].Width, Out: kernel.None, Operands: r.operands(s), X: r.at(op.X), Stride: r.Shapes[op.X].Width,
			}.Launch(r.spansOf(b, op.X)), r.traffic(b, op.X))
		}
		r.products(b, s.jobs, b.count(r.Shapes[op.X]))
	case *ref.Experts:
		r.experts(s, b, op)
	case *ref.Rotate:
		r.rotate(s, b, op)
	case *ref.Attend:
		r.attend(step, b, op)
	case *ref.Convolve:
		r.convolve(s, b, op)
	case *ref.Delta:
		r.delta(s, b, op)
	default:
		r.move(s, b)
	}
}

func (r *recorder) input(b *slab, t ref.Tensor) {
	if words := b.count(r.Shapes[t]) * r.Shapes[t].Width; words > 0 {
		r.copy(b.upload.part(r.uploaded[b.upload], words), b.scratch.part(r.at(t), words))
		r.uploaded[b.upload] += words
	}
}

// move records the ops that only copy rows.
func (r *recorder) move(s *step, b *slab) {
	scratch := b.scratch.whole()
	between := func(from, to ref.Tensor) gpu.CopyRows {
		return gpu.CopyRows{
			Threads: kernel.GroupSize,
			Scratch: scratch, Source: scratch, Target: scratch, Width: r.Shapes[from].Width, Field: kernel.None, Count: b.rows,
			From: r.at(from), FromStride: r.Shapes[from].Width, To: r.at(to), ToStride: r.Shapes[to].Width,
		}
	}
	launch := func(k gpu.CopyRows, t ref.Tensor) {
		rows := b.count(r.Shapes[t])
		r.launch(k.Launch(rows*over(k.Width, kernel.GroupSize)), cost{bytes: 2 * 4 * rows * k.Width})
	}
	switch op := s.op.(type) {
	case *ref.Gather:
		k := between(op.X, op.Out)
		k.Field = b.records + kernel.RowGather
		launch(k, op.Out)
	case *ref.Join:
		column := 0
		for _, part := range op.Parts {
			k := between(part, op.Out)
			k.To, column = k.To+column, column+k.Width
			launch(k, op.Out)
		}
	case *ref.Recall:
		for _, piece := range r.layout.stores[op.Store] {
			k := between(op.Out, op.Out)
			k.Source, k.From, k.First, k.Count, k.Field = piece.whole(), piece.at, piece.first, piece.count, b.records+kernel.RowRecall
			launch(k, op.Out)
		}
	case *ref.Keep:
		for _, piece := range r.layout.stores[op.Store] {
			k := between(op.X, op.X)
			k.Target, k.To, k.First, k.Count, k.Field = piece.whole(), piece.at, piece.first, piece.count, b.records+kernel.RowKeep
			k.Scatter = 1
			launch(k, op.X)
		}
	case *ref.Output:
		if r.direct[op.X] != nil {
			return
		}
		for _, piece := range r.outputs[s.index] {
			k := between(op.X, op.X)
			k.From, k.Width = k.From+piece.first, piece.count
			k.Target, k.To, k.ToStride = piece.whole(), piece.at+b.first(r.Shapes[op.X])*piece.count, piece.count
			launch(k, op.X)
		}
	}
}

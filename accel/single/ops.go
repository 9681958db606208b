package single

import (
	"math"

	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// pass records the program's ops for a batch of the recorder's outline.
func (r *recorder) pass() {
	if r.outline.edits {
		r.editCache(r.cache)
	}
	bands := r.layout.bands(r.program, r.outline)
	r.uploaded = map[*buffer]int{}
	for _, b := range bands {
		r.copy(b.upload.part(0, b.words), b.scratch.part(0, b.words))
		r.uploaded[b.upload] = b.words
	}
	for i := range r.steps {
		for band := range bands {
			r.step(&r.steps[i], &bands[band])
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

// operands is where a step leaves each form of a tensor, from a row on.
func (r *recorder) operands(s *step, t ref.Tensor, row int) (at [kernel.Forms]int) {
	for form := range kernel.Forms {
		if at[form] = kernel.None; s.forms[form] {
			at[form] = r.scratch.operands[form] + row*operandWords(form, r.Shapes[t].Width)
		}
	}
	return at
}

// spansOf counts the spans in a band's rows of a tensor.
func (r *recorder) spansOf(b *band, t ref.Tensor) int {
	return b.count(r.Shapes[t]) * over(r.Shapes[t].Width, ref.MatrixSpan)
}

// traffic is the cost of reading or writing a band's rows of some tensors.
func (r *recorder) traffic(b *band, tensors ...ref.Tensor) (c cost) {
	for _, t := range tensors {
		c.bytes += 4 * b.count(r.Shapes[t]) * r.Shapes[t].Width
	}
	return c
}

func bitsOf(x float32) int { return int(math.Float32bits(x)) }

func (r *recorder) step(s *step, b *band) {
	scratch := b.scratch.whole()
	switch op := s.op.(type) {
	case *ref.Input:
		r.input(b, op.Out)
	case *ref.Embed:
		r.input(b, op.Out)
	case *ref.Norm:
		width := r.Shapes[op.X].Width
		r.launch(gpu.Norm{
			Scratch: scratch, Gain: s.vectors.whole(), Width: width, Out: r.at(op.Out), Operands: r.operands(s, op.Out, 0),
			X: r.at(op.X), Epsilon: bitsOf(op.Epsilon), Inverse: bitsOf(ref.Reciprocal(float32(width))),
		}.Launch(r.spansOf(b, op.X)), r.traffic(b, op.X, op.Out))
	case *ref.Gate:
		r.launch(gpu.Gate{
			Scratch: scratch, Width: r.Shapes[op.X].Width, Out: r.at(op.Out), Operands: r.operands(s, op.Out, 0),
			X: r.at(op.X), Up: r.at(op.Up), Residual: r.at(op.Residual),
		}.Launch(r.spansOf(b, op.X)), r.traffic(b, op.X, op.Up, op.Residual, op.Out))
	case *ref.Multiply:
		if s.forms != [kernel.Forms]bool{} {
			r.launch(gpu.Prepare{
				Scratch: scratch, Width: r.Shapes[op.X].Width, Out: kernel.None, Operands: r.operands(s, op.X, 0), X: r.at(op.X),
			}.Launch(r.spansOf(b, op.X)), r.traffic(b, op.X))
		}
		for i := range s.jobs {
			r.multiply(b, op.X, &s.jobs[i])
		}
	case *ref.Rotate:
		r.rotate(s, b, op)
	case *ref.Attend:
		r.attend(s, b, op)
	default:
		r.move(s, b)
	}
}

func (r *recorder) input(b *band, t ref.Tensor) {
	if words := b.count(r.Shapes[t]) * r.Shapes[t].Width; words > 0 {
		r.copy(b.upload.part(r.uploaded[b.upload], words), b.scratch.part(r.at(t), words))
		r.uploaded[b.upload] += words
	}
}

// move records the ops that only copy rows.
func (r *recorder) move(s *step, b *band) {
	scratch := b.scratch.whole()
	between := func(from, to ref.Tensor) gpu.CopyRows {
		return gpu.CopyRows{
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

func (r *recorder) rotate(s *step, b *band, op *ref.Rotate) {
	c := r.cache
	ratio := r.Shapes[op.Query].Width / c.HeadDim / c.KVHeads
	for _, h := range c.layer(op.Layer) {
		r.launch(gpu.Rotate{
			Scratch: b.scratch.whole(), Gains: b.orScratch(s.vectors), Keys: h.keys.whole(), Values: h.values.whole(),
			CellWords: c.cellWords, Slots: c.slots, HeadDim: c.HeadDim, KVHeads: c.KVHeads, Ratio: ratio,
			FirstHead: h.firstHead, Heads: h.heads, Plane: h.plane, Records: b.records, Turns: b.turns + s.index*b.rows*c.HeadDim,
			Out: r.at(op.Out), Query: r.at(op.Query), Key: r.at(op.Key), Value: r.at(op.Value),
			QueryGain: s.offsets[0], KeyGain: s.offsets[1], QueryScale: bitsOf(ref.QueryScale(c.HeadDim)),
			Epsilon: bitsOf(op.Epsilon), Inverse: bitsOf(ref.Reciprocal(float32(c.HeadDim))),
		}.Launch(b.rows*h.heads*(ratio+1)), cost{bytes: b.rows * h.heads * c.HeadDim * (8*ratio + 12)})
	}
}

const (
	// plentyOfGroups is a number of work-groups that fills a large GPU.
	plentyOfGroups = 2048
	// mostSpanParts bounds the loops of Merge.
	mostSpanParts = 256
)

// attend takes as many rows at a time as the room for partial results allows.
func (r *recorder) attend(s *step, b *band, op *ref.Attend) {
	c, width, spans := r.cache, r.Shapes[op.Out].Width, r.outline.spans
	queryHeads, room := width/c.HeadDim, r.scratch.partialWords/r.partWords(op)
	partSpans := kernel.GroupSpans
	if b.rows*queryHeads*over(spans, kernel.GroupSpans) < plentyOfGroups && spans <= mostSpanParts && b.rows*spans <= room {
		partSpans = 1
	}
	parts, ratio := over(spans, partSpans), queryHeads/c.KVHeads
	for first := 0; first < b.rows; first += room / parts {
		rows, records := min(room/parts, b.rows-first), b.records+first*kernel.RowWords
		for _, h := range c.layer(op.Layer) {
			elements := rows * h.heads * spans * ref.AttentionSpan * 2 * c.HeadDim
			r.launch(gpu.Attend{
				Scratch: b.scratch.whole(), Keys: h.keys.whole(), Values: h.values.whole(),
				CellWords: c.cellWords, Slots: c.slots, HeadDim: c.HeadDim, KVHeads: c.KVHeads, Ratio: ratio,
				FirstHead: h.firstHead, Heads: h.heads, Plane: h.plane, Query: r.at(op.Query) + first*width,
				Records: records, Partials: r.scratch.partials, Parts: parts, PartSpans: partSpans,
			}.Launch(rows*h.heads*parts*ratio), cost{work: elements * ratio, bytes: 2 * elements})
		}
		r.launch(gpu.Merge{
			Scratch: b.scratch.whole(), Width: width, Out: r.at(op.Out) + first*width, Operands: r.operands(s, op.Out, first),
			Records: records, Partials: r.scratch.partials, Parts: parts, PartSpans: partSpans, HeadDim: c.HeadDim,
		}.Launch(rows*over(width, ref.MatrixSpan)), cost{bytes: 4 * rows * (parts*r.partWords(op) + width)})
	}
}

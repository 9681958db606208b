package single

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

const (
	// mostSpanParts bounds the loops of Merge.
	mostSpanParts = 256
	// mostMembers and promptTile bound the query heads and the rows that share a read of the cache.
	mostMembers = 8
	promptTile  = 4
	// spillingQueries, of both together, are too many for AMD's registers.
	spillingQueries = 32
	// loadsAhead is half of a key of 128 dimensions. With many queries, arithmetic hides the wait instead.
	loadsAhead = 8
)

// rotatesInAttend holds for a lone row, which reads no cell that another writes,
// while its work-groups are too few for turning each query again to cost time.
func (r *recorder) rotatesInAttend(op *ref.Attend) bool {
	groups := r.Shapes[op.Out].Width / r.cache.Layers[op.Layer].HeadDim * r.reach(op, 1, 1)
	return r.outline.rows == 1 && op.Ahead == 0 && !r.crowded(groups) && !r.plain
}

func rotating(a gpu.Attend, r gpu.Rotate) gpu.RotateAttend {
	return gpu.RotateAttend{
		Scratch: a.Scratch, Keys: a.Keys, Values: a.Values, Gains: r.Gains,
		Threads: a.Threads, NativeHalves: a.NativeHalves, Members: a.Members, TileRows: a.TileRows, Dims: a.Dims, PartSpans: a.PartSpans, Ahead: a.Ahead,
		CellWords: a.CellWords, Slots: a.Slots, HeadDim: a.HeadDim, KVHeads: a.KVHeads, Ratio: a.Ratio, FirstHead: a.FirstHead, Heads: a.Heads, Plane: a.Plane,
		Records: a.Records, Partials: a.Partials, Parts: a.Parts, Rows: a.Rows,
		Windowed: a.Windowed, Window: a.Window, Capped: a.Capped, Cap: a.Cap, CapRate: a.CapRate,
		NormAhead: r.NormAhead, Epsilon: r.Epsilon, Inverse: r.Inverse, Turns: r.Turns, Rotated: r.Rotated, RawQuery: r.RawQuery, Key: r.Key, Value: r.Value,
		QueryGain: r.QueryGain, KeyGain: r.KeyGain, ValueGain: r.ValueGain, NormsValues: r.NormsValues,
	}
}

// sinkPartials lays out an op's sinks as Merge reads them.
func sinkPartials(op *ref.Attend) (words []float32) {
	for _, score := range op.Sinks {
		peak, total := ref.Sink(score)
		words = append(words, float32(peak), total)
	}
	return words
}

// reach is the most parts, of so many spans, that a run of the batch's rows attends to.
func (r *recorder) reach(op *ref.Attend, partSpans, rows int) int {
	return r.parts(op, r.outline.spans*ref.AttentionSpan, partSpans*ref.AttentionSpan, rows)
}

// attention chooses how Attend is compiled. Queries share a read of the cache
// as far as that leaves work-groups enough, and local memory allows.
func (r *recorder) attention(op *ref.Attend, rows, room int) gpu.Attend {
	c, spans := r.cache.Layers[op.Layer], r.reach(op, 1, 1)
	queryHeads := r.Shapes[op.Out].Width / c.HeadDim
	k := gpu.Attend{
		Threads: kernel.GroupSize, NativeHalves: r.device.nativeHalves(), Ratio: queryHeads / c.KVHeads,
		Members: 1, TileRows: 1, PartSpans: kernel.GroupSpans, Dims: kernel.MaxHeadDim, Ahead: 1, Window: kernel.None,
	}
	if c.Window > 0 {
		k.Windowed, k.Window = 1, c.Window
	}
	if op.Ahead > 0 {
		k.End = kernel.RowStraight
	}
	if limit := ref.BinaryCap(op.Cap); limit != 0 {
		k.Capped, k.Cap, k.CapRate = 1, bitsOf(limit), bitsOf(ref.CapRate(limit))
	}
	if !r.pretence.Deep && spans <= mostSpanParts && rows*r.reach(op, 1, promptTile) <= room {
		k.PartSpans = 1
	}
	if r.plain {
		return k
	}
	k.Ahead = loadsAhead
	k.Dims = roundUp(c.HeadDim, 8*k.Ahead)
	fits := func(members, tileRows int) bool {
		wider := k
		wider.Members, wider.TileRows = members, tileRows
		return 4*wider.Launch(1).Variant.LocalWords <= min(r.layout.limits.LocalMemory, 32<<10)
	}
	if r.crowded(rows*queryHeads*spans) || r.outline.straight {
		for members := 2; members <= mostMembers; members++ {
			if k.Ratio%members == 0 && fits(members, 1) {
				k.Members = members
			}
		}
	}
	for tile := 2; tile <= promptTile && r.outline.straight && k.Members*tile < spillingQueries && fits(k.Members, tile); tile *= 2 {
		k.TileRows = tile
	}
	if k.Members*k.TileRows > 4 {
		k.Ahead = 2
	}
	return k
}

// attend takes as many rows at a time as the room for partial results allows.
func (r *recorder) attend(step int, b *slab, op *ref.Attend) {
	s, c, width, spans := &r.steps[step], r.cache.Layers[op.Layer], r.Shapes[op.Out].Width, r.reach(op, 1, 1)
	pool, room := r.cache.PoolOf(op.Layer), r.scratch.partialWords/r.partWords(op)
	k := r.attention(op, b.rows, room)
	k.Scratch, k.CellWords, k.Slots, k.HeadDim, k.KVHeads = b.scratch.whole(), kernel.CellWords(c.HeadDim), r.cache.pools[pool].slots, c.HeadDim, c.KVHeads
	k.Query, k.Records, k.Partials, k.Parts = r.at(op.Query), b.recordsIn(pool), r.scratch.partials, r.reach(op, k.PartSpans, k.TileRows)
	batch := kernel.GroupSpans
	switch {
	case r.plain:
	case k.PartSpans > 1:
		batch = 1
	case k.Parts <= 4 && r.outline.straight:
		batch = 4
	}
	for k.FirstRow = 0; k.FirstRow < b.rows; k.FirstRow += k.Rows {
		k.Rows = min(room/k.Parts, b.rows-k.FirstRow)
		for _, h := range r.cache.layers[op.Layer] {
			k.Keys, k.Values, k.FirstHead, k.Heads, k.Plane = h.keys.whole(), h.values.whole(), h.firstHead, h.heads, h.plane
			elements := k.Rows * h.heads * spans * ref.AttentionSpan * 2 * c.HeadDim
			launch := k.Launch
			if r.absorbed(step-1, b) {
				launch = rotating(k, r.rotation(&r.steps[step-1], b, h)).Launch
			}
			r.launch(launch(over(k.Rows, k.TileRows)*h.heads*k.Parts*k.Ratio/k.Members), cost{work: elements * k.Ratio, bytes: 2 * elements})
		}
		groups := k.Rows * spansOf(width)
		r.launch(gpu.Merge{
			Threads: r.threads(groups), Batch: batch, HasSinks: one(op.Sinks != nil), Sinks: b.orScratch(s.vectors),
			Scratch: k.Scratch, Width: width, FirstRow: k.FirstRow, Out: r.at(op.Out), Operands: r.operands(s),
			Records: k.Records, Partials: k.Partials, Parts: k.Parts, PartSpans: k.PartSpans, Window: k.Window, End: k.End, HeadDim: c.HeadDim,
		}.Launch(groups), cost{bytes: 4 * k.Rows * (k.Parts*r.partWords(op) + width)})
	}
}

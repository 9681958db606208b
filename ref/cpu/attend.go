package cpu

import (
	"math"
	"slices"
	"unsafe"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	"github.com/lockstep/lockstep/ref"
)

// A bundle is the queries that share one reading of a head's keys and values:
// the heads of its group, over neighbouring rows of one sequence. Query i is
// head i mod group of row i / group.
type bundle struct{ first, end int }

// planBundles cuts the batch's queries into bundles, as large as the kernels
// take unless that would leave threads idle.
func (s *pass) planBundles(kvHeads, group int) {
	rows := s.batch.Rows
	most := min(len(s.kernels.Mix), max(len(rows)*group*kvHeads/s.pool.threads(), 1))
	s.bundles = s.bundles[:0]
	for first, end := 0, 1; first < len(rows); end++ {
		if end < len(rows) && rows[end].Sequence == rows[first].Sequence {
			continue
		}
		queries := (end - first) * group
		for i, count := 0, ceilDiv(queries, most); i < count; i++ {
			from, to := split(queries, count, i)
			s.bundles = append(s.bundles, bundle{first*group + from, first*group + to})
		}
		first = end
	}
}

func (s *pass) attend(op *ref.Attend) func() {
	state := s.cache.Layers[op.Layer]
	dim, kvHeads := state.HeadDim, state.KVHeads
	group := s.tensors[op.Query].Width / dim / kvHeads
	sinks := make([]weight, kvHeads*group)
	for head := range sinks {
		if sinks[head] = weightless; op.Sinks != nil {
			sinks[head].peak, sinks[head].total = ref.Sink(op.Sinks[head])
		}
	}
	task := func(w *worker, item int) {
		kvHead, b := item/len(s.bundles), s.bundles[item%len(s.bundles)]
		head := func(t ref.Tensor, i int) []float32 {
			return s.tensors[t].Row(i / group)[(kvHead*group+i%group)*dim:][:dim]
		}
		a := &w.attention
		a.pass, a.head, a.rows = s, &s.cache.layers[op.Layer][kvHead], a.rows[:0]
		a.window, a.ahead, a.scoreCap = state.Window, op.Ahead, ref.BinaryCap(op.Cap)
		queries := sized(&a.queries, (b.end-b.first)*dim)
		for i := b.first; i < b.end; i++ {
			a.rows = append(a.rows, &s.batch.Rows[i/group])
			copy(queries[(i-b.first)*dim:], head(op.Query, i))
		}
		a.run()
		for i := b.first; i < b.end; i++ {
			copy(head(op.Out, i), a.result(i-b.first, sinks[kvHead*group+i%group]))
		}
	}
	return func() {
		s.planBundles(kvHeads, group)
		s.pool.run(kvHeads*len(s.bundles), task)
	}
}

// attention is a thread's work on one bundle.
type attention struct {
	*pass
	head     *plane
	window   int
	ahead    int
	scoreCap float32    // in base 2, or 0
	rows     []*ref.Row // of each query
	pages    []int32    // of their sequence
	first    int        // the start of the first span that any of them sees
	work     tile.Mix

	queries       []float32 // [query][HeadDim]
	scores        []float32 // [query][stride]: a group's scores, and then its weights
	stride        int
	spread        []float32 // a span's weights by cell, where a tree has scattered it
	spans, groups partials
	scales, mixed []float32
}

// partials holds, for each query, a list of ref's partial sums.
type partials struct {
	count, width  int
	peaks         []int32
	totals, mixed []float32
}

func (p *partials) resize(queries, count, width int) {
	p.count, p.width = count, width
	p.peaks = slices.Grow(p.peaks[:0], queries*count)[:queries*count]
	sized(&p.totals, queries*count)
	sized(&p.mixed, queries*count*width)
}

func (p *partials) vector(query, i int) []float32 { return p.mixed[(query*p.count+i)*p.width:] }

// weight is a partial that has no values.
type weight struct {
	peak  int32
	total float32
}

// weightless changes no merge.
var weightless = weight{peak: -ref.ScoreLimit}

// merge is ref's merge of a query's partials from first to end−1, and then of a sink.
func (a *attention) merge(out []float32, p *partials, query, first, end int, sink weight) (peak int32, total float32) {
	peaks, scales := p.peaks[query*p.count:][first:end], sized(&a.scales, end-first)
	peak = max(slices.Max(peaks), sink.peak)
	for i := range scales {
		scales[i] = ref.MergeScale(peaks[i], peak)
		total += float32(scales[i] * p.totals[query*p.count+first+i])
	}
	a.kernels.Merge(out[:p.width], p.vector(query, first), p.width, scales)
	return peak, total + float32(ref.MergeScale(sink.peak, peak)*sink.total)
}

// seen returns those of the size positions from start that a row attends to,
// counted from there. It sees none if the two are equal.
func (a *attention) seen(row *ref.Row, start, size int) (from, to int) {
	return min(max(row.First(a.window)-start, 0), size), min(max(row.End(a.ahead)-start, 0), size)
}

// endCell is the end of the cells in which the bundle finds some positions, or start if it sees none.
func (a *attention) endCell(start, size int) int {
	end := start
	for _, row := range a.rows {
		if from, to := a.seen(row, start, size); from < to {
			end = max(end, row.Cell(start+to-1)+1)
		}
	}
	return end
}

func (a *attention) run() {
	first, end, width := math.MaxInt, 0, a.head.chunks*tile.MixWidth
	for _, row := range a.rows {
		first, end = min(first, row.First(a.window)), max(end, row.End(a.ahead))
	}
	a.first, a.pages = first-first%ref.AttentionSpan, a.batch.Tables(a.head.pool)[a.rows[0].Sequence]
	a.groups.resize(len(a.rows), a.groupOf(end-1)+1, width)
	for g, start := 0, a.first; start < end; g++ {
		size := min(ref.AttentionGroup-start%ref.AttentionGroup, end-start)
		a.group(g, start, size)
		start += size
	}
}

// groupOf numbers a position's group, from the bundle's first.
func (a *attention) groupOf(position int) int {
	return position/ref.AttentionGroup - a.first/ref.AttentionGroup
}

// group gives each query its g-th partial, over some positions of one group that start with a span.
func (a *attention) group(g, start, size int) {
	a.spans.resize(len(a.rows), ceilDiv(size, ref.AttentionSpan), a.groups.width)
	a.score(start, size)
	for q := range a.rows {
		a.weigh(q, start, size)
	}
	for span := range a.spans.count {
		a.mix(start, span)
	}
	for q, row := range a.rows {
		if from, to := a.seen(row, start, size); from < to {
			at := q*a.groups.count + g
			a.groups.peaks[at], a.groups.totals[at] = a.merge(a.groups.vector(q, g), &a.spans, q, from/ref.AttentionSpan, ceilDiv(to, ref.AttentionSpan), weightless)
		}
	}
}

// result merges a query's groups and its sink, and divides by their total.
func (a *attention) result(query int, sink weight) []float32 {
	row, mixed := a.rows[query], sized(&a.mixed, a.groups.width)
	_, total := a.merge(mixed, &a.groups, query, a.groupOf(row.First(a.window)), a.groupOf(row.End(a.ahead)-1)+1, sink)
	a.scales[0] = ref.Reciprocal(total)
	a.kernels.Merge(mixed, mixed, 0, a.scales[:1])
	return mixed
}

func address(halves []uint16) uintptr { return uintptr(unsafe.Pointer(&halves[0])) }

// score scores every cell from the group's start to the last one that it uses.
func (a *attention) score(start, size int) {
	pages := a.pages[start/ref.PageSize : ceilDiv(a.endCell(start, size), ref.PageSize)]
	a.stride = len(pages)*ref.PageSize + 16
	sized(&a.scores, len(a.rows)*a.stride)
	a.work = tile.Mix{Depth: a.head.dim, Factors: &a.queries[0], FactorStride: 4 * a.head.dim, OutStride: 4 * a.stride}
	for i, page := range pages {
		keys, _ := a.head.page(page)
		_, next := a.head.page(pages[0])
		if i+1 < len(pages) {
			next, _ = a.head.page(pages[i+1])
		}
		a.work.Halves, a.work.Out, a.work.Ahead = &keys[0], &a.scores[i*ref.PageSize], address(next)
		a.kernels.Mix[len(a.rows)-1](&a.work)
	}
}

// weigh brings a query's scores from their cells to their positions, and turns
// them into weights.
func (a *attention) weigh(query, start, size int) {
	row, scores := a.rows[query], a.scores[query*a.stride:]
	from, to := a.seen(row, start, size)
	if from == to {
		return
	}
	for i := max(row.Straight()-start, from); i < to; i++ {
		scores[i] = scores[row.Cell(start+i)-start]
	}
	skipped := from / ref.AttentionSpan
	scores, from, to = scores[skipped*ref.AttentionSpan:padded(to)], from%ref.AttentionSpan, to-skipped*ref.AttentionSpan
	if a.scoreCap != 0 {
		a.kernels.SoftCap(scores, a.scoreCap, ref.CapRate(a.scoreCap))
	}
	copy(scores[:from], absent)
	copy(scores[to:], absent)
	a.kernels.Softmax(scores, a.spans.peaks[query*a.spans.count+skipped:], a.spans.totals[query*a.spans.count+skipped:])
}

var absent = slices.Repeat([]float32{float32(math.Inf(-1))}, ref.AttentionSpan)

// mix sums one span's values. A path's cells rise with its positions, so going
// through the cells in order, with a weight of zero on other branches, is the
// oracle's order. A query that does not see the span gets a sum that is not used.
func (a *attention) mix(groupStart, span int) {
	start := groupStart + span*ref.AttentionSpan
	cells := a.endCell(start, ref.AttentionSpan) - start
	if cells == 0 {
		return
	}
	weights, stride := a.scores[span*ref.AttentionSpan:], a.stride
	if a.scattered(start) {
		spread := sized(&a.spread, len(a.rows)*cells)
		clear(spread)
		for q, row := range a.rows {
			for i, to := a.seen(row, start, ref.AttentionSpan); i < to; i++ {
				spread[q*cells+row.Cell(start+i)-start] = weights[q*stride+i]
			}
		}
		weights, stride = spread, cells
	}

	a.work = tile.Mix{FactorStride: 4 * stride, OutStride: 4 * a.spans.count * a.spans.width}
	for done := 0; done < cells; done += ref.PageSize {
		page := (start + done) / ref.PageSize
		_, values := a.head.page(a.pages[page])
		next := a.after(page, span)
		a.work.Depth, a.work.Factors, a.work.Resume = min(cells-done, ref.PageSize), &weights[done], done
		for chunk := range a.head.chunks {
			a.work.Halves, a.work.Out = &values[chunk*chunkSize], &a.spans.vector(0, span)[chunk*tile.MixWidth]
			a.work.Ahead = next + uintptr(2*chunk*chunkSize)
			a.kernels.Mix[len(a.rows)-1](&a.work)
		}
	}
}

// after guesses what is read after a span's values: the next span's, the next
// group's keys, or the next head's.
func (a *attention) after(page, span int) uintptr {
	if page+1 < len(a.pages) && (span+1 < a.spans.count || (page+1)%(ref.AttentionGroup/ref.PageSize) == 0) {
		keys, values := a.head.page(a.pages[page+1])
		if span+1 < a.spans.count {
			return address(values)
		}
		return address(keys)
	}
	keys, _ := a.head.page(a.pages[a.first/ref.PageSize])
	return address(keys) + uintptr(2*a.head.size())
}

// scattered reports whether some query has a position of the span in another cell.
func (a *attention) scattered(start int) bool {
	for _, row := range a.rows {
		if from, to := a.seen(row, start, ref.AttentionSpan); from < to && row.Cell(start+to-1) != start+to-1 {
			return true
		}
	}
	return false
}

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
func (s *pass) planBundles(group int) {
	rows := s.batch.Rows
	most := min(len(s.kernels.Mix), max(len(rows)*group*s.cache.KVHeads/s.pool.threads(), 1))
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
	dim, kvHeads := s.cache.HeadDim, s.cache.KVHeads
	group := s.tensors[op.Query].Width / dim / kvHeads
	task := func(w *worker, item int) {
		kvHead, b := item/len(s.bundles), s.bundles[item%len(s.bundles)]
		head := func(t ref.Tensor, i int) []float32 {
			return s.tensors[t].Row(i / group)[(kvHead*group+i%group)*dim:][:dim]
		}
		a := &w.attention
		a.pass, a.head, a.rows = s, op.Layer*kvHeads+kvHead, a.rows[:0]
		queries := sized(&a.queries, (b.end-b.first)*dim)
		for i := b.first; i < b.end; i++ {
			a.rows = append(a.rows, &s.batch.Rows[i/group])
			copy(queries[(i-b.first)*dim:], head(op.Query, i))
		}
		a.run()
		for i := b.first; i < b.end; i++ {
			copy(head(op.Out, i), a.result(i-b.first))
		}
	}
	return func() {
		s.planBundles(group)
		s.pool.run(kvHeads*len(s.bundles), task)
	}
}

// attention is a thread's work on one bundle.
type attention struct {
	*pass
	head  int        // counted across all layers
	rows  []*ref.Row // of each query
	pages []int32    // of their sequence
	work  tile.Mix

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

// merge is ref's merge of a query's first count partials.
func (a *attention) merge(out []float32, p *partials, query, count int) (peak int32, total float32) {
	peaks, scales := p.peaks[query*p.count:][:count], sized(&a.scales, count)
	peak = slices.Max(peaks)
	for i := range scales {
		scales[i] = ref.MergeScale(peaks[i], peak)
		total += float32(scales[i] * p.totals[query*p.count+i])
	}
	a.kernels.Merge(out[:p.width], p.vector(query, 0), p.width, scales)
	return peak, total
}

// reach is how many of the size positions from start a row attends to.
func reach(row *ref.Row, start, size int) int { return min(max(int(row.Position)+1-start, 0), size) }

// endCell is the end of the cells in which the bundle finds some positions.
func (a *attention) endCell(start, size int) (end int) {
	for _, row := range a.rows {
		if count := reach(row, start, size); count > 0 {
			end = max(end, row.Cell(start+count-1)+1)
		}
	}
	return end
}

func (a *attention) run() {
	positions, width := 0, a.cache.bands*tile.MixWidth
	for _, row := range a.rows {
		positions = max(positions, int(row.Position)+1)
	}
	a.pages = a.batch.Sequences[a.rows[0].Sequence]
	a.groups.resize(len(a.rows), ceilDiv(positions, ref.AttentionGroup), width)
	for g := range a.groups.count {
		start := g * ref.AttentionGroup
		a.spans.resize(len(a.rows), ceilDiv(min(positions-start, ref.AttentionGroup), ref.AttentionSpan), width)
		a.score(start)
		for q := range a.rows {
			a.weigh(q, start)
		}
		for span := range a.spans.count {
			a.mix(start, span)
		}
		for q, row := range a.rows {
			if spans := ceilDiv(reach(row, start, ref.AttentionGroup), ref.AttentionSpan); spans > 0 {
				at := q*a.groups.count + g
				a.groups.peaks[at], a.groups.totals[at] = a.merge(a.groups.vector(q, g), &a.spans, q, spans)
			}
		}
	}
}

// result merges a query's groups, and divides by their total.
func (a *attention) result(query int) []float32 {
	mixed := sized(&a.mixed, a.groups.width)
	_, total := a.merge(mixed, &a.groups, query, int(a.rows[query].Position)/ref.AttentionGroup+1)
	a.scales[0] = ref.Reciprocal(total)
	a.kernels.Merge(mixed, mixed, 0, a.scales[:1])
	return mixed
}

func address(halves []uint16) uintptr { return uintptr(unsafe.Pointer(&halves[0])) }

// score scores every cell from the group's start to the last one that it uses.
func (a *attention) score(start int) {
	pages := a.pages[start/ref.PageSize : ceilDiv(a.endCell(start, ref.AttentionGroup), ref.PageSize)]
	a.stride = len(pages)*ref.PageSize + 16
	sized(&a.scores, len(a.rows)*a.stride)
	a.work = tile.Mix{Depth: a.cache.HeadDim, Factors: &a.queries[0], FactorStride: 4 * a.cache.HeadDim, OutStride: 4 * a.stride}
	for i, page := range pages {
		keys, _ := a.cache.head(page, a.head)
		_, next := a.cache.head(pages[0], a.head)
		if i+1 < len(pages) {
			next, _ = a.cache.head(pages[i+1], a.head)
		}
		a.work.Halves, a.work.Out, a.work.Ahead = &keys[0], &a.scores[i*ref.PageSize], address(next)
		a.kernels.Mix[len(a.rows)-1](&a.work)
	}
}

// weigh brings a query's scores from their cells to their positions, and turns
// them into weights.
func (a *attention) weigh(query, start int) {
	row, scores := a.rows[query], a.scores[query*a.stride:]
	count := reach(row, start, ref.AttentionGroup)
	if count == 0 {
		return
	}
	for i := max(row.Straight()-start, 0); i < count; i++ {
		scores[i] = scores[row.Cell(start+i)-start]
	}
	scores = scores[:padded(count)]
	copy(scores[count:], absent)
	a.kernels.Softmax(scores, a.spans.peaks[query*a.spans.count:], a.spans.totals[query*a.spans.count:])
}

var absent = slices.Repeat([]float32{float32(math.Inf(-1))}, ref.AttentionSpan)

// mix sums one span's values. A path's cells rise with its positions, so going
// through the cells in order, with a weight of zero on other branches, is the
// oracle's order. A query that ends before the span gets a sum that is not used.
func (a *attention) mix(groupStart, span int) {
	start := groupStart + span*ref.AttentionSpan
	cells := a.endCell(start, ref.AttentionSpan) - start
	weights, stride := a.scores[span*ref.AttentionSpan:], a.stride
	if a.scattered(start) {
		spread := sized(&a.spread, len(a.rows)*cells)
		clear(spread)
		for q, row := range a.rows {
			for i := range reach(row, start, ref.AttentionSpan) {
				spread[q*cells+row.Cell(start+i)-start] = weights[q*stride+i]
			}
		}
		weights, stride = spread, cells
	}

	a.work = tile.Mix{FactorStride: 4 * stride, OutStride: 4 * a.spans.count * a.spans.width}
	for done := 0; done < cells; done += ref.PageSize {
		page := (start + done) / ref.PageSize
		_, values := a.cache.head(a.pages[page], a.head)
		next := a.after(page, span)
		a.work.Depth, a.work.Factors, a.work.Resume = min(cells-done, ref.PageSize), &weights[done], done
		for band := range a.cache.bands {
			a.work.Halves, a.work.Out = &values[band*bandSize], &a.spans.vector(0, span)[band*tile.MixWidth]
			a.work.Ahead = next + uintptr(2*band*bandSize)
			a.kernels.Mix[len(a.rows)-1](&a.work)
		}
	}
}

// after guesses what is read after a span's values: the next span's, the next
// group's keys, or the next head's.
func (a *attention) after(page, span int) uintptr {
	if page+1 < len(a.pages) && (span+1 < a.spans.count || (page+1)%(ref.AttentionGroup/ref.PageSize) == 0) {
		keys, values := a.cache.head(a.pages[page+1], a.head)
		if span+1 < a.spans.count {
			return address(values)
		}
		return address(keys)
	}
	keys, _ := a.cache.head(a.pages[0], a.head)
	return address(keys) + uintptr(2*a.cache.headSize())
}

// scattered reports whether some query has a position of the span in another cell.
func (a *attention) scattered(start int) bool {
	for _, row := range a.rows {
		if last := start + reach(row, start, ref.AttentionSpan) - 1; last >= start && row.Cell(last) != last {
			return true
		}
	}
	return false
}

package ref

import "github.com/lockstep/lockstep/internal/numeric/quant"

// Attention is summed in spans of absolute positions. Spans merge into groups,
// and groups into the result, so the order depends on the position alone.
const (
	AttentionSpan  = Lanes
	AttentionGroup = 1024

	ScoreLimit = 0x1p21 // scores are clamped to this size, so that they round to integers
	Cutoff     = -32    // a weight below 2^Cutoff, next to the largest, counts as zero
)

// partial is attention over some positions, not yet divided by its total.
// Its weights are 2^(score − peak).
type partial struct {
	peak  int32
	total float32   // of the weights
	mixed []float32 // the values times their weights
}

// Apply writes one query head's attention over positions first to end−1.
func (o *Attend) Apply(out, query []float32, head, first, end int, cached func(position int) (key, value []uint16)) {
	var groups []partial
	for group := first - first%AttentionGroup; group < end; group += AttentionGroup {
		var spans []partial
		for start := max(group, first-first%AttentionSpan); start < min(group+AttentionGroup, end); start += AttentionSpan {
			spans = append(spans, attendSpan(query, start, max(first-start, 0), min(AttentionSpan, end-start), o.Cap, cached))
		}
		groups = append(groups, merge(spans))
	}
	if o.Sinks != nil {
		peak, total := Sink(o.Sinks[head])
		groups = append(groups, partial{peak: peak, total: total})
	}
	all := merge(groups)
	inverse := Reciprocal(all.total)
	for i, v := range all.mixed {
		out[i] = Tame(mul(v, inverse))
	}
}

// attendSpan takes the positions start+from to start+to−1.
func attendSpan(query []float32, start, from, to int, scoreCap float32, cached func(position int) (key, value []uint16)) partial {
	var scores, weights [AttentionSpan]float32
	largest := float32(-ScoreLimit)
	for j := from; j < to; j++ {
		key, _ := cached(start + j)
		for i, q := range query {
			scores[j] = addExact(scores[j], q, quant.FromHalf(key[i]))
		}
		if scoreCap != 0 {
			scores[j] = SoftCap(scores[j], BinaryCap(scoreCap))
		}
		scores[j] = clamp(scores[j], -ScoreLimit, ScoreLimit)
		largest = max(largest, scores[j])
	}

	span := partial{peak: nearest(largest), mixed: make([]float32, len(query))}
	for j := from; j < to; j++ {
		below := scores[j] - float32(span.peak)
		if below < Cutoff {
			continue
		}
		weights[j] = Short(exp2(below))
		_, value := cached(start + j)
		for i, v := range value {
			span.mixed[i] = addExact(span.mixed[i], weights[j], quant.FromHalf(v))
		}
	}
	span.total = fold(&weights)
	return span
}

// Sink is the partial of a score that has no value.
func Sink(score float32) (peak int32, total float32) {
	score = clamp(mul(Tame(score), Log2E), -ScoreLimit, ScoreLimit)
	peak = nearest(score)
	return peak, Short(exp2(score - float32(peak)))
}

// BinaryCap is a cap on scores as attention has them, in base 2.
func BinaryCap(scoreCap float32) float32 { return mul(scoreCap, Log2E) }

// merge adds partials from left to right, each scaled exactly to the highest peak.
func merge(parts []partial) partial {
	all := partial{peak: parts[0].peak, mixed: make([]float32, len(parts[0].mixed))}
	for _, part := range parts {
		all.peak = max(all.peak, part.peak)
	}
	for _, part := range parts {
		scale := MergeScale(part.peak, all.peak)
		all.total = addExact(all.total, scale, part.total)
		for i, v := range part.mixed {
			all.mixed[i] = addExact(all.mixed[i], scale, v)
		}
	}
	for i, v := range all.mixed {
		all.mixed[i] = Tame(v)
	}
	return all
}

// MergeScale is the factor that brings a partial from its peak to the highest.
func MergeScale(peak, highest int32) float32 {
	if peak-highest < Cutoff {
		return 0
	}
	return pow2(peak - highest)
}

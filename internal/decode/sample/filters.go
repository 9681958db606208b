package sample

import (
	"cmp"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// topK keeps the k best logits.
func (p *pool) topK(k int) {
	p.ranked = selectTop(p.ranked[:0], p.logits, k, p.admits)
	for i, c := range p.ranked {
		p.ranked[i].Token = p.token(int(c.Token))
	}
	slices.SortFunc(p.ranked, byToken)
	p.replace(p.ranked)
	p.banned, p.grammar = nil, nil
}

// minP keeps the tokens at least ratio times as likely as the best.
func (p *pool) minP(ratio float64) {
	if p.settle() {
		p.keepFrom(float64(greatest(p.logits)) + exact.Log(ratio))
	}
}

// topNSigma keeps the logits within n standard deviations of the best.
func (p *pool) topNSigma(n float64) {
	if !p.settle() {
		return
	}
	count := float64(len(p.logits))
	var sum, squares float64
	for _, logit := range p.logits {
		sum += float64(logit)
	}
	mean := sum / count
	for _, logit := range p.logits {
		deviation := float64(logit) - mean
		squares += float64(deviation * deviation)
	}
	// Unlike the rest of package math, Sqrt is correctly rounded everywhere.
	p.keepFrom(float64(greatest(p.logits)) - float64(n*math.Sqrt(squares/count)))
}

// topP keeps the fewest best tokens whose probability reaches mass.
func (p *pool) topP(mass float64) {
	if p.settle() {
		p.keepNearest(float64(greatest(p.logits)), 0, func(total float64) float64 { return math.Ceil(mass * total) })
	}
}

// typical keeps the tokens whose surprise is nearest the entropy, until their probability exceeds mass.
// Surprise less entropy equals a logit's gap below the best less the expected gap.
func (p *pool) typical(mass float64) {
	if !p.settle() {
		return
	}
	top := float64(greatest(p.logits))
	var total int64
	var gaps float64
	for _, logit := range p.logits {
		gap := top - float64(logit)
		w := weight(gap)
		total += w
		gaps += float64(float64(w) * gap)
	}
	p.keepNearest(top, gaps/float64(total), func(total float64) float64 { return math.Floor(mass*total) + 1 })
}

// neighbour is a candidate as keepNearest orders them.
type neighbour struct {
	distance, logit float64
	index           int
}

func byDistance(a, b neighbour) int {
	return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(b.logit, a.logit), cmp.Compare(a.index, b.index))
}

// keepNearest keeps the candidates whose gap below top is nearest to centre, until their weight reaches
// the share that quota gives of the total. It sums the weights in narrow buckets of distance, so that only
// the bucket in which the quota is met needs sorting.
func (p *pool) keepNearest(top, centre float64, quota func(total float64) float64) {
	distance := func(logit float64) float64 { return math.Abs(top - logit - centre) }
	bucket := func(distance float64) int {
		if distance >= weightSteps/stepsPerUnit {
			return weightSteps
		}
		return int(distance * stepsPerUnit)
	}
	clear(p.buckets[:])
	var total int64
	for _, logit := range p.logits {
		w := weight(top - float64(logit))
		p.buckets[bucket(distance(float64(logit)))] += w
		total += w
	}
	missing := min(max(int64(quota(float64(total))), 1), total)
	last := 0
	for ; p.buckets[last] < missing; last++ {
		missing -= p.buckets[last]
	}

	if last < weightSteps {
		p.keepFrom(top - centre - float64(float64(last+2)/stepsPerUnit)) // a quick first cut, with a bucket to spare
	}
	p.border = p.border[:0]
	for i, logit := range p.logits {
		if d := distance(float64(logit)); bucket(d) == last {
			p.border = append(p.border, neighbour{d, float64(logit), i})
		}
	}
	slices.SortFunc(p.border, byDistance)
	var farthest neighbour
	for i := 0; missing > 0; i++ {
		farthest = p.border[i]
		missing -= weight(top - farthest.logit)
	}
	p.keep(func(i int, logit float64) bool {
		return byDistance(neighbour{distance(logit), logit, i}, farthest) <= 0
	})
}

// excludeTop is XTC: of the tokens whose probability reaches threshold, only the least likely stays.
func (p *pool) excludeTop(threshold float64) {
	if !p.settle() {
		return
	}
	softmax, floor := NewSoftmax(p.logits), math.Inf(-1)
	if threshold > 0 {
		floor = exact.Log(threshold)
	}
	least := -1
	for i, logit := range p.logits {
		if softmax.Logprob(logit) >= floor && (least < 0 || logit <= p.logits[least]) {
			least = i
		}
	}
	p.keep(func(i int, logit float64) bool { return i == least || softmax.Logprob(float32(logit)) < floor })
}

// zipfSample is how many of the best logits mirostat 1 fits Zipf's law to.
const zipfSample = 100

// zipfSteps holds log((i+2)/(i+1)): the fall from one rank to the next under Zipf's law with exponent 1.
var zipfSteps = func() (steps [zipfSample - 1]float64) {
	for i := range steps {
		steps[i] = exact.Log(float64(i+2) / float64(i+1))
	}
	return steps
}()

// mirostat1 estimates Zipf's exponent, and from it the top-k that gives a surprise of mu bits.
func (p *pool) mirostat1(mu float64, vocabularySize int) {
	p.settle()
	p.ranked = Top(p.ranked, p.logits, zipfSample)
	var products, squares float64
	for i := 0; i+1 < len(p.ranked); i++ {
		products += float64(zipfSteps[i] * (float64(p.ranked[i].Logit) - float64(p.ranked[i+1].Logit)))
		squares += float64(zipfSteps[i] * zipfSteps[i])
	}
	if products == 0 {
		return // a flat distribution has no tail to cut
	}
	exponent, logSize := products/squares, exact.Log(float64(vocabularySize))
	scale := 1 / logSize // the limit at exponent 1
	if excess := exponent - 1; math.Abs(excess) > 1e-9 {
		scale = excess / (1 - exact.Exp(float64(-excess*logSize)))
	}
	if logK := (exact.Log(scale) + float64(mu*math.Ln2)) / exponent; logK < logSize {
		p.topK(max(int(exact.Exp(logK)), 1))
	}
}

// mirostat2 keeps the tokens whose surprise is at most mu bits, or else the best.
func (p *pool) mirostat2(mu float64) {
	if !p.settle() {
		return
	}
	softmax, floor := NewSoftmax(p.logits), float64(-mu*math.Ln2)
	if -softmax.logSum < floor {
		p.topK(1)
		return
	}
	p.keepFrom(softmax.greatest + (softmax.logSum + floor))
}

package sample

import (
	"math"
	"math/bits"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// Each use of randomness has a purpose, which keeps it independent of the others.
const (
	purposeDraw = iota
	purposeXTC
)

// key is a hash of everything that a random number depends on but the token.
type key uint64

func (s *Sampler) key(purpose uint64, history History) key {
	return key(0).with(s.settings.Seed).with(uint64(s.settings.Choice)).with(purpose).with(uint64(history.len()))
}

// with mixes in a value: the result is that output of a SplitMix64 generator seeded with k.
func (k key) with(value uint64) key {
	z := k + key(value+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

func (k key) bits(token int32) uint64 { return uint64(k.with(uint64(token))) }

// uniform maps random bits strictly between 0 and 1.
func uniform(random uint64) float64 { return (float64(random>>12) + 0.5) / (1 << 52) }

func gumbel(random uint64) float64 { return -exact.Log(-exact.Log(uniform(random))) }

// gumbelCeiling exceeds gumbel(random) and needs no logarithm. With n leading ones, 1−u is above
// 2^−(n+1), and −log(−log u) is below −log(1−u); the excess over log 2 covers any rounding.
func gumbelCeiling(random uint64) float64 {
	return float64(float64(bits.LeadingZeros64(^random)+1) * (math.Ln2 + 1e-6))
}

// bestScores appends the width candidates with the highest perturbed logits to an empty dst.
// The first is a draw from the softmax of the pool: that is the Gumbel-max trick.
func (p *pool) bestScores(dst []Choice, width int, noise key) []Choice {
	if !p.settle() {
		return dst
	}
	softmax := NewSoftmax(p.logits)
	toBeat := math.Inf(-1)
	for i, logit := range p.logits {
		token, base := p.token(i), float64(logit)-softmax.greatest
		random := noise.bits(token)
		if base+gumbelCeiling(random) <= toBeat {
			continue
		}
		score := base + gumbel(random)
		if score <= toBeat {
			continue
		}
		dst = dst[:min(len(dst), width-1)]
		place := len(dst)
		for place > 0 && dst[place-1].Score < score {
			place--
		}
		dst = slices.Insert(dst, place, Choice{token, softmax.Probability(logit), score})
		if len(dst) == width {
			toBeat = dst[width-1].Score
		}
	}
	return dst
}

// bestLogits appends the width best candidates to dst, with probabilities among the best rivals.
func (p *pool) bestLogits(dst []Choice, width, rivals int) []Choice {
	p.topK(rivals)
	if len(p.logits) == 0 {
		return dst
	}
	softmax := NewSoftmax(p.logits)
	p.ranked = Top(p.ranked, p.logits, width)
	for _, c := range p.ranked {
		dst = append(dst, Choice{p.token(int(c.Token)), softmax.Probability(c.Logit), float64(c.Logit) - softmax.greatest})
	}
	return dst
}

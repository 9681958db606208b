package sample

import (
	"cmp"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// recent returns the last n tokens, or all for −1, the latest first.
func (s *Sampler) recent(history History, n int) []int32 {
	if n < 0 || n > history.len() {
		n = history.len()
	}
	if !s.meter.Spend(2 * n / perUnit) { // it will be sorted, or searched
		return nil
	}
	s.window = s.window[:0]
	for i := range n {
		s.window = append(s.window, history.back(i))
	}
	return s.window
}

// penalize applies the repeat, frequency and presence penalties.
func (s *Sampler) penalize(history History) {
	settings, window := &s.settings, s.recent(history, s.settings.RepeatLastN)
	slices.Sort(window)
	for len(window) > 0 {
		count := 1
		for count < len(window) && window[count] == window[0] {
			count++
		}
		s.pool.edit(window[0], func(logit float64) float64 {
			if logit > 0 {
				logit /= settings.RepeatPenalty
			} else {
				logit = float64(logit * settings.RepeatPenalty)
			}
			return logit - (float64(float64(count)*settings.FrequencyPenalty) + settings.PresencePenalty)
		})
		window = window[count:]
	}
}

// penalizeRepeats is DRY: a token that would extend a repeat of earlier text is penalized, exponentially
// in the repeat's length.
func (s *Sampler) penalizeRepeats(history History) {
	settings, window := &s.settings, s.recent(history, s.settings.DRYLastN)
	if len(window) <= settings.DRYAllowedLength {
		return
	}
	repeats := s.repeats.find(window, settings.DRYAllowedLength)
	longest := 0
	for _, r := range repeats {
		longest = max(longest, r.length)
	}
	reach := 0 // how many of the latest tokens follow the last breaker
	for reach < longest && !s.endsBreaker(window[reach:]) {
		reach++
	}
	if reach < settings.DRYAllowedLength {
		return
	}
	for _, r := range repeats {
		if s.endsBreaker([]int32{r.next}) {
			continue
		}
		excess := float64(min(r.length, reach) - settings.DRYAllowedLength)
		penalty := float64(settings.DRYMultiplier * min(exact.Pow(settings.DRYBase, excess), math.MaxFloat32))
		s.pool.edit(r.next, func(logit float64) float64 { return logit - penalty })
	}
}

// endsBreaker reports whether a sequence breaker ends within the latest of some tokens, given latest first.
func (s *Sampler) endsBreaker(tokens []int32) bool {
	for _, breaker := range s.settings.DRYBreakers {
		piece := s.vocabulary.Piece(tokens[0])
		if !s.meter.Spend(1 + len(piece)*len(breaker)/perUnit) {
			return true
		}
		for end := len(piece); end > 0; end-- {
			if s.endsWith(piece[:end], tokens[1:], breaker) {
				return true
			}
		}
	}
	return false
}

// endsWith reports whether the text of the earlier tokens, followed by piece, ends with suffix.
func (s *Sampler) endsWith(piece []byte, earlier []int32, suffix string) bool {
	for len(piece) < len(suffix) {
		rest := len(suffix) - len(piece)
		if len(earlier) == 0 || string(piece) != suffix[rest:] {
			return false
		}
		piece, earlier, suffix = s.vocabulary.Piece(earlier[0]), earlier[1:], suffix[:rest]
	}
	return string(piece[len(piece)-len(suffix):]) == suffix
}

// repeat says that the latest length tokens occurred before, and were followed by next.
type repeat struct {
	next   int32
	length int
}

// repeatFinder is the scratch memory of find.
type repeatFinder struct {
	matches []int
	repeats []repeat
}

// find returns, for each token, the longest repeat of at least shortest tokens that it would extend.
// The window has the latest token first, so this is the Z algorithm and takes linear time.
func (f *repeatFinder) find(window []int32, shortest int) []repeat {
	f.matches, f.repeats = append(f.matches[:0], 0), f.repeats[:0]
	start, end := 0, 0 // the match that reaches furthest: window[start:end] equals window[:end-start]
	for i := 1; i < len(window); i++ {
		length := 0
		if i < end {
			length = min(f.matches[i-start], end-i)
		}
		for i+length < len(window) && window[i+length] == window[length] {
			length++
		}
		if i+length > end {
			start, end = i, i+length
		}
		f.matches = append(f.matches, length)
		if length >= shortest {
			f.repeats = append(f.repeats, repeat{window[i-1], length})
		}
	}
	slices.SortFunc(f.repeats, func(a, b repeat) int { return cmp.Or(cmp.Compare(a.next, b.next), b.length-a.length) })
	return slices.CompactFunc(f.repeats, func(a, b repeat) bool { return a.next == b.next })
}

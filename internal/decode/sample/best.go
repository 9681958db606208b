package sample

import (
	"math/bits"
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// A draw needs only a row's best logits if it begins by keeping the k best, and
// what comes before that raises no logit, and lowers or bans so few that k of
// the best are left as they were. Those k then outrank every logit that was not
// read, ties included, so the same k are kept. The pool is in order of id either
// way, so every later sum has the same terms in the same order.

// leeway is how far a draw's settings are from needing a whole row.
type leeway struct {
	spare  int // how many tokens the history may lower; negative if the best never suffice
	window int // the latest tokens, among which those are; −1 is the whole history
}

// BestSuffice reports whether Draw is sure to make the same choice from any
// row's ref.BestCount best logits as from all of them.
func (s *Sampler) BestSuffice(history History, state State) bool {
	if s.leeway.spare < 0 || state.Grammar != nil {
		return false
	}
	window := history.len()
	if s.leeway.window >= 0 {
		window = min(window, s.leeway.window)
	}
	if window <= s.leeway.spare {
		return true
	}
	var scratch [ref.BestCount]int32
	seen := scratch[:0]
	for i := 0; i < window && len(seen) <= s.leeway.spare; i++ {
		if token := history.back(i); !slices.Contains(seen, token) {
			seen = append(seen, token)
		}
	}
	return len(seen) <= s.leeway.spare
}

// findLeeway follows the chain up to the stage that keeps only the best.
func (s *Sampler) findLeeway() leeway {
	settings, never := &s.settings, leeway{spare: -1}
	l := leeway{spare: ref.BestCount - s.biases}
	for _, word := range s.neverEnd {
		l.spare -= bits.OnesCount64(word)
	}
	if slices.ContainsFunc(settings.LogitBias, func(bias Bias) bool { return bias.Value > 0 }) {
		return never
	}
	for _, stage := range s.chain {
		switch stage {
		case TopK:
			l.spare -= min(settings.TopK, ref.BestCount+1)
			return l
		case MinP: // it looks at the greatest logit alone, and cuts from below
		case DRY:
			l.widen(settings.DRYLastN)
		case Penalties:
			if settings.RepeatPenalty < 1 || settings.FrequencyPenalty < 0 || settings.PresencePenalty < 0 {
				return never
			}
			l.widen(settings.RepeatLastN)
		default: // it sums the whole row or, like temperature, may round unequal logits to a tie
			return never
		}
	}
	if !s.greedy {
		return never
	}
	l.spare--
	return l
}

func (l *leeway) widen(window int) {
	if l.window >= 0 && (window < 0 || window > l.window) {
		l.window = window
	}
}

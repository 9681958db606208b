package sample

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/numeric/exact"
)

// reference is the samplers written plainly: mask first, keep a list sorted by rank, skip nothing.
// It shares with the real ones only the rounding of a weight, which TestWeight checks, and the hash.
type reference struct {
	Settings
	vocabulary Vocabulary
	history    []int32
	state      State
	list       []Candidate
}

// choices returns every token that passes, best score first.
func (r reference) choices(candidates []Candidate) []Choice {
	choices := r.run(candidates)
	if len(choices) == 0 && r.state.Grammar != nil {
		r.IgnoreEOS = false
		return r.run(candidates)
	}
	return choices
}

func (r reference) run(candidates []Candidate) []Choice {
	r.list = slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool {
		return int(c.Token) >= r.vocabulary.Size || slices.Contains(r.LogitBias, Bias{c.Token, math.Inf(-1)}) ||
			r.IgnoreEOS && slices.Contains(r.vocabulary.End, c.Token) ||
			r.state.Grammar != nil && !r.state.Grammar.Allows(c.Token)
	})
	if len(r.list) == 0 {
		return nil
	}
	for _, bias := range r.LogitBias {
		r.change(func(token int32, logit float64) float64 {
			if token == bias.Token {
				return logit + bias.Value
			}
			return logit
		})
	}
	for _, stage := range r.order() {
		slices.SortFunc(r.list, byRank)
		r.apply(stage)
	}
	slices.SortFunc(r.list, byToken)
	var choices []Choice
	for _, c := range r.list {
		noise := -exact.Log(-exact.Log(r.uniform(purposeDraw, c.Token)))
		choices = append(choices, Choice{c.Token, exact.Exp(r.logprob(c)), -r.gap(c) + noise})
	}
	slices.SortStableFunc(choices, func(a, b Choice) int { return cmp.Compare(b.Score, a.Score) })
	return choices
}

func (r *reference) apply(stage Stage) {
	switch stage {
	case Penalties:
		r.penalties()
	case DRY:
		r.dry()
	case TopNSigma:
		r.topNSigma()
	case TopK:
		r.truncate(r.TopK)
	case Typical:
		r.typical()
	case TopP:
		if r.TopP < 1 {
			r.accumulate(func(sum, total float64) bool { return sum >= r.TopP*total })
		}
	case MinP:
		floor := float64(r.list[0].Logit) + exact.Log(r.MinP)
		r.truncate(r.count(func(c Candidate) bool { return float64(c.Logit) >= floor }))
	case XTC:
		if r.XTCThreshold <= 0.5 && r.uniform(purposeXTC, 0) < r.XTCProbability {
			likely := r.count(func(c Candidate) bool { return r.logprob(c) >= exact.Log(r.XTCThreshold) })
			r.list = r.list[max(likely-1, 0):]
		}
	case Temperature:
		if r.Temperature < minDivisor {
			r.truncate(1)
		} else {
			r.change(func(_ int32, logit float64) float64 { return logit / r.Temperature })
		}
	case mirostat1:
		r.mirostat1()
	case mirostat2:
		r.truncate(max(1, r.count(func(c Candidate) bool { return -r.logprob(c) <= r.state.mu*math.Ln2 })))
	}
}

func (r *reference) uniform(purpose uint64, token int32) float64 {
	return uniform(key(0).with(r.Seed).with(uint64(r.Choice)).with(purpose).with(uint64(len(r.history))).bits(token))
}

func (r *reference) change(f func(token int32, logit float64) float64) {
	for i, c := range r.list {
		r.list[i].Logit = saturate(f(c.Token, float64(c.Logit)))
	}
}

func (r *reference) truncate(n int) {
	if n > 0 && n < len(r.list) {
		r.list = r.list[:n]
	}
}

func (r *reference) count(test func(Candidate) bool) (n int) {
	for _, c := range r.list {
		if test(c) {
			n++
		}
	}
	return n
}

func (r *reference) gap(c Candidate) float64 {
	return float64(slices.MinFunc(r.list, byRank).Logit) - float64(c.Logit)
}

func (r *reference) total() (total float64) {
	top := float64(slices.MinFunc(r.list, byRank).Logit)
	for _, c := range r.list {
		total += float64(weight(top - float64(c.Logit)))
	}
	return total
}

func (r *reference) logprob(c Candidate) float64 { return -r.gap(c) - exact.Log(r.total()/unitWeight) }

// accumulate keeps the shortest start of the list whose weight is enough.
func (r *reference) accumulate(enough func(sum, total float64) bool) {
	sum, total := 0.0, r.total()
	for i, c := range r.list {
		if sum += float64(weight(r.gap(c))); enough(sum, total) {
			r.truncate(i + 1)
			return
		}
	}
}

func (r *reference) topNSigma() {
	if r.TopNSigma <= 0 {
		return
	}
	slices.SortFunc(r.list, byToken)
	var sum, squares float64
	n := float64(len(r.list))
	for _, c := range r.list {
		sum += float64(c.Logit)
	}
	for _, c := range r.list {
		squares += float64((float64(c.Logit) - sum/n) * (float64(c.Logit) - sum/n))
	}
	slices.SortFunc(r.list, byRank)
	floor := float64(r.list[0].Logit) - float64(r.TopNSigma*math.Sqrt(squares/n))
	r.truncate(r.count(func(c Candidate) bool { return float64(c.Logit) >= floor }))
}

func (r *reference) typical() {
	if r.TypicalP >= 1 {
		return
	}
	slices.SortFunc(r.list, byToken)
	var gaps float64
	for _, c := range r.list {
		gaps += float64(float64(weight(r.gap(c))) * r.gap(c))
	}
	distance := map[int32]float64{}
	for _, c := range r.list {
		distance[c.Token] = math.Abs(r.gap(c) - gaps/r.total())
	}
	slices.SortFunc(r.list, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(distance[a.Token], distance[b.Token]), byRank(a, b))
	})
	r.accumulate(func(sum, total float64) bool { return sum > r.TypicalP*total })
}

func (r *reference) mirostat1() {
	var products, squares float64
	for i := 0; i < 99 && i+1 < len(r.list); i++ {
		t := math.Log(float64(i+2) / float64(i+1))
		products += t * (float64(r.list[i].Logit) - float64(r.list[i+1].Logit))
		squares += t * t
	}
	if products == 0 {
		return
	}
	s, n := products/squares, float64(r.vocabulary.Size)
	k := math.Pow((s-1)*math.Pow(2, r.state.mu)/(1-math.Pow(n, 1-s)), 1/s)
	r.truncate(int(max(1, min(k, n))))
}

func (r *reference) window(n int) []int32 {
	if n < 0 {
		return r.history
	}
	return r.history[max(len(r.history)-n, 0):]
}

func (r *reference) penalties() {
	counts := map[int32]float64{}
	for _, token := range r.window(r.RepeatLastN) {
		counts[token]++
	}
	r.change(func(token int32, logit float64) float64 {
		if counts[token] == 0 {
			return logit
		}
		scaled := logit / r.RepeatPenalty
		if logit <= 0 {
			scaled = float64(logit * r.RepeatPenalty)
		}
		return scaled - (float64(counts[token]*r.FrequencyPenalty) + r.PresencePenalty)
	})
}

func (r *reference) dry() {
	window := r.window(r.DRYLastN)
	n := len(window)
	text, reach := "", n
	for i, token := range window {
		for _, c := range r.vocabulary.Piece(token) {
			text += string([]byte{c})
			if slices.ContainsFunc(r.DRYBreakers, func(b string) bool { return strings.HasSuffix(text, b) }) {
				reach = n - 1 - i
			}
		}
	}
	r.change(func(token int32, logit float64) float64 {
		longest := -1
		for i := 1; i < n; i++ {
			length := 0
			for length < min(i, reach) && window[i-1-length] == window[n-1-length] {
				length++
			}
			if window[i] == token {
				longest = max(longest, length)
			}
		}
		piece := string(r.vocabulary.Piece(token))
		if longest < r.DRYAllowedLength || slices.ContainsFunc(r.DRYBreakers, func(b string) bool { return strings.Contains(piece, b) }) {
			return logit
		}
		return logit - float64(r.DRYMultiplier*exact.Pow(r.DRYBase, float64(longest-r.DRYAllowedLength)))
	})
}

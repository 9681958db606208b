package sample

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const trials = 20000

var eightLogits = []float32{1, 0, -1, 2, 0.5, -2.5, 2, 0}

func softmaxOf(logits []float32, temperature float64) []float64 {
	probabilities, total := make([]float64, len(logits)), 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit) / temperature)
	}
	for i, logit := range logits {
		probabilities[i] = math.Exp(float64(logit)/temperature) / total
	}
	return probabilities
}

func chiSquared(counts, probabilities []float64) (sum float64) {
	for i, p := range probabilities {
		sum += (counts[i] - trials*p) * (counts[i] - trials*p) / (trials * p)
	}
	return sum
}

// drawAt draws from logits at a position, with a seed and a choice index.
func drawAt(t *testing.T, s *Sampler, logits []float32, seed, choice, position int) int32 {
	s.settings.Seed, s.settings.Choice = uint64(seed), choice
	drawn, err := s.Draw(Logits{Values: logits}, History{Committed: zeros[:position]}, s.Start(nil))
	require.NoError(t, err)
	return drawn.Token
}

var zeros [trials + 1]int32

// TestDrawsFitTheDistribution takes neighbouring keys in pairs, so that it sees dependence as well as bias.
func TestDrawsFitTheDistribution(t *testing.T) {
	settings := unfiltered()
	settings.Temperature = 1.5
	s := newSampler(t, settings, len(eightLogits))
	var joint []float64
	for _, p := range softmaxOf(eightLogits, 1.5) {
		for _, q := range softmaxOf(eightLogits, 1.5) {
			joint = append(joint, p*q)
		}
	}
	for name, draw := range map[string]func(trial, second int) int32{
		"seeds":     func(i, j int) int32 { return drawAt(t, s, eightLogits, 2*i+j, 0, 0) },
		"choices":   func(i, j int) int32 { return drawAt(t, s, eightLogits, i, j, 0) },
		"positions": func(i, j int) int32 { return drawAt(t, s, eightLogits, i%2, 0, i/2*2+j) },
	} {
		counts := make([]float64, len(joint))
		for i := range trials {
			counts[8*draw(i, 0)+draw(i, 1)]++
		}
		assert.Less(t, chiSquared(counts, joint), 103.4, name) // the 99.9th percentile at 63 degrees of freedom
	}
}

func TestXTCsCoinIsIndependentOfTheDraw(t *testing.T) {
	settings := unfiltered()
	settings.XTCProbability = 0.3
	logits := []float32{0, 0, -3} // XTC removes token 0
	s := newSampler(t, settings, len(logits))
	whole, cut := softmaxOf(logits, 1), softmaxOf(logits[1:], 1)
	counts := make([]float64, 3)
	for seed := range trials {
		counts[drawAt(t, s, logits, seed, 0, 0)]++
	}
	want := []float64{0.7 * whole[0], 0.7*whole[1] + 0.3*cut[0], 0.7*whole[2] + 0.3*cut[1]}
	assert.Less(t, chiSquared(counts, want), 13.8) // the 99.9th percentile at 2 degrees of freedom
}

func TestADraftIsAcceptedAtLeastAsOftenAsTheCouplingBound(t *testing.T) {
	s := newSampler(t, unfiltered(), len(eightLogits))
	for _, draft := range [][]float32{eightLogits, {1.2, 0, -1, 1.7, 0.5, -2, 2.1, 0.3}, {0, 2, 1, 0, 0, 1, 1, 0}} {
		var distance, accepted float64
		for i, p := range softmaxOf(draft, 1) {
			distance += math.Abs(p-softmaxOf(eightLogits, 1)[i]) / 2
		}
		for seed := range trials {
			token := drawAt(t, s, eightLogits, seed, 0, 0)
			if s.Children(nil, Logits{Values: draft}, History{}, s.Start(nil), 2)[0].Token == token {
				accepted++
			}
		}
		assert.GreaterOrEqual(t, accepted/trials, (1-distance)/(1+distance))
	}
}

func TestMirostatSteersSurpriseToTau(t *testing.T) {
	zipf := make([]float32, 2000)
	for i := range zipf {
		zipf[i] = float32(-1.1 * math.Log(float64(i+1)))
	}
	for _, version := range []int{1, 2} {
		settings := unfiltered()
		settings.Mirostat, settings.MirostatTau = version, 3
		s := newSampler(t, settings, len(zipf))
		state, surprise := s.Start(nil), 0.0
		for position := range 1000 {
			choice, err := s.Draw(Logits{Values: zipf}, History{Committed: zeros[:position]}, state)
			require.NoError(t, err)
			state, surprise = s.Advance(state, choice), surprise-math.Log2(choice.Probability)
		}
		assert.InDelta(t, 3, surprise/1000, 0.1)
	}
}

func TestGumbelIsFiniteAndBelowItsCeiling(t *testing.T) {
	for ones := range 65 {
		least := ^(uint64(math.MaxUint64) >> ones)
		for _, random := range []uint64{least, least | math.MaxUint64>>(ones+1)} {
			assert.Less(t, gumbel(random), gumbelCeiling(random))
			assert.InDelta(t, -math.Log(-math.Log(uniform(random))), gumbel(random), 1e-12)
		}
	}
}

func TestTheWorkedExampleInTheDocs(t *testing.T) {
	random := key(0).with(42).with(0).with(purposeDraw).with(7).bits(1000)
	assert.Equal(t, uint64(0xc596454ded02c8fa), random)
	assert.InDelta(t, 1.350933101072, gumbel(random), 1e-12)
}

func TestWeight(t *testing.T) {
	assert.Equal(t, int64(unitWeight), weight(0))
	for gap := 0.0; gap < 40; gap += 0.00037 {
		if want := unitWeight * math.Exp(-gap); math.Abs(float64(weight(gap))-want) > 1+want*1e-7 {
			require.Failf(t, "wrong weight", "at %v: %v, want %v", gap, weight(gap), want)
		}
	}
}

func TestLogprobsAndTop(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		logits := drawRow(t, rapid.IntRange(1, 300).Draw(t, "size"))
		n := rapid.IntRange(0, 50).Draw(t, "n")
		ranked := listOf(Logits{Values: logits})
		slices.SortStableFunc(ranked, func(a, b Candidate) int { return cmp.Compare(b.Logit, a.Logit) })
		top, total := float64(ranked[0].Logit), 0.0
		for _, logit := range logits {
			total += math.Exp(float64(logit) - top)
		}
		require.Equal(t, ranked[:min(n, len(ranked))], Top([]Candidate{}, logits, n))
		logprob, best := Logprobs(logits, 0, n)
		require.InDelta(t, float64(logits[0])-top-math.Log(total), logprob, 1e-6)
		require.Len(t, best, min(n, len(ranked)))
		for i, got := range best {
			require.Equal(t, ranked[i].Token, got.Token)
			require.InDelta(t, float64(ranked[i].Logit)-top-math.Log(total), got.Value, 1e-6)
		}
	})
}

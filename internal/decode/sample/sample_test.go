package sample

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var pieces = bytes.Split([]byte("a,b,c\n,ab,,:,d,e"), []byte(","))

func vocabularyOf(size int) Vocabulary {
	return Vocabulary{Size: size, End: []int32{0}, Piece: func(token int32) []byte { return pieces[int(token)%len(pieces)] }}
}

func newSampler(t require.TestingT, settings Settings, size int) *Sampler {
	s, err := New(settings, vocabularyOf(size))
	require.NoError(t, err)
	return s
}

// unfiltered samples from the plain softmax.
func unfiltered() Settings {
	s := Defaults()
	s.Temperature, s.TopK, s.TopP, s.MinP = 1, 0, 1, 0
	return s
}

// bellLogits is a row shaped like a model's, made of integer arithmetic so that it is the same everywhere.
func bellLogits(seed uint64, size int) []float32 {
	random := rand.NewPCG(seed, 0)
	logits := make([]float32, size)
	for i := range logits {
		r := random.Uint64()
		logits[i] = float32(int(r&0xffff+r>>16&0xffff+r>>32&0xffff+r>>48)-0x20000) / 16384
	}
	for rank := range 8 {
		logits[random.Uint64()%uint64(size)] = float32(20 - rank)
	}
	return logits
}

// tokenList is a grammar that always allows the same tokens.
type tokenList struct {
	tokens []int32
	few    bool
}

func (l tokenList) Allows(token int32) bool         { return slices.Contains(l.tokens, token) }
func (l tokenList) Few(dst []int32) ([]int32, bool) { return append(dst, l.tokens...), l.few }
func (l tokenList) Advance(int32) Constraint        { return l }
func (l tokenList) Forced(dst []byte) []byte        { return dst }

func drawSettings(t *rapid.T, size int) Settings {
	number := func(name string, usual ...float64) float64 { return rapid.SampledFrom(usual).Draw(t, name) }
	whole := func(name string, usual ...int) int { return rapid.SampledFrom(usual).Draw(t, name) }
	bias := rapid.Custom(func(t *rapid.T) Bias {
		return Bias{rapid.Int32Range(0, int32(size-2)).Draw(t, "token"), rapid.SampledFrom([]float64{math.Inf(-1), -3, 2.5}).Draw(t, "bias")}
	})
	return Settings{
		Seed: rapid.Uint64().Draw(t, "seed"), Choice: whole("choice", 0, 1, 7),
		Order:       rapid.SliceOfN(rapid.SampledFrom([]Stage(DefaultOrder)), 0, 12).Draw(t, "order"),
		Temperature: number("temp", 0.8, 1, 0, 0.01, 3), TopK: whole("top-k", 0, 40, 1, 5, 1000),
		TopP: number("top-p", 1, 0.95, 0.5, 0), MinP: number("min-p", 0, 0.05, 0.001, 1),
		TypicalP: number("typical", 1, 0.9, 0.5, 0), TopNSigma: number("sigma", -1, 1, 2.5),
		XTCProbability: number("xtc", 0, 0.5, 1), XTCThreshold: number("xtc threshold", 0.1, 0.01, 0, 0.5, 0.6),
		Mirostat: whole("mirostat", 0, 0, 0, 0, 1, 2), MirostatTau: number("tau", 5, 1.3, 0.1), MirostatEta: 0.1,
		RepeatLastN: whole("last n", 64, 3, -1, 0), RepeatPenalty: number("repeat", 1, 1.3, 0.5),
		PresencePenalty: number("presence", 0, 0.7, -1), FrequencyPenalty: number("frequency", 0, 0.3),
		DRYMultiplier: number("dry", 0.8, 0, 5), DRYBase: number("base", 1.75, 1), DRYAllowedLength: whole("allowed", 2, 1, 0),
		DRYLastN:    whole("dry last n", -1, 9, 0),
		DRYBreakers: rapid.SliceOfN(rapid.SampledFrom([]string{"\n", ":", "ba", "aab"}), 0, 2).Draw(t, "breakers"),
		LogitBias:   rapid.SliceOfN(bias, 0, 3).Draw(t, "biases"), IgnoreEOS: rapid.Bool().Draw(t, "ignore eos"),
	}
}

func drawRow(t *rapid.T, size int) []float32 {
	logit := rapid.SampledFrom([]*rapid.Generator[float32]{
		rapid.Map(rapid.IntRange(-3000, 3000), func(n int) float32 { return float32(n) / 256 }),
		rapid.Map(rapid.IntRange(-3, 3), func(n int) float32 { return float32(n) }), // many ties
		rapid.Float32Range(-60, 60),
		rapid.Float32(),
	}).Draw(t, "kind of logit")
	return rapid.SliceOfN(logit, size, size).Draw(t, "logits")
}

// drawDraft returns logits as a drafter may give them, and the same as a plain list.
func drawDraft(t *rapid.T, size int) (Logits, []Candidate) {
	logits := Logits{Values: drawRow(t, rapid.IntRange(1, size+5).Draw(t, "draft size"))}
	n := len(logits.Values)
	if rapid.Bool().Draw(t, "sparse") {
		ids := make([]int32, size+5)
		for i := range ids {
			ids[i] = int32(i)
		}
		if logits.Tokens = rapid.Permutation(ids).Draw(t, "ids")[:n]; rapid.Bool().Draw(t, "sorted") {
			slices.Sort(logits.Tokens)
		}
	}
	return logits, listOf(logits)
}

func listOf(logits Logits) (list []Candidate) {
	for i, logit := range logits.Values {
		if list = append(list, Candidate{int32(i), logit}); logits.Tokens != nil {
			list[i].Token = logits.Tokens[i]
		}
	}
	return list
}

func TestEverySamplerInAnyOrderEqualsTheReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(2, 130).Draw(t, "size")
		for range 8 {
			checkAgainstReference(t, drawSettings(t, size), size)
		}
	})
}

// checkAgainstReference uses one sampler several times, so that anything left in its scratch would show.
func checkAgainstReference(t *rapid.T, settings Settings, size int) {
	s := newSampler(t, settings, size)
	state := s.Start(nil)
	if rapid.Bool().Draw(t, "grammar") {
		allowed := rapid.SliceOfDistinct(rapid.Int32Range(0, int32(size-1)), rapid.ID).Draw(t, "allowed tokens")
		state = s.Start(tokenList{allowed, rapid.Bool().Draw(t, "few")})
	}
	tokens := rapid.SliceOfN(rapid.Int32Range(0, int32(min(size-1, 3))), 0, 40).Draw(t, "history")
	for range 3 {
		cut := rapid.IntRange(0, len(tokens)).Draw(t, "committed")
		history := History{tokens[:cut], tokens[cut:]}
		plain := reference{Settings: settings, vocabulary: s.vocabulary, history: tokens, state: state}

		draft, list := drawDraft(t, size)
		width := rapid.IntRange(1, 6).Draw(t, "width")
		children, want := s.Children(nil, draft, history, state, width), plain.choices(list)
		require.Equal(t, list, listOf(draft), "the draft's logits were written to")
		if s.greedy && len(want) > 0 {
			require.Equal(t, want[0].Token, children[0].Token)
		} else {
			require.Equal(t, want[:min(width, len(want))], children)
		}

		row := drawRow(t, size)
		list = listOf(Logits{Values: row})
		choice, err := s.Draw(Logits{Values: row}, history, state)
		require.Equal(t, list, listOf(Logits{Values: row}), "the target's logits were written to")
		if want = plain.choices(list); len(want) == 0 {
			require.ErrorIs(t, err, ErrNoToken)
			return
		}
		require.Equal(t, want[0].Token, choice.Token)
		require.Equal(t, want[0].Probability, choice.Probability)
		require.Equal(t, choice.Token, s.Children(nil, Logits{Values: row}, history, state, width)[0].Token, "a self-draft")
		tokens, state = append(tokens, choice.Token), s.Advance(state, choice)
	}
}

// TestSurvivors pins each sampler's meaning with an example small enough to work out on paper.
func TestSurvivors(t *testing.T) {
	var logits []float32
	for _, p := range []float64{0.4, 0.3, 0.15, 0.1, 0.05} {
		logits = append(logits, float32(math.Log(p)))
	}
	for name, c := range map[string]struct {
		set  func(*Settings)
		want []int32
	}{
		"top-k":       {func(s *Settings) { s.TopK = 2 }, []int32{0, 1}},
		"top-p":       {func(s *Settings) { s.TopP = 0.75 }, []int32{0, 1, 2}},
		"min-p":       {func(s *Settings) { s.MinP = 0.2 }, []int32{0, 1, 2, 3}},
		"typical":     {func(s *Settings) { s.TypicalP = 0.2 }, []int32{1}}, // the entropy, 1.39, is nearest −log 0.3
		"top-n-sigma": {func(s *Settings) { s.TopNSigma = 1.5 }, []int32{0, 1, 2}},
		"xtc":         {func(s *Settings) { s.XTCProbability, s.XTCThreshold = 1, 0.12 }, []int32{2, 3, 4}},
		"mirostat 2":  {func(s *Settings) { s.Mirostat, s.MirostatTau = 2, 1.5 }, []int32{0, 1, 2}},
		"ban":         {func(s *Settings) { s.LogitBias, s.TopK = []Bias{{1, math.Inf(-1)}}, 2 }, []int32{0, 2}},
		"ignore-eos":  {func(s *Settings) { s.IgnoreEOS, s.TopK = true, 2 }, []int32{1, 2}},
		"presence":    {func(s *Settings) { s.PresencePenalty, s.TopK = 9, 2 }, []int32{2, 4}},
		"dry":         {func(s *Settings) { s.DRYMultiplier, s.TopK = 9, 2 }, []int32{0, 2}},
		"dry breaker": {func(s *Settings) { s.DRYMultiplier, s.TopK, s.DRYBreakers = 9, 2, []string{"aa"} }, []int32{0, 1}},
	} {
		settings := unfiltered()
		c.set(&settings)
		s := newSampler(t, settings, len(logits))
		var got []int32
		for _, child := range s.Children(nil, Logits{Values: logits}, History{Committed: []int32{0, 3, 1, 0, 3}}, s.Start(nil), 5) {
			got = append(got, child.Token)
		}
		assert.ElementsMatch(t, c.want, got, name)
	}
}

func TestGreedyChildrenComeByLogitWithSoftmaxConfidences(t *testing.T) {
	settings := Defaults()
	settings.Temperature = 0
	s := newSampler(t, settings, 4)
	children := s.Children(nil, Logits{Values: []float32{-9, 2, 1, 2, 50}}, History{}, s.Start(nil), 3)
	require.Len(t, children, 3)
	total := 2 + math.Exp(-1) + math.Exp(-11)
	for i, want := range []Choice{{1, 1 / total, 0}, {3, 1 / total, 0}, {2, math.Exp(-1) / total, -1}} {
		assert.Equal(t, want.Token, children[i].Token)
		assert.Equal(t, want.Score, children[i].Score)
		assert.InEpsilon(t, want.Probability, children[i].Probability, 1e-6)
	}
}

func TestAFinishedGrammarEndsDespiteIgnoreEOS(t *testing.T) {
	settings := Defaults()
	settings.IgnoreEOS, settings.LogitBias = true, []Bias{{2, math.Inf(-1)}}
	s := newSampler(t, settings, 3)
	choice, err := s.Draw(Logits{Values: []float32{0, 1, 2}}, History{}, s.Start(tokenList{tokens: []int32{0}}))
	require.NoError(t, err)
	assert.Equal(t, int32(0), choice.Token)
	_, err = s.Draw(Logits{Values: []float32{0, 1, 2}}, History{}, s.Start(tokenList{tokens: []int32{2}}))
	assert.ErrorIs(t, err, ErrNoToken)
}

// presets are the settings that are digested, counted for allocations and timed.
var presets = []struct {
	name   string
	set    func(*Settings)
	digest string
}{
	{"default", func(*Settings) {}, "eb1f9fa3b4de36d0"},
	{"greedy", func(s *Settings) { s.Temperature = 0 }, "457c83693140ba0c"},
	{"ignore-eos", func(s *Settings) { s.IgnoreEOS = true }, "b4f1cb5a0a71124c"},
	{"penalties", func(s *Settings) {
		s.RepeatPenalty, s.FrequencyPenalty, s.DRYMultiplier, s.DRYAllowedLength = 1.1, 0.2, 0.8, 0
	}, "9b2da12731d57929"},
	{"unfiltered", func(s *Settings) { *s = unfiltered() }, "2edb2aadfdf84d5c"},
	{"top-p", func(s *Settings) { s.TopK = 0 }, "eb1f9fa3b4de36d0"},
	{"min-p", func(s *Settings) { s.TopK, s.TopP = 0, 1 }, "eb1f9fa3b4de36d0"},
	{"sigma-typical-xtc", func(s *Settings) { s.TopNSigma, s.TypicalP, s.XTCProbability = 3, 0.99, 0.5 }, "d46ac6aaa3ffcf43"},
	{"mirostat-1", func(s *Settings) { s.Mirostat = 1 }, "0908819d776df444"},
	{"mirostat-2", func(s *Settings) { s.Mirostat = 2 }, "60319207e07ea038"},
}

func preset(t require.TestingT, set func(*Settings), size int) *Sampler {
	settings := Defaults()
	set(&settings)
	settings.Seed = 42
	return newSampler(t, settings, size)
}

// TestDigests fails if any machine or release changes one bit of a draw or a logprob.
func TestDigests(t *testing.T) {
	const size = 500
	for _, p := range presets {
		s, digest := preset(t, p.set, size), sha256.New()
		state, history := s.Start(nil), History{}
		for step := range uint64(200) {
			logits := bellLogits(step%17, size)
			logits[0] = 18.5 // the end token is in the running
			choice, err := s.Draw(Logits{Values: logits}, history, state)
			require.NoError(t, err)
			state, history.Committed = s.Advance(state, choice), append(history.Committed, choice.Token)
			logprob, best := Logprobs(logits, choice.Token, 3)
			fmt.Fprintf(digest, "%x %x %x %x\n", choice, state.mu, logprob, best)
		}
		assert.Equal(t, p.digest, fmt.Sprintf("%.8x", digest.Sum(nil)), p.name)
	}
}

func TestNoAllocationPerToken(t *testing.T) {
	logits, history := bellLogits(1, 3000), History{[]int32{1, 3, 1, 3}, []int32{1}}
	for _, p := range presets {
		s := preset(t, p.set, len(logits))
		var children []Choice
		var top []Candidate
		assert.Zero(t, testing.AllocsPerRun(10, func() {
			choice, _ := s.Draw(Logits{Values: logits}, history, s.Start(nil))
			children = s.Children(children, Logits{Values: logits}, history, s.Advance(s.Start(nil), choice), 4)
			top = Top(top, logits, 8)
			Logprobs(logits, choice.Token, 0)
		}), p.name)
	}
}

const qwenVocabulary = 151936

func BenchmarkDraw(b *testing.B) {
	logits, history := bellLogits(1, qwenVocabulary), History{}
	for i := range int32(1000) {
		history.Committed = append(history.Committed, i*i%701)
	}
	for _, p := range presets {
		b.Run(p.name, func(b *testing.B) {
			s := preset(b, p.set, len(logits))
			for b.Loop() {
				_, _ = s.Draw(Logits{Values: logits}, history, s.Start(nil))
			}
		})
	}
}

func BenchmarkTop8(b *testing.B) {
	logits := bellLogits(1, qwenVocabulary)
	var top []Candidate
	for b.Loop() {
		top = Top(top, logits, 8)
	}
}

func BenchmarkLogprobs(b *testing.B) {
	logits := bellLogits(1, qwenVocabulary)
	for b.Loop() {
		Logprobs(logits, 0, 5)
	}
}

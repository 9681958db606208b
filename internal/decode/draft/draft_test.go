package draft

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

const letters = 128

// speller drafts on text whose tokens are its bytes.
type speller struct {
	*Controller
	tree *Tree
}

func letter(token int32) []byte { return []byte{byte(token)} }

func newSpeller(t *testing.T, settings Settings, guessers ...Guesser) speller {
	c, err := NewController(Config{Guessers: guessers, Vocabulary: letters, IsEnd: func(token int32) bool { return token == '$' }, Now: time.Now})
	require.NoError(t, err)
	greedy := sample.Defaults()
	greedy.Temperature = 0
	sampler, err := sample.New(greedy, sample.Vocabulary{Size: letters})
	require.NoError(t, err)
	return speller{c, c.Begin(Request{Settings: settings, Sampler: sampler, Greedy: true})}
}

func (s speller) draft(text string) (drafted string) {
	s.tree.Reset([]int32(text), sample.State{}, 100)
	s.Propose([]*Tree{s.tree}, 1, 63)
	for _, n := range s.tree.Draft() {
		drafted += string(n.Token)
	}
	return drafted
}

func TestLookupFollowsTheLongestMatch(t *testing.T) {
	for text, want := range map[string]string{
		"a red hat, a big cat, a red h": "at, a",
		"the hat; that; the ha":         "t; th",
		"abc":                           "",
		"so far$ so f":                  "ar", // an end token needs no row
	} {
		require.Equal(t, want, newSpeller(t, Settings{Fixed: true, Depth: 5}, NewLookup(letter)).draft(text), text)
	}
}

func TestLookupTrustsAMatchMoreWithinAWord(t *testing.T) {
	chance := func(text string) float64 {
		s := newSpeller(t, Settings{}, NewLookup(letter))
		s.draft(text)
		return s.tree.Root().children[0].given
	}
	require.Greater(t, chance("xy,x"), 0.5)
	require.Less(t, chance("x y,x"), 0.25)
	require.False(t, withinWord([]byte("中"), []byte("文")))
}

func TestTheLikeliestChainComesFirst(t *testing.T) {
	drafted := newSpeller(t, Settings{Fixed: true, Depth: 2, Width: 2}, NewLookup(letter)).draft("abXY cbPQ ab")
	require.Equal(t, "XY", drafted[:2])
}

func TestRecyclerLearnsFromRejectedRows(t *testing.T) {
	s := newSpeller(t, Settings{Fixed: true, Depth: 1}, new(Recycler))
	pass := func(text string, predictions ...int32) {
		s.draft(text)
		logits := ref.NewValues(len(predictions), letters)
		for i, n := range append([]*Node{s.tree.Root()}, s.tree.Draft()...) {
			n.Row, logits.Row(i)[predictions[i]] = i, 10
		}
		s.Learn(s.tree, Outcome{Tokens: append([]int32(text), predictions[0]), Last: s.tree.Root(), Logits: logits})
	}
	pass("xa", 'q')
	pass("ya", 'b', 'u') // drafts q, in vain, but sees that u would follow
	require.Equal(t, "u", s.draft("zq"))
	require.Equal(t, "q", s.draft("xa"), "two tokens say more than one")
	require.Equal(t, "b", s.draft("ya"))
	s.Forget()
	require.Empty(t, s.draft("ya"))
}

func TestCalibrationFindsTheRealChance(t *testing.T) {
	var c calibration
	require.InDelta(t, 0.9, c.chance(0.9), 1e-9)
	for i := range 1000 {
		c.fade()
		c.observe(0.9, i%4 == 0)
		c.observe(0.3, i%2 == 0)
	}
	require.InDelta(t, 0.25, c.chance(0.9), 0.05)
	require.InDelta(t, 0.5, c.chance(0.3), 0.06)
}

func TestCurveKeepsItsShapeThroughNoiseAndDrift(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 2)), new(curve)
	c.start(1, usualShape(nil))
	truth := func(rows int) float64 { return math.Max(1, float64(rows)/4) }
	level := 0.02
	for pass := range 600 {
		if level *= 1.001; pass == 400 {
			level *= 1.5
		}
		rows, noise := 1+random.IntN(12), math.Exp(0.05*random.NormFloat64())
		if pass%50 == 25 {
			noise = 5 // held up by another process
		}
		c.observe(rows, time.Duration(level*truth(rows)*noise*1e9))
	}
	require.InEpsilon(t, level, c.cost(1), 0.1)
	for rows := 2; rows <= 12; rows++ {
		require.InEpsilon(t, truth(rows), c.cost(rows)/c.cost(1), 0.12, "%d rows", rows)
	}
}

func TestShortlistHoldsCommonTokensAndThoseAdded(t *testing.T) {
	const size, rare = 50_000, 40_007
	tok, err := tokenizer.New(tokenizer.Tiny(size))
	require.NoError(t, err)
	s := newShortlist(newBridge(tok, tok, size, size).columns, size, tok)
	require.Len(t, s.cut(), commonTokens/ref.StripeSize)

	s.add(rare)
	require.EqualValues(t, rare/ref.StripeSize, slices.Max(s.cut()))
	row := make([]float32, size)
	row[rare] = 1
	logits := s.gather(ref.Values{Data: row, Width: len(row)}, 0)
	require.EqualValues(t, rare, logits.Tokens[slices.Index(logits.Values, 1)])

	s.addAll()
	require.Nil(t, s.cut())
	s.reset()
	require.Len(t, s.cut(), commonTokens/ref.StripeSize)
}

func TestParseKinds(t *testing.T) {
	for list, want := range map[string][]Kind{
		"auto": nil, "none": {None}, "draft-simple, ngram_mod,ngram-cache": {Model, Suffix, Ngram}, "draft-eagle3": {Eagle3},
	} {
		got, err := ParseKinds(list)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, list := range []string{"oracle", "none,ngram", "ngram,"} {
		_, err := ParseKinds(list)
		require.ErrorContains(t, err, "--spec-type "+list)
	}
}

func TestAWidthBeyondAnyPassIsCut(t *testing.T) {
	require.Equal(t, 3, Settings{Width: 3}.withDefaults().Width)
	require.Equal(t, MaxWidth, Settings{Width: math.MaxInt}.withDefaults().Width)
}

func TestShortlistGivesTheBestUnderTheTargetsIDs(t *testing.T) {
	tok, err := tokenizer.New(tokenizer.Tiny(5))
	require.NoError(t, err)
	s := newShortlist([]int32{70, -1, 3, 70, 9}, 100, tok)
	best := ref.Values{Data: []float32{4, 3, 2, -2 * ref.Ceiling}, Columns: []int32{3, 99, 70, 9}, Width: 4}
	require.Equal(t, sample.Logits{Tokens: []int32{2, 3, 0}, Values: []float32{4, 2, 2}}, s.gather(best, 0))
}

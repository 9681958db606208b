package conformance

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// These describe testdata/heads, which scripts/heads.py writes, and testdata/blocks, which scripts/blocks.py does.
const (
	headVocabulary, headPrompt, headSteps = 48, 6, 3
	absentLogit                           = -1000
)

// headFamilies has one head for each way of drafting.
var headFamilies = []string{"medusa", "eagle", "eagle3-speculators", "eagle3-deep", "dflash2", "dspark-speculators"}

var allHeads = slices.Concat(headFamilies, mtpFamilies)

func headCheckpoint(t cleaner, name string) *model.Checkpoint {
	folder := "heads"
	if strings.HasPrefix(name, "dflash") || strings.HasPrefix(name, "dspark") {
		folder = "blocks"
	} else if ownTargets[name] != "" {
		folder = "mtp"
	}
	c, err := model.OpenCheckpoint(filepath.Join("testdata", folder, name))
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func eachHead(t *testing.T, names []string, test func(t *testing.T, name string)) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) { test(t, name) })
	}
}

// headRig is a target and a head, with a record of all that the head offers.
type headRig struct {
	engine.Config
	head    head.Head
	guesses []headGuess
}

// headGuess is a head's logits, by target id, for what follows a text and a path below it.
type headGuess struct {
	text, path []int32
	logits     []float32
	acceptance float64
}

func (g headGuess) place() string { return fmt.Sprint(g.text, g.path) }

func newHeadRig(t cleaner, backend ref.Backend, name, suffix string) *headRig {
	targetName := "target"
	if own := ownTargets[name]; own != "" {
		targetName = "../mtp/" + own
	}
	target, err := model.Load(headCheckpoint(t, targetName), suffix)
	require.NoError(t, err)
	return headRigFor(t, backend, target, name, suffix)
}

func headRigFor(t cleaner, backend ref.Backend, target *model.Model, name, suffix string) *headRig {
	r, c := &headRig{Config: tinyConfig(backend, target)}, headCheckpoint(t, name)
	var err error
	r.head, err = head.Load(c, cmp.Or(head.Detect(c), head.KindMTP), suffix, target)
	require.NoError(t, err)
	r.Notice = func(line string) {
		if !strings.HasPrefix(line, "-cd has no effect") {
			t.Errorf("the engine says: %s", line)
		}
	}
	r.Draft = draft.NewHead(r.head, r.Tokenizer, func(n *draft.Node, logits sample.Logits, acceptance float64) {
		history := n.History()
		guess := headGuess{slices.Clone(history.Committed), slices.Clone(history.Path), slices.Repeat([]float32{absentLogit}, headVocabulary), acceptance}
		for i, token := range logits.Tokens {
			guess.logits[token] = logits.Values[i]
		}
		r.guesses = append(r.guesses, guess)
	})
	return r
}

// take returns the guesses since it was last called. No request may be running.
func (r *headRig) take() (guesses []headGuess) {
	guesses, r.guesses = r.guesses, nil
	return guesses
}

// withScript has a random head share its trees with a drafter that knows the
// reply and is now and then wrong, so that paths are accepted in part.
func (r *headRig) withScript(t cleaner, req engine.Request, depth int) reply {
	e := startEngine(t, r.Config)
	e.script.wrongEvery = 3
	want := e.reply(plain(req))
	e.ForgetPrompts()
	e.script.add(req, want)
	req.Speculation = new(fixedDraft(depth, 2, r.Draft.Kind(), scriptedKind))
	got := e.reply(req)
	require.NoError(t, got.differs(want))
	require.NoError(t, e.Close())
	return got
}

// requireSameGuesses holds guesses to the same bits wherever two runs made one, in at least so many places.
func requireSameGuesses(t *testing.T, want, got []headGuess, least int) {
	t.Helper()
	known, shared := map[string][]float32{}, 0
	for _, guess := range want {
		known[guess.place()] = guess.logits
	}
	for _, guess := range got {
		if logits, ok := known[guess.place()]; ok {
			require.Equal(t, logits, guess.logits, "after %d tokens and the path %v", len(guess.text), guess.path)
			shared++
		}
	}
	require.GreaterOrEqual(t, shared, least)
}

// expecting opens the expected values that have a tensor, or returns nil.
func expecting(t *testing.T, name string) *model.Checkpoint {
	for _, folder := range []string{"heads", "blocks", "mtp"} {
		if c := headCheckpoint(t, "../"+folder+"/expected.safetensors"); c.Has(name) {
			return c
		}
	}
	return nil
}

// outsideTable reads one of the tables of outside logits.
func outsideTable(t *testing.T, name string) []float32 {
	c := expecting(t, name)
	stored, _ := c.Find(name)
	table := model.NewLoader(c, "").Vector(name, stored.Shape...)
	require.NotEmpty(t, table)
	return table
}

// outsideText returns the text for which a table was made, and the request that yields it.
func outsideText(t *testing.T, table string) ([]int32, engine.Request) {
	name := table + ".tokens"
	if expecting(t, name) == nil {
		name = "tokens"
	}
	c := expecting(t, name)
	stored, _ := c.Find(name)
	var text []int32
	for _, token := range model.NewLoader(c, "").Ints(name, stored.Shape[0]) {
		text = append(text, int32(token))
	}
	r := request(text[:headPrompt], len(text)-headPrompt)
	r.Sampling.Temperature, r.Sampling.FrequencyPenalty = 0, 2
	for token := int32(headVocabulary - 3); token < headVocabulary; token++ {
		r.Sampling.LogitBias = append(r.Sampling.LogitBias, sample.Bias{Token: token, Value: math.Inf(-1)})
	}
	return text, r
}

package conformance

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref"
)

// speculationCases is small because each case loads an engine and decodes with
// it, which is slow on a software driver. It is at least the number of families.
const speculationCases = 18

// Speculation holds speculative decoding on a backend to plain decoding on the
// oracle, over random samplers, drafters, batch sizes and shapes of tree.
func Speculation(t *testing.T, backend ref.Backend) {
	for seed := range speculationCases {
		if err := seededSpeculation(seed).compare(backend); err != nil {
			t.Errorf("case %d: %v", seed, err)
		}
	}
}

// seededSpeculation gives the families their turns.
func seededSpeculation(seed int) speculationCase {
	return rapid.Custom(func(t *rapid.T) speculationCase { return drawSpeculation(t, families[seed%len(families)]) }).Example(seed)
}

// speculationCase is a request, and an engine that speculates on it.
type speculationCase struct {
	config  engine.Config
	request engine.Request
	noise   float32 // between the target and its draft model; negative for none
	script  *scripted
}

func drawSpeculation(t *rapid.T, family string) speculationCase {
	target := tinyOf(family, rapid.SampledFrom([]int{12, 50}).Draw(t, "vocabulary"), rapid.Uint64().Draw(t, "weights"))
	c := speculationCase{
		config:  tinyConfig(nil, target),
		request: drawRequest(t, target.Vocabulary),
		noise:   rapid.SampledFrom([]float32{0.2, -1, 0, 1}).Draw(t, "noise"),
		script:  &scripted{wrongEvery: rapid.IntRange(0, 5).Draw(t, "wrongEvery"), decoys: rapid.IntRange(0, 2).Draw(t, "decoys")},
	}
	c.config.Batch = rapid.SampledFrom([]int{17, 8, 40, 4, 2, 1}).Draw(t, "batch")
	c.config.Speculation = drawSettings(t, c.noise >= 0)
	return c
}

func drawSettings(t *rapid.T, withModel bool) draft.Settings {
	all := []draft.Kind{scriptedKind, draft.Ngram, draft.Recycle}
	if withModel {
		all = slices.Insert(all, 1, draft.Model)
	}
	return draft.Settings{
		Kinds: rapid.SliceOfNDistinct(rapid.SampledFrom(all), 1, len(all), rapid.ID).Draw(t, "drafters"),
		Depth: rapid.IntRange(1, 5).Draw(t, "depth"),
		Width: rapid.SampledFrom([]int{2, 1, 3}).Draw(t, "width"),
		Fixed: rapid.IntRange(0, 3).Draw(t, "fixed") < 3,
	}
}

// drawRequest gives prompts on both sides of a page's edge, and replies that cross it.
func drawRequest(t *rapid.T, vocabulary int) engine.Request {
	length := rapid.SampledFrom([]int{1, 5, 55, 62, 70}).Draw(t, "promptLength")
	r := request(drawNoise(t).tokens(length, vocabulary), rapid.IntRange(8, 24).Draw(t, "maxTokens"))
	r.Sampling = drawSampling(t)
	return r
}

func drawSampling(t *rapid.T) sample.Settings {
	among := func(name string, values ...float64) float64 { return rapid.SampledFrom(values).Draw(t, name) }
	s := sample.Defaults()
	s.Seed, s.IgnoreEOS = rapid.Uint64().Draw(t, "seed"), among("stopsAtEnd", 0, 0, 0, 1) == 0
	s.Order = rapid.Permutation([]sample.Stage(sample.DefaultOrder)).Draw(t, "order")
	s.Temperature, s.TopK = among("temperature", 0.8, 0, 2), int(among("topK", 40, 0, 3))
	s.TopP, s.MinP, s.TypicalP = among("topP", 0.95, 1, 0.5), among("minP", 0.05, 0), among("typical", 1, 0.7)
	s.TopNSigma, s.XTCProbability = among("topNSigma", 0, 1.5), among("xtc", 0, 0.5)
	s.RepeatPenalty, s.FrequencyPenalty, s.PresencePenalty = among("repeat", 1, 1.3), among("frequency", 0, 0.2), among("presence", 0, 0.5)
	s.DRYMultiplier, s.Mirostat = among("dry", 0, 0.8), int(among("mirostat", 0, 0, 0, 1, 2))
	return s
}

// compare reports how the case's reply on a backend differs from the oracle's plain one.
func (c speculationCase) compare(backend ref.Backend) error {
	want, err := replyOnce(tinyConfig(ref.Scalar{}, c.config.Target), plain(c.request))
	if err != nil {
		return fmt.Errorf("the oracle failed: %w", err)
	}
	c.config.Backend, c.config.Guessers = backend, []draft.Guesser{c.script}
	c.script.add(c.request, want)
	if c.noise >= 0 {
		c.config.Draft = draftFor(c.config, synth.Perturbed(c.config.Target, 1, c.noise))
	}
	got, err := replyOnce(c.config, c.request)
	if err != nil {
		return err
	}
	return got.differs(want)
}

// tinyModel is as small as a model can be with every op in it.
func tinyModel(vocabulary int, seed uint64) *model.Model { return tinyOf("llama", vocabulary, seed) }

func tinyOf(family string, vocabulary int, seed uint64) *model.Model {
	sizes := model.Config{Vocabulary: vocabulary, Width: 32, FeedForward: 32, Layers: 2, Heads: 2, KVHeads: 1, HeadDim: 16}
	return synth.New(shapeOf(family, sizes), synth.Options{Seed: seed, Formats: synth.Uniform(quant.Q8_0)})
}

func tinyTokenizer(size int) *tokenizer.Tokenizer {
	t, err := tokenizer.New(tokenizer.Tiny(size))
	must(err)
	return t
}

func tinyConfig(backend ref.Backend, target *model.Model) engine.Config {
	return engine.Config{Backend: backend, Target: target, Tokenizer: tinyTokenizer(target.Vocabulary), Batch: 64, Parallel: 1}
}

// draftFor pairs a draft model with a configuration's target, under the same tokenizer.
func draftFor(c engine.Config, m *model.Model) draft.Network {
	decoder, _, err := draft.NewDecoder(m, c.Tokenizer, c.Target, c.Tokenizer)
	must(err)
	return decoder
}

func (n noise) tokens(count, vocabulary int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = n.Int32N(int32(vocabulary))
	}
	return tokens
}

// request asks for so many tokens with the default samplers, and for all that can be compared.
func request(prompt []int32, tokens int) engine.Request {
	r := engine.Request{Prompt: prompt, MaxTokens: tokens, Sampling: sample.Defaults(), Logprobs: true, TopLogprobs: 2, Digest: true}
	r.Sampling.IgnoreEOS = true
	return r
}

// tokensOnly drops what needs whole rows of logits.
func tokensOnly(r engine.Request) engine.Request {
	r.Logprobs, r.TopLogprobs, r.Digest = false, 0, false
	return r
}

func plain(r engine.Request) engine.Request {
	r.Speculation = &draft.Settings{Kinds: []draft.Kind{draft.None}}
	return r
}

// reply is all that a user sees of a request.
type reply struct {
	engine.Result
	streamed, scores []engine.Token
}

func replyOnce(config engine.Config, r engine.Request) (_ reply, err error) {
	e, err := engine.New(context.Background(), config)
	if err != nil {
		return reply{}, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	stream, err := e.Submit(context.Background(), r)
	if err != nil {
		return reply{}, err
	}
	return collect(stream)
}

func collect(stream *engine.Stream) (r reply, err error) {
	r.scores, r.streamed = stream.PromptLogprobs(), slices.Collect(stream.Tokens())
	r.Result, err = stream.Result()
	return r, err
}

// differs compares everything but the statistics and the tokens' origins.
func (r reply) differs(want reply) error {
	sameToken := func(a, b engine.Token) bool {
		a.Origin = b.Origin
		return reflect.DeepEqual(a, b)
	}
	switch {
	case !slices.Equal(r.Tokens, want.Tokens):
		return fmt.Errorf("the tokens are %v, want %v", r.Tokens, want.Tokens)
	case r.Text != want.Text || r.Finish != want.Finish:
		return fmt.Errorf("the reply is %q (%s), want %q (%s)", r.Text, r.Finish, want.Text, want.Finish)
	case r.Digest != want.Digest:
		return errors.New("the logits have another digest")
	case !slices.EqualFunc(r.streamed, want.streamed, sameToken) || !slices.EqualFunc(r.scores, want.scores, sameToken):
		return errors.New("the chunks of text or the logprobs differ")
	}
	return nil
}

const scriptedKind draft.Kind = "scripted"

// scripted is a drafter that replays plain replies, and is wrong where it is told to be.
type scripted struct {
	texts      [][]int32
	wrongEvery int // positions; zero is never
	phase      int
	rightFrom  int // the position from which it is never wrong; zero is none
	decoys     int // wrong tokens that it likes better than its real guess
}

func (s *scripted) add(r engine.Request, plain reply) {
	s.texts = append(s.texts, slices.Concat(r.Prompt, plain.Tokens))
}

func (*scripted) Kind() draft.Kind                 { return scriptedKind }
func (*scripted) Learn(*draft.Tree, draft.Outcome) {}
func (*scripted) End(*draft.Tree)                  {}
func (*scripted) Forget()                          {}

func (s *scripted) Guess(n *draft.Node) {
	known := n.Tree.Tokens
	position := len(known) + n.Depth
	for _, text := range s.texts {
		if position >= len(text) || !slices.Equal(text[:len(known)], known) {
			continue
		}
		token := text[position]
		if s.wrongEvery > 0 && position%s.wrongEvery == s.phase && (s.rightFrom == 0 || position < s.rightFrom) {
			token ^= 1
		}
		confidence := 0.95
		for decoy := range int32(s.decoys) {
			n.Offer(token^(2<<decoy), 0.31)
			confidence = 0.3
		}
		n.Offer(token, confidence)
		n.Offer(-1, 1) // nonsense must do no harm
		n.Offer(1<<30, 1)
		return
	}
}

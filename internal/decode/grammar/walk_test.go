package grammar

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

// The test vocabulary has every byte, then these, then some words.
const (
	endID int32 = 256 + iota
	paddingID
	openCallID
	closeCallID
	openThinkID
	closeThinkID
	startID
)

var testPieces = func() (pieces [][]byte) {
	for c := range 256 {
		pieces = append(pieces, []byte{byte(c)})
	}
	words := "<end>,,<tool_call>,</tool_call>,<think>,</think>,<start>," +
		"{\",\":,\": \",\"},\"a\",a,ab,true,null,12,0.5,[],{},\n  ,é,😀,\xf0\x9f,\x98\x80\",\\u,\\ud83d,\\n,}\n,]}"
	return append(pieces, bytes.Split([]byte(words), []byte(","))...)
}()

func vocabularyOf(pieces [][]byte) *Vocabulary {
	return NewVocabulary(len(pieces), func(token int32) []byte { return pieces[token] },
		func(token int32) bool { return token >= endID && token <= startID }, []int32{endID})
}

var testVocabulary = vocabularyOf(testPieces)

func compile(t require.TestingT, form Form) *State {
	s, err := Compile(form, testVocabulary)
	require.NoError(t, err)
	return s
}

// walk takes random allowed tokens, leaning more and more towards those that close something. It fails
// at a dead end, and gives up on a reply that goes on too long.
func walk(t require.TestingT, s *State, random *rand.Rand) (text []byte, finished bool) {
	var allowed []int32
	for step := range 400 {
		allowed, _ = s.Few(allowed[:0])
		require.NotEmpty(t, allowed, "a dead end after %q", text)
		token := allowed[random.IntN(len(allowed))]
		if random.IntN(3) == 0 {
			token = slices.Max(allowed) // a word if there is one
		}
		if random.IntN(60) < step+5 {
			closers := []int32{endID, '}', ']', '"', ',', '@', '.'}
			if random.IntN(2) == 0 {
				closers = closers[3:] // in a string, a bracket closes nothing
			}
			if i := slices.IndexFunc(closers, s.Allows); i >= 0 {
				token = closers[i]
			}
		}
		if token == endID {
			return text, true
		}
		forced, piece := s.Forced(nil), testPieces[token]
		require.True(t, bytes.HasPrefix(forced, piece) || bytes.HasPrefix(piece, forced), "%q was not forced after %q", forced, text)
		text, s = append(text, piece...), s.Next(token)
	}
	return text, false
}

// checkWalks returns how many of its walks finished, each of which satisfies the schema.
func checkWalks(t require.TestingT, schema []byte, start *State, seed uint64, walks int) (finished int) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range walks {
		if text, ok := walk(t, start, random); ok {
			require.True(t, satisfies(schema, text), "%s\ndoes not satisfy\n%s", text, schema)
			finished++
		}
	}
	return finished
}

type object = map[string]any

func randomSchema(t *rapid.T, depth int) any {
	pick := func(options ...any) any { return rapid.SampledFrom(options).Draw(t, "option") }
	sub := func() any { return randomSchema(t, depth-1) }
	subs := func() (list []any) {
		for range rapid.IntRange(1, 3).Draw(t, "length") {
			list = append(list, sub())
		}
		return list
	}
	s := object{}
	maybe := func(keyword string, draw func() any) {
		if rapid.Bool().Draw(t, keyword) {
			s[keyword] = draw()
		}
	}
	rarely := func(keyword string, draw func() any) {
		if rapid.IntRange(0, 3).Draw(t, keyword) == 3 {
			s[keyword] = draw()
		}
	}
	among := func(options ...any) func() any { return func() any { return pick(options...) } }
	names := []string{"a", "ab", "", "é\"\n"}
	kinds := []any{"number", "string", "enum", "other"}
	if depth > 0 {
		kinds = []any{"object", "array", "anyOf", "oneOf", "allOf", "not", "if", "$ref", "number", "string", "enum", "other"}
	}
	switch kind := pick(kinds...).(string); kind {
	case "number":
		s["type"] = pick("integer", "number", []any{"integer", "null"})
		maybe(pick("minimum", "exclusiveMinimum").(string), among(-130, -1.5, 0, 0.001, 7, 99.99))
		maybe(pick("maximum", "exclusiveMaximum").(string), among(1e30, 1234, 100, 1, 0.25, 0, -1))
		rarely("multipleOf", among(2, 7, 10, 0.5, 1.25))
	case "string":
		s["type"] = "string"
		maybe("minLength", among(0, 1, 3))
		maybe("maxLength", among(40, 3, 1, 0))
		maybe(pick("pattern", "pattern", "title").(string), among(`^[a-c]+$`, `^\d{2}`, `(?i)s|k"\\`, `[^a]\s$`, `^(a*)*.?$`, `^[\x{700}-\x{10fff}]$`))
		rarely("format", among("date", "time", "date-time", "uuid", "ipv4"))
	case "enum":
		constant := among(1, 12, 1.5, "a", "ab", "\t", nil, true, []any{1}, object{"a": 1})
		s["enum"] = []any{constant(), constant(), constant()}
		maybe("type", among("string", "integer", []any{"number", "object"}))
		rarely(pick("maximum", "minLength", "minItems").(string), among(1, 2))
	case "other":
		return pick(true, false, object{}, object{"type": "boolean"}, object{"const": "a"}, object{"required": names[:1]})
	case "array":
		maybe("type", among("array"))
		maybe("items", sub)
		maybe("prefixItems", func() any { return subs() })
		maybe("minItems", among(0, 1, 2, 4))
		maybe("maxItems", among(5, 2, 1, 0))
		maybe("uniqueItems", among(true))
		rarely("contains", sub)
		rarely(pick("minContains", "maxContains").(string), among(0, 1, 2))
	case "not":
		s["not"], s["allOf"] = sub(), []any{sub()}
	case "if":
		s["if"], s["allOf"] = sub(), []any{sub()}
		maybe("then", sub)
		maybe("else", sub)
	case "object":
		properties := object{}
		for _, schema := range subs() {
			properties[rapid.SampledFrom(names).Draw(t, "name")] = schema
		}
		maybe("type", among("object"))
		maybe("properties", among(properties))
		maybe("additionalProperties", func() any { return pick(false, true, sub()) })
		s["required"] = rapid.SliceOfN(rapid.SampledFrom(names), 0, 2).Draw(t, "required")
		rarely("patternProperties", func() any { return object{pick("^a", "b$").(string): sub(), pick("^a", `^[a-c]{2}$`).(string): sub()} })
		rarely("propertyNames", among(object{"enum": names[:2]}, object{"maxLength": 1}, object{"pattern": "^a"}, object{"not": object{"const": "a"}}))
		rarely("minProperties", among(1, 2, 3))
		rarely("maxProperties", among(2, 1, 0))
		rarely("dependentRequired", among(object{"a": names[1:2]}, object{"ab": names[:1], "": names[3:]}))
		rarely("dependentSchemas", func() any { return object{"a": sub()} })
	case "$ref":
		s[kind] = pick("#/$defs/x", "#")
		maybe("nullable", among(true))
	default:
		s[kind] = subs()
		maybe(pick("type", "type", "description").(string), among("object", "string", "number"))
		maybe("required", among(names[:1], []string{}))
	}
	return s
}

func TestRandomWalksSatisfyRandomSchemas(t *testing.T) {
	finished, cases := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		cases++
		for range 6 {
			schema, err := json.Marshal(object{"allOf": []any{randomSchema(t, 3)}, "$defs": object{"x": randomSchema(t, 2)}})
			require.NoError(t, err)
			if start, err := Compile(Schema(schema), testVocabulary); err == nil {
				finished += checkWalks(t, schema, start, rapid.Uint64().Draw(t, "seed"), 6)
			}
		}
	})
	if cases >= 50 { // -short and RAPID_CHECKS can leave too few to judge by
		assert.Greater(t, finished, 1000, "too few schemas compile, or too few walks finish")
	}
}

func FuzzSchema(f *testing.F) {
	for _, example := range slices.Concat(examples, keywordExamples) {
		f.Add([]byte(example.schema))
	}
	for _, schema := range refusals {
		if len(schema) < 500 {
			f.Add([]byte(schema))
		}
	}
	f.Fuzz(func(t *testing.T, schema []byte) {
		if start, err := Compile(Schema(schema), testVocabulary); err == nil {
			checkWalks(t, schema, start, 1, 3)
		}
	})
}

func TestFewAgreesWithAllowsWhateverIsCached(t *testing.T) {
	start := compile(t, Sequence(Literal("<tool_call>"), Schema([]byte(pet))))
	var group sync.WaitGroup
	for seed := range uint64(4) {
		group.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for s, step := start, 0; step < 150; step++ {
				few, complete := s.Few(nil)
				s.machine.mutex.Lock()
				s.machine.forget()
				s.machine.mutex.Unlock()
				var allowed []int32
				for token := int32(-1); int(token) <= len(testPieces); token++ {
					if s.Allows(token) {
						allowed = append(allowed, token)
					}
				}
				assert.True(t, complete)
				assert.Equal(t, allowed, slices.Sorted(slices.Values(few)))
				s = s.Next(few[random.IntN(len(few))])
			}
		})
	}
	group.Wait()
}

// largeVocabulary adds random words to the test vocabulary.
func largeVocabulary(size int) ([][]byte, *Vocabulary) {
	random := rand.New(rand.NewPCG(1, 0))
	pieces := slices.Clone(testPieces)
	for len(pieces) < size {
		word := []byte(" ")[:random.IntN(2)]
		for range 2 + random.IntN(8) {
			word = append(word, byte('a'+random.IntN(26)))
		}
		pieces = append(pieces, word)
	}
	return pieces, vocabularyOf(pieces)
}

// reply samples a whole reply from rows of random logits, which know nothing of JSON.
func reply(t require.TestingT, sampler *sample.Sampler, start *State, pieces [][]byte, noise []float32) (text []byte, tokens int) {
	state, history := sampler.Start(start), sample.History{}
	for offset := 0; ; offset = (offset + 97) % len(pieces) {
		choice, err := sampler.Draw(sample.Logits{Values: noise[offset:][:len(pieces)]}, history, state)
		require.NoError(t, err)
		if choice.Token == endID {
			return text, len(history.Committed) + 1
		}
		text, state = append(text, pieces[choice.Token]...), sampler.Advance(state, choice)
		history.Committed = append(history.Committed, choice.Token)
	}
}

func noisySampler(t require.TestingT, seed uint64, size int) (*sample.Sampler, []float32) {
	settings := sample.Defaults()
	settings.Seed = seed
	sampler, err := sample.New(settings, sample.Vocabulary{Size: size, End: []int32{endID}})
	require.NoError(t, err)
	random, noise := rand.New(rand.NewPCG(seed, 0)), make([]float32, 2*size)
	for i := range noise {
		noise[i] = float32(random.NormFloat64())
	}
	return sampler, noise
}

const record = `{"type":"object","required":["name","age","tags"],"properties":{"name":{"type":"string","maxLength":80},
	"age":{"type":"integer","minimum":0},"tags":{"type":"array","maxItems":3,"items":{"enum":["red","green"]}}}}`

func TestASamplerWithNoSenseWritesValidJSON(t *testing.T) {
	pieces, vocabulary := largeVocabulary(3 * fewTokens)
	start, err := Compile(Schema([]byte(record)), vocabulary)
	require.NoError(t, err)
	for seed := range uint64(20) {
		sampler, noise := noisySampler(t, seed, len(pieces))
		text, _ := reply(t, sampler, start, pieces, noise)
		require.True(t, satisfies([]byte(record), text), "%s", text)
	}
}

func TestAmbiguityAndMemoryStayBounded(t *testing.T) {
	// Each bracket doubles the readings of the text so far.
	const schema = `{"anyOf":[{"type":"array","items":{"$ref":"#"},"maxItems":3},{"type":"array","items":{"$ref":"#"},"maxItems":4}]}`
	s := compile(t, Schema([]byte(schema)))
	for _, c := range []byte(strings.Repeat("[", 60) + strings.Repeat("]", 60)) {
		s = s.Next(int32(c))
		require.LessOrEqual(t, len(s.threads), maxThreads)
	}
	assert.True(t, s.mayEnd)

	// Each character of a counted string is a new state.
	s = compile(t, Schema([]byte(`{"maxLength":1000000}`))).Next('"')
	for range 30000 {
		s = s.Next('a')
	}
	assert.True(t, s.Next('"').mayEnd)
	assert.Less(t, len(s.machine.states), 15000)
}

// BenchmarkReply compiles a schema and samples a reply to it over a vocabulary of Qwen's size.
func BenchmarkReply(b *testing.B) {
	pieces, vocabulary := largeVocabulary(151936)
	sampler, noise := noisySampler(b, 1, len(pieces))
	total := 0
	for b.Loop() {
		start, err := Compile(Schema([]byte(record)), vocabulary)
		require.NoError(b, err)
		_, tokens := reply(b, sampler, start, pieces, noise)
		total += tokens
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(total), "ns/token")
}

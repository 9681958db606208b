package grammar

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// feed gives text byte by byte.
func feed(s *State, text string) *State {
	for _, c := range []byte(text) {
		s = s.Next(int32(c))
	}
	return s
}

// pet is in the style of pydantic's output, with a discriminated union and recursion.
const pet = `{"title":"Pet","type":"object","required":["name","kind"],"additionalProperties":false,
	"properties":{
		"name":{"type":"string","minLength":1,"description":"What it answers to"},
		"born":{"anyOf":[{"type":"string","format":"date"},{"type":"null"}],"default":null},
		"kind":{"discriminator":{"propertyName":"is"},"oneOf":[{"$ref":"#/$defs/Cat"},{"$ref":"#/$defs/Dog"}]},
		"young":{"type":"array","items":{"$ref":"#"}}},
	"$defs":{
		"Cat":{"type":"object","required":["is"],"properties":{"is":{"const":"cat","type":"string"}}},
		"Dog":{"type":"object","required":["is"],"properties":{"is":{"enum":["dog","puppy"]},"tricks":{"type":"integer"}}}}}`

type example struct {
	schema    string
	good, bad []string
}

var examples = []example{
	{pet,
		[]string{
			`{"name":"Tom","kind":{"is":"cat"}}`,
			"{\n  \"name\": \"Rex\",\n  \"born\": null,\n  \"kind\": { \"is\": \"dog\", \"tricks\": 3 },\n" +
				"  \"young\": [{\"name\":\"Bo\",\"born\":\"2024-02-29\",\"kind\":{\"is\":\"puppy\"}}]\n}",
		},
		[]string{`{"kind":{"is":"cat"},"name":"Tom"}`, `{"name":"Tom"}`, `{"name":"Tom","kind":{"is":"cat","tricks":1}}`}},
	{`{"type":"object"}`,
		[]string{`{}`, `{ }`, `{"a": [1, -0.5e+10, true, null, {"": "x"}]}`},
		[]string{`[]`, `{"a":1,}`, `{"a":01}`, `{"a":1.}`, `{  }`, ` {}`, `{} `, "{\n\n}", "{\n" + strings.Repeat(" ", 21) + "}"}},
	{"\ufeff{\r\n\"type\": [\"integer\", \"null\"]}\r\n",
		[]string{`null`, `0`, `-12`, strings.Repeat("9", 18)}, []string{`1.5`, `-`, `-0`, strings.Repeat("9", 19)}},
	{`{"type":"number","exclusiveMinimum":0,"maximum":1}`,
		[]string{`1`, `1.00`, `0.001`}, []string{`0`, `0.0`, `1.01`, `-0.5`, `1e3`}},
	{`{"minimum":1,"exclusiveMinimum":true,"format":"double"}`, []string{`1.5`}, []string{`1`}},
	{`{"type":"string","minLength":2,"maxLength":2}`,
		[]string{`"ab"`, `"é😀"`, `"\n\""`, `"\ud83d\ude00\u00E9"`},
		[]string{`"é"`, `"abc"`, `"a\ud83d"`, `"a\ude00"`, `"a\x"`, "\"a\n\"", "\"a\xc0\x80\"", "\"a\xed\xa0\x80\"", "\"a\xf4\x90\x80\x80\""}},
	{`{"pattern":"^[A-Z]{2}-\\d+$","maxLength":5}`, []string{`"AB-1"`, `"AB-12"`}, []string{`"AB-123"`, `"ab-1"`}},
	{`{"pattern":"^\\u00e9\"\\\\"}`, []string{`"é\"\\"`, `"é\"\\ and more"`}, []string{`"e\"\\"`}},
	{`{"type":"string","format":"starts_with","pattern":"^a.*"}`, []string{`"a"`, `"ab"`}, []string{`"ba"`}},
	{`{"pattern":"[0-9]{2}|x","minLength":3}`, []string{`"a12"`, `"x b"`}, []string{`"12"`, `"1a2"`}},
	{`{"pattern":"[0-9]{2,3}|x","minLength":3}`, []string{`"123"`}, []string{`"a12"`}},
	{`{"format":"date"}`, []string{`"2000-02-29"`, `"0001-12-31"`}, []string{`"1900-02-29"`, `"2023-04-31"`, `"0000-01-01"`}},
	{`{"format":"date-time","pattern":"Z$"}`, []string{`"2025-01-31T23:59:59.5Z"`}, []string{`"2025-01-31T23:59:59+01:00"`}},
	{`{"format":"time"}`, []string{`"09:30:00-05:00"`}, []string{`"24:00:00Z"`}},
	{`{"format":"duration"}`, []string{`"P1DT2H"`, `"PT5S"`}, []string{`"P"`, `"PT"`}},
	{`{"format":"uuid4"}`, []string{`"123e4567-e89b-42d3-a456-426614174000"`}, []string{`"123e4567-e89b-12d3-a456-426614174000"`}},
	{`{"format":"email"}`, []string{`"a.b+c@example.org"`}, []string{`"a..b@example.org"`}},
	{`{"format":"hostname"}`, []string{`"a-b.example"`}, []string{`"-a"`}},
	{`{"format":"ipv6"}`, []string{`"2001:db8:0:0:0:0:0:1"`}, []string{`"2001:db8"`}},
	{`{"format":"uri","minLength":1,"maxLength":2083}`, []string{`"https://example.org/a?b=%20#c"`}, []string{`"example"`}},
	{`{"prefixItems":[{"type":"integer"},{"type":"string"}],"minItems":1}`,
		[]string{`[1]`, `[1, "a"]`}, []string{`[]`, `["a"]`, `[1,"a",2]`}},
	{`{"items":[{"const":1}],"additionalItems":{"const":2},"minItems":3,"maxItems":4,"uniqueItems":false}`,
		[]string{`[1,2,2]`, `[1,2,2,2]`}, []string{`[1,2]`, `[1,2,2,2,2]`, `[2,2,2]`}},
	{`{"properties":{"ab":{"type":"null"}},"additionalProperties":{"type":"integer"}}`,
		[]string{`{"ab":null,"a":1,"abc":2,"":3}`, `{"b":1}`}, []string{`{"ab":1}`, `{"a\u0062":1}`, `{"b":null}`}},
	{`{"type":"object","properties":{"a":true,"b":false},"anyOf":[{"required":["a"]},{"required":["b"]}]}`,
		[]string{`{"a":[]}`}, []string{`{}`, `{"b":1}`}},
	{`{"enum":[1,12,"1",{"a":[null]}],"type":["integer","object"]}`, []string{`1`, `12`, `{"a":[null]}`}, []string{`"1"`, `2`}},
	{`{"allOf":[{"$ref":"#/definitions/a~1b%20c"}],"nullable":true,"definitions":{"a/b c":{"type":"boolean"}}}`,
		[]string{`true`, `null`}, []string{`1`}},
}

func TestExamples(t *testing.T) {
	for _, example := range slices.Concat(examples, keywordExamples) {
		start := compile(t, Schema([]byte(example.schema)))
		for _, text := range example.good {
			assert.True(t, feed(start, text).mayEnd, "%s under %s", text, example.schema)
			assert.True(t, satisfies([]byte(example.schema), []byte(text)), "the checker refuses %s", text)
		}
		for _, text := range example.bad {
			assert.False(t, feed(start, text).mayEnd, "%s under %s", text, example.schema)
		}
		assert.Positive(t, checkWalks(t, []byte(example.schema), start, 1, 20), example.schema)
	}
}

func TestNumbersAreAllowedExactlyWithinTheirBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		places := rapid.IntRange(0, 3).Draw(t, "places")
		spell := func(n int) string { return fmt.Sprintf("%.*f", places, float64(n)/[]float64{1, 10, 100, 1000}[places]) }
		low := rapid.IntRange(-20000, 20000).Draw(t, "low")
		high := low + rapid.IntRange(2, 20000).Draw(t, "range")
		schema := fmt.Appendf(nil, `{"type":%q,%q:%s,%q:%s}`, []string{"integer", "number"}[min(places, 1)],
			rapid.SampledFrom([]string{"minimum", "exclusiveMinimum"}).Draw(t, "lower"), spell(low),
			rapid.SampledFrom([]string{"maximum", "exclusiveMaximum"}).Draw(t, "upper"), spell(high))
		start := compile(t, Schema(schema))
		for _, n := range []int{low - 1, low, low + 1, high - 1, high, high + 1, 0, rapid.IntRange(-50000, 50000).Draw(t, "n")} {
			require.Equal(t, satisfies(schema, []byte(spell(n))), feed(start, spell(n)).mayEnd, "%s under %s", spell(n), schema)
		}
	})
}

// list joins n copies of a format, in which %[1]d is the copy's number and %[2]d the next one's.
func list(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i, i+1)
	}
	return strings.Join(items, ",")
}

// refusals maps a part of each message to its schema.
var refusals = map[string]string{
	`"$dynamicRef" at "#/properties/a" is not a supported keyword`:        `{"properties":{"a":{"$dynamicRef":"#a"}}}`,
	`"uniqueItems" at "#" needs 3 different values, and there are only 2`: `{"items":{"enum":[1,1.0,2]},"uniqueItems":true,"minItems":3}`,
	`"uniqueItems" at "#" is not supported for objects with no`:           `{"items":{"type":"object"},"uniqueItems":true}`,
	`whose alternatives overlap`:                                          `{"uniqueItems":true,"items":{"anyOf":[{"required":["a","b"]},{"required":["b","a"]}]}}`,
	`beside prefixItems or contains`:                                      `{"uniqueItems":true,"contains":{"type":"array"}}`,

	`"not" at "#" leaves no value`:   `{"type":"integer","not":{"multipleOf":2}}`,
	`"oneOf" at "#" leaves no value`: `{"oneOf":[{"type":"null"},{"const":null}]}`,
	`"divisibleBy" at "#" is not`:    `{"$schema":"http://json-schema.org/draft-03/schema#","divisibleBy":2}`,
	`top level is defined as itself`: `{"if":{"type":"null"},"else":{"not":{"$ref":"#"}}}`,
	`must be a number above 0`:       `{"multipleOf":0}`,
	`has more than 14 digits`:        `{"multipleOf":1e-20}`,
	`must be a list of names`:        `{"dependentRequired":{"a":[1]}}`,
	`more than 4 patterns`:           `{"allOf":[` + list(5, `{"pattern":"%d|%d"}`) + `]}`,
	`"type" at "#" must be null,`:    `{"type":"int"}`,
	`"minItems" at "#" must be a`:    `{"minItems":-1}`,
	`"maximum" at "#" must be a`:     `{"maximum":1e999999999}`,
	`"required" at "#" must be a`:    `{"required":[1]}`,
	`"anyOf" at "#" must be a list`:  `{"anyOf":[]}`,
	`"a" at "#/properties" must be`:  `{"properties":{"a":"string"}}`,
	`top level must be a schema`:     `[]`,
	`no lookaround`:                  `{"pattern":"a(?!b)"}`,
	`list both cases`:                `{"pattern":"(?i)[Ā-😀]"}`,
	`use no \b`:                      `{"pattern":"\\ba"}`,
	`"other.json", which is not in`:  `{"$ref":"other.json"}`,
	`is defined as itself`:           `{"anyOf":[{"type":"null"},{"$ref":"#"}]}`,
	`no JSON value satisfies it`:     `{"type":"integer","minimum":0.2,"maximum":0.8}`,
	`that its recursion can end`:     `{"type":"object","required":["a"],"properties":{"a":{"$ref":"#"}}}`,
	`"type" at "#" is given twice`:   `{"type":"null","type":"string"}`,
	`it is not JSON`:                 `{"type":"null"} x`,
	`unexpected end of JSON`:         ``,
	`it is not UTF-8`:                "\xff\xfe{\x00}\x00",

	`the limit is 262144`:        strings.Repeat(" ", MaxSchemaBytes) + `{}`,
	`more than 128 levels`:       strings.Repeat(`{"items":`, 200) + `{}` + strings.Repeat(`}`, 200),
	`more than 128 links`:        `{"$ref":"#/$defs/0","$defs":{` + list(200, `"%d":{"$ref":"#/$defs/%d"}`) + `}}`,
	`1001 properties`:            `{"properties":{` + list(1001, `"%d-%d":{}`) + `}}`,
	`the limit is 1024`:          `{"pattern":"` + strings.Repeat("a", 1025) + `"}`,
	`too complex`:                `{"pattern":"^(.{0,30}a){30}$","minLength":900}`,
	`more than 256 alternatives`: `{"$ref":"#/$defs/0","$defs":{"40":{},` + list(40, doubling) + `}}`,
}

const doubling = `"%[1]d":{"anyOf":[{"$ref":"#/$defs/%[2]d"},{"$ref":"#/$defs/%[2]d"}]}`

func TestRefusalsNameTheCause(t *testing.T) {
	for want, schema := range refusals {
		_, err := Compile(Schema([]byte(schema)), testVocabulary)
		assert.ErrorContains(t, err, want)
	}
}

func TestLargeSchemasCostNoMoreThanTheirText(t *testing.T) {
	for _, schema := range []string{
		`{"items":{"minLength":2000000000},"minItems":1000000000,"maxItems":1e30}`,
		`{"enum":[` + list(10000, `"%d-%d"`) + `]}`,
		`{"$defs":{"e":{"enum":[` + list(5000, `"%d-%d"`) + `]}},"prefixItems":[` + list(1000, `{"$ref":"#/$defs/e","title":"%d-%d"}`) + `]}`,
		`{"$ref":"#/$defs/0","$defs":{"2000":{},` + list(2000, `"%[1]d":{"prefixItems":[{"$ref":"#/$defs/%[2]d"},{"$ref":"#/$defs/%[2]d"}]}`) + `}}`,
	} {
		assert.Less(t, len(compile(t, Schema([]byte(schema))).machine.nodes), 500+len(schema))
	}
}

func TestForcedBytes(t *testing.T) {
	start := compile(t, Schema([]byte(pet)))
	for text, want := range map[string]string{
		``: `{`, `{`: ``, `{"`: `name":`, `{"name":"`: ``, `{"name":"a","k`: `ind":`,
		`{"name":"a","kind":{"is":"p`: `uppy"`, `{"name":"a","kind":{"is":"cat"}}`: ``, `not allowed`: ``,
	} {
		assert.Equal(t, want, string(feed(start, text).Forced(nil)), text)
	}
}

func TestToolCallsAfterOptionalThought(t *testing.T) {
	call := func(name, schema string) Form {
		return Sequence(Literal("<tool_call>\n"+`{"name": "`+name+`", "arguments": `), Schema([]byte(schema)), Literal("}\n</tool_call>"))
	}
	start := compile(t, Sequence(
		Optional(Sequence(Literal("<think>"), Until("</think>"), Space())),
		Repeat(Choice(call("say", `{"properties":{"text":{"type":"string"}}}`), call("stop", `{"const":{}}`)), Literal("\n")),
	))
	const say, stop = "\n" + `{"name": "say", "arguments": {"text": "`, "<tool_call>\n" + `{"name": "stop", "arguments": {}}` + "\n</tool_call>"

	assert.True(t, feed(start, stop+"\n"+stop).mayEnd)
	assert.True(t, feed(start, "<think>a <</ </thin</think>\n\n"+stop).mayEnd)
	assert.False(t, feed(start, "<think></think>a</think>"+stop).mayEnd)

	thinking := feed(start.Next(openThinkID), "hm")
	for _, token := range []int32{endID, paddingID, startID, openCallID, closeCallID} {
		assert.False(t, thinking.Allows(token), "token %d in a thought", token)
	}
	opened := thinking.Next(closeThinkID).Next(openCallID)
	assert.Equal(t, "\n"+`{"name": "s`, string(opened.Forced(nil)))
	assert.False(t, feed(opened, say).Allows(closeCallID), "a control token in a JSON string")
	done := feed(opened, say+"hi\"}}\n").Next(closeCallID)
	require.True(t, done.Allows(endID))
	assert.False(t, done.Next(endID).Allows('\n'))
}

func TestOneImpossibleToolRefusesThemAll(t *testing.T) {
	_, err := Compile(Choice(SchemaOf("f", []byte(`false`)), Object()), testVocabulary)
	assert.ErrorContains(t, err, "schema of f: no JSON value satisfies it")
}

func TestNotesNameWhatHasNoEffect(t *testing.T) {
	start := compile(t, Schema([]byte(`{"prefixItems":[{"format":"colour"},{"format":"colour"},{"format":"date"},{"format":"int32"}]}`)))
	assert.Equal(t, []string{`format "colour" is not checked`}, start.Notes())
	assert.Equal(t, []string{`"maxlength" is not known`}, compile(t, Schema([]byte(`{"maxlength":1,"x-a":1}`))).Notes())
	assert.Len(t, compile(t, Schema([]byte(`{"prefixItems":[`+list(50, `{"format":"%d-%d"}`)+`]}`))).Notes(), maxNotes)
}

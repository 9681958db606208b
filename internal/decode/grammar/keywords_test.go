package grammar

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// texts splits a list of JSON texts that have no spaces.
var texts = strings.Fields

var keywordExamples = []example{
	{`{"properties":{"wet":{"type":"boolean"}},"propertyOrdering":["wet"]}`, texts(`{"wet":true}`), texts(`{"wet":1}`)},
	{`{"type":"string","format":"uri-reference","maxLength":3}`, texts(`"a/b"`), texts(`"a/bc"`)},
	{`{"enum":["a","ab","b1",3,4],"minLength":2,"pattern":"^a","multipleOf":2}`, texts(`"ab" 4`), texts(`"a" "b1" 3`)},
	{`{"allOf":[{"pattern":"a"},{"pattern":"b"},{"maxLength":3}]}`, texts(`"ba" "a-b"`), texts(`"aa" "abab"`)},
	{`{"pattern":"^\\W[^\\d][\\w\\W]$"}`, texts(`"€éé" "-a١"`), texts(`"éaa" "-١a" "_aa"`)},
	{`{"pattern":"^(?!\\.)(?!.*[(.]\\.)[a-z.]+$"}`, texts(`"a.b" "a."`), texts(`".a" "a..b" "A"`)},

	{`{"type":"integer","minimum":0,"maximum":100,"multipleOf":10}`, texts(`0 10 70 100`), texts(`5 15 110 -10`)},
	{`{"type":"number","multipleOf":0.25}`, texts(`0 -0.75 1.5 1.50 123456789.25`), texts(`0.1 0.255`)},
	{`{"multipleOf":0.01}`, texts(`0.01 9.99 12.5 12.50 -3 123456.75`), texts(`0.001 0.07`)},
	{`{"type":"integer","multipleOf":1.5,"allOf":[{"multipleOf":2}]}`, texts(`6 -12`), texts(`3 4 1.5`)},

	{`{"items":{"enum":["sun","rain","snow"]},"minItems":2,"uniqueItems":true}`,
		texts(`["snow","sun"] ["rain","snow","sun"]`), texts(`["sun"] ["sun","sun"] ["sun","rain","sun"]`)},
	{`{"items":{"type":"string"},"uniqueItems":true}`, texts(`[] ["ab","a","abc",""]`), texts(`["a","b","a"] ["a","\u0061"]`)},
	{`{"items":{"type":"number"},"uniqueItems":true}`, texts(`[1,12,1.5,-1]`), texts(`[1,1] [1,1.0] [0,-0] [10,1e1]`)},
	{`{"items":{"properties":{"a":{"type":"boolean"},"b":{"items":{"type":"null"}}}},"uniqueItems":true}`,
		texts(`[{"a":true},{},{"a":true,"b":[]},{"a":true,"b":[null]}]`), []string{`[{},{}]`, `[{"a":true},{"a": true}]`}},
	{`{"items":{"items":{"type":"boolean"},"uniqueItems":true}}`, texts(`[[true,false],[true]]`), texts(`[[true],[true,true]]`)},
	{`{"items":{"type":"integer"},"contains":{"const":7}}`, texts(`[7] [1,7,2]`), texts(`[] [1] [7,"a"]`)},
	{`{"contains":{"type":"null"},"minContains":2,"maxContains":3}`, texts(`[null,null] [null,null,null,1]`), texts(`[null,1] [null,null,null,null]`)},

	{`{"propertyNames":{"enum":["mon","tue"]},"additionalProperties":{"type":"integer"}}`, texts(`{} {"tue":1} {"mon":1,"tue":2}`), texts(`{"wed":1}`)},
	{`{"propertyNames":{"pattern":"^[a-z]+$","maxLength":2}}`, texts(`{"b":1,"ab":2}`), texts(`{"abc":1} {"A":1}`)},
	{`{"properties":{"low":{},"high":{}},"minProperties":1}`, texts(`{"high":1} {"low":1,"high":2}`), texts(`{}`)},
	{`{"type":"object","minProperties":2,"maxProperties":3}`, texts(`{"b":1,"a":{"b":2}}`), texts(`{"a":1} {"a":1,"a":2} {"a":1,"b":2,"c":3,"d":4}`)},
	{`{"properties":{"ab":{"minimum":5}},"patternProperties":{"^a":{"type":"integer"},"z$":{"maximum":0}},"additionalProperties":{"type":"null"}}`,
		texts(`{"ab":5,"a":1,"az":-1,"z":-0.5,"b":null}`), texts(`{"ab":5.5} {"ab":1} {"az":1} {"az":-0.5} {"a":null} {"b":1}`)},
	{`{"allOf":[{"properties":{"a":{"minimum":1}}},{"properties":{"a":{"maximum":2},"b":{"type":"null"}}}]}`,
		texts(`{"a":2,"b":null}`), texts(`{"a":0} {"a":3}`)},
	{`{"allOf":[{"properties":{"a":{},"b":{}}},{"properties":{"a":{}},"additionalProperties":false}]}`, texts(`{"a":1}`), texts(`{"b":1}`)},
	{`{"allOf":[{"properties":{"a":{}},"unevaluatedProperties":false},{"properties":{"b":{}}}]}`, texts(`{"a":1}`), texts(`{"b":1}`)},
	{`{"allOf":[{"prefixItems":[{}]}],"unevaluatedItems":{"type":"null"}}`, texts(`[1,null]`), texts(`[1,2]`)},

	{`{"properties":{"a":{},"b":{},"c":{}},"dependencies":{"a":["b"],"c":{"properties":{"b":{"type":"null"}}}}}`,
		texts(`{} {"b":1} {"a":1,"b":2} {"a":1,"b":null,"c":3}`), texts(`{"a":1} {"b":1,"c":1}`)},
	{`{"properties":{"a":{},"b":{}},"oneOf":[{"required":["a"]},{"required":["b"]}]}`, texts(`{"a":1} {"b":1}`), texts(`{} {"a":1,"b":1}`)},
	{`{"oneOf":[{"type":"integer"},{"type":"number","minimum":0}]}`, texts(`-1 0.5`), texts(`1 1.0 -0.5`)},
	{`{"oneOf":[{"enum":["a","b"]},{"type":"string","pattern":"^[b-d]$"}]}`, texts(`"a" "c"`), texts(`"b"`)},
	{`{"oneOf":[{"const":{"a":1}},{"required":["b"]}]}`, texts(`{"a":1} {"b":1}`), texts(`{"a":2}`)},
	{`{"not":{"enum":["a",1,true]}}`, texts(`"" "ab" 0 1.5 false null []`), texts(`"a" "\u0061" 1 1.0 true`)},
	{`{"type":"string","not":{"pattern":"^a|\\d$"}}`, texts(`"ba" "1b"`), texts(`"ab" "b1" "b١" "b1\n"`)},
	{`{"properties":{"is":{"enum":["cat","dog"]},"tricks":{"type":"integer"}},"required":["is"],
		"if":{"properties":{"is":{"const":"dog"}}},"then":{"required":["tricks"]},"else":{"not":{"required":["tricks"]}}}`,
		texts(`{"is":"cat"} {"is":"dog","tricks":1}`), texts(`{"is":"dog"} {"is":"cat","tricks":1}`)},
}

// The checker knows only the latest draft, and only references that are pointers.
func TestDraftsAndAddresses(t *testing.T) {
	const draft4, draft7 = `"$schema":"http://json-schema.org/draft-04/schema#"`, `"$schema":"http://json-schema.org/draft-07/schema#"`
	const beside = `,"enum":[1,2,"a"],"not":{"$ref":"#/definitions/n","minimum":2},"definitions":{"n":{"type":"number"}}}`
	for _, example := range []example{
		{`{` + draft7 + beside, texts(`"a"`), texts(`1 2`)},
		{`{"title":""` + beside, texts(`"a" 1`), texts(`2`)},
		{`{` + draft4 + `,"enum":[1,2,"a"],"not":{"type":"integer","const":1}}`, texts(`"a"`), texts(`1 2`)},
		{`{` + draft7 + `,"prefixItems":[{"minimum":1}],"items":{"type":"integer"}}`, texts(`[1,0]`), texts(`[1.5] [0]`)},
		{`{` + draft4 + `,"id":"http://example.org/a.json","items":{"$ref":"a.json#n"},"definitions":{"x":{"id":"#n","type":"null"}}}`,
			texts(`[null]`), texts(`[1]`)},
		{`{"$ref":"b","$defs":{"x":{"const":1},"b":{"$id":"b","$ref":"#/$defs/x","$defs":{"x":{"const":2}}}}}`, texts(`2`), texts(`1`)},
		{`{"$ref":"#n","$defs":{"x":{"$anchor":"n","type":"null"}}}`, texts(`null`), texts(`1`)},
	} {
		start := compile(t, Schema([]byte(example.schema)))
		for _, text := range example.good {
			assert.True(t, feed(start, text).mayEnd, "%s under %s", text, example.schema)
		}
		for _, text := range example.bad {
			assert.False(t, feed(start, text).mayEnd, "%s under %s", text, example.schema)
		}
	}
}

func TestMultiplesAreAllowedExactlyIfFloatsAgree(t *testing.T) {
	for _, hundredths := range []int{1, 5, 10, 25, 30, 100, 700, 6000} {
		step := float64(hundredths) / 100
		start := compile(t, Schema(fmt.Appendf(nil, `{"multipleOf":%v,"minimum":-70.5,"exclusiveMaximum":240}`, step)))
		for n := -7200; n < 24100; n += 1 + hundredths%3*2 {
			x := float64(n) / 100
			want := n%hundredths == 0 && x/step == math.Trunc(x/step) && x >= -70.5 && x < 240
			if feed(start, strconv.FormatFloat(x, 'f', -1, 64)).mayEnd != want {
				require.Failf(t, "wrong multiple", "%v of %v should be %v", x, step, want)
			}
		}
	}
}

func TestUniqueItemsAllowExactlyTheUnusedValues(t *testing.T) {
	start := compile(t, Schema([]byte(`{"items":{"type":"integer","minimum":0,"maximum":12},"uniqueItems":true}`)))
	rapid.Check(t, func(t *rapid.T) {
		s, left := feed(start, "["), rapid.Permutation(texts(`0 1 2 3 4 5 6 7 8 9 10 11 12`)).Draw(t, "order")
		for i, item := range left {
			for j, other := range left {
				require.Equal(t, j >= i, feed(s, other+"]").mayEnd, "%s after %s", other, left[:i])
			}
			s = feed(s, item)
			require.Equal(t, i < len(left)-1, s.Allows(','))
			s = s.Next(',')
		}
	})
}

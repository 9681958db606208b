package grammar

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func takes(s *State, text string) bool {
	for _, c := range []byte(text) {
		s = s.Next(int32(c))
	}
	return s.Allows(endID)
}

func TestNotations(t *testing.T) {
	around := func(before, after string) func(_, _ string) (string, string) {
		return func(_, _ string) (string, string) { return before, after }
	}
	tags := Notation{BeforeKey: "<p=", Around: around(">", "</p>")}
	python := Notation{Between: ", ", Quote: "'", Around: around("=", "")}
	marks := Notation{Between: ",", Quote: "<q>", Around: around(":", "")}
	for _, c := range []struct {
		notation    Notation
		schema      string // of the member a
		taken, left []string
	}{
		{tags, `{"type": "string"}`, []string{"<p=a></p>", "<p=a>\"\\\n</p <</p>"}, []string{"<p=a></p></p>", "<p=a><</p>x</p>", ""}},
		{tags, `{"minLength": 3, "maxLength": 4}`, []string{"<p=a></p</p>", "<p=a>é</p</p>"}, []string{"<p=a></</p>", "<p=a>aa</p</p>"}},
		{tags, `{"pattern": "^x.*$"}`, []string{"<p=a>x</b></p>"}, []string{"<p=a>y</p>", "<p=a>x</p>y</p>"}},
		{tags, `{"enum": ["x", "</p>", 1, true]}`, []string{"<p=a>x</p>", "<p=a>1</p>", "<p=a>True</p>"}, []string{`<p=a>"x"</p>`, "<p=a></p></p>"}},
		{tags, `{"items": {"type": "string"}}`, []string{`<p=a>["x", 'y']</p>`}, []string{"<p=a>[x]</p>"}},
		{python, `{"type": ["string", "null"]}`, []string{`a='\'"'`, `a="'"`, "a=None"}, []string{"a='''", "a=x", "a='\n'"}},
		{python, `{"const": {"k": ["it's", false]}}`, []string{`a={'k': ['it\'s', False]}`, `a={"k":["it's",false]}`}, []string{"a={}"}},
		{marks, `{"type": "object"}`, []string{"a:{k:<q>\"\n<q>,l:[true]}"}, []string{`a:{"k":1}`, "a:{k:<q><q><q>}", "a:{:1}", "a:{" + strings.Repeat("k", 65) + ":1}"}},
		{marks, `{"uniqueItems": true, "items": {"enum": ["x", "y"]}}`, []string{"a:[<q>x<q>,<q>y<q>]"}, []string{"a:[<q>x<q>,<q>x<q>]"}},
	} {
		s, err := Compile(MembersOf("f", []byte(`{"properties": {"a": `+c.schema+`}, "required": ["a"]}`), c.notation), testVocabulary)
		require.NoError(t, err)
		for _, text := range c.taken {
			assert.True(t, takes(s, text), text)
		}
		for _, text := range c.left {
			assert.False(t, takes(s, text), text)
		}
	}
	_, err := Compile(MembersOf("f", []byte(`{"required": ["a=b"]}`), python), testVocabulary)
	assert.ErrorContains(t, err, `"a=b"`)
}

func TestFree(t *testing.T) {
	s := compile(t, Free(
		Trigger{Anywhere: []string{"aab", "xaac"}, Form: Literal("1")},
		Trigger{AtStart: []string{"ay"}, Form: Literal("2"), Then: Restart},
		Trigger{Anywhere: []string{"z"}, Form: Literal("3"), Then: Stop},
	))
	for text, want := range map[string]bool{
		"": true, "aa": true, "aab": false, "aaab": false, "xaab": false, "xaab1 aab1": true, "xaac2": false,
		"ay": false, "ay2ay": false, "ay2ay2": true, " ay": true, "z3": true, "z3 ": false,
	} {
		assert.Equal(t, want, takes(s, text), text)
	}
	assert.True(t, s.Allows(openCallID))
}

package chat

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var (
	syntaxes = []string{"list", "markup", "tags", "typed", "nested", "python", "quotes", "none"}
	sampled  = ParserOptions{Tools: true, Schemas: []byte(sampleTools)}
)

func sample(t require.TestingT, name string) *Template {
	template, err := ReadFile("testdata/calls/" + name + ".jinja")
	require.NoError(t, err)
	return template
}

func TestWhatIsLearnt(t *testing.T) {
	assert.Equal(t, CallFormat{
		Open: "[CALLS][", Head: `{"tool": "` + NameHole + `", "input": `, Tail: `, "id": "` + IDHole + `"}`, Separator: ", ", Close: "]",
		Parallel: true,
	}, sample(t, "list").Format().Calls)
	assert.Equal(t, Format{Reasoning: ReasoningFormat{"<|muse|>", "<|mused|>"}, Calls: CallFormat{
		Open: "<|calls|>", Head: "<|call|>" + NameHole + ":" + IndexHole + "<|input|>", Tail: "<|done|>", Close: "<|all_done|>", Parallel: true,
	}}, sample(t, "markup").Format())
	assert.Equal(t, Members{Before: KeyHole + ":", Between: ",", Quote: "<|q|>"}, sample(t, "quotes").Format().Calls.Members)
}

func TestCallsAsModelsWriteThem(t *testing.T) {
	const head, tail = "<tool_call>\n<use=notes.save-2>\n", "</use>\n</tool_call>"
	const days = "<with=days>\n2\n</with>\n"
	const good = head + days + tail
	const object, broken = `{"name": "notes.save-2", "arguments": {"days": 2}}`, `{"name": "notes.save-2", "arguments": {"days": 1}`
	const item = `{"tool": "notes.save-2", "input": {"days": 2}}`
	one := []string{`{"days": 2}`}
	for _, c := range []struct {
		syntax, text, content, reasoning string
		arguments                        []string
	}{
		{"tags", "Saving.\n" + good + "\nDone.", "Saving.Done.", "", one},
		{"tags", "<tool_call><use=notes.save-2><with=days>2</with></use></tool_call>", "", "", one},
		{"tags", head + "<with=days>\ntwo\n</with>\n<with=new>\nTrue\n</with>" + tail, "", "", []string{`{"days": "two", "new": true}`}},
		{"python", `<|run|>[notes.save-2( body = 'it's \u00e9\x41', tags=("a",), )]<|ran|>`, "", "", []string{`{"body": "it's éA", "tags": ["a"]}`}},
		{"list", `[CALLS] [ {"input": {"days": 2}, "tool": "notes.save-2"} ]`, "", "", one},

		// Only a closing mark is missing, which may have been an end token.
		{"tags", head + days + "</use>", "", "", one},
		{"python", "<|run|>[notes.save-2(days=2)]", "", "", one},
		{"python", "<|run|>[notes.save-2(body='a')", "", "", []string{`{"body": "a"}`}},
		{"markup", `<|calls|><|call|>notes.save-2:0<|input|>{"days": 2}`, "", "", one},

		// Cut short.
		{"tags", head + days, head + days, "", nil},
		{"tags", good + head + "<with=body>\nab", head + "<with=body>\nab", "", one},
		{"python", "<|run|>[notes.save-2(days=2), notes.save-2(days=3", "notes.save-2(days=3", "", one},
		{"quotes", "<|call>do:notes.save-2{body:<|q|>a}<call|>", "<|call>do:notes.save-2{body:<|q|>a}<call|>", "", nil},

		// Malformed, with a good call after it.
		{"none", "<tool_call>" + broken + "</tool_call>\n<tool_call>" + object + "</tool_call> Both.", "<tool_call>" + broken + "</tool_call>Both.", "", one},
		{"tags", head + "<with=body>\na\n" + tail + good, head + "<with=body>\na\n" + tail, "", one},
		{"list", `[CALLS][{"tool": 5}, ` + item + "]", `[CALLS][{"tool": 5}`, "", one},
		{"python", "<|run|>[clock(a='x' b='y'), notes.save-2(days=2)]<|ran|>", "<|run|>[clock(a='x' b='y')", "", one},

		// In reasoning, a call counts only if it ends the reply.
		{"tags", "<think>\nI need it.\n" + good + "\n" + good + "\n", "", "I need it.", append(one, one...)},
		{"tags", "<think>Say " + good + "\n</think>No.", "No.", "Say " + good, nil},
		{"tags", "<think>" + good + " or not", "", good + " or not", nil},
		{"markup", "<|muse|>Hm.<|mused|>Yes.", "Yes.", "Hm.", nil},
	} {
		want := Message{Role: "assistant", Content: c.content, Reasoning: c.reasoning}
		for _, arguments := range c.arguments {
			want.ToolCalls = append(want.ToolCalls, ToolCall{Name: "notes.save-2", Arguments: arguments})
		}
		assert.Equal(t, want, parseChunks(t, sample(t, c.syntax).Format(), sampled, c.text), c.text)
	}
}

func TestAnyReplyAddsUpAndLosesNothing(t *testing.T) {
	for _, name := range syntaxes {
		template := sample(t, name)
		format := template.Format()
		whole, _, err := replyOf(template, Message{ToolCalls: append(trips["nested"], trips["three calls"]...)})
		require.NoError(t, err)
		atoms := atom.FindAllString(whole, -1)
		rapid.Check(t, func(t *rapid.T) {
			var chunks []string
			for range rapid.IntRange(1, 4).Draw(t, "stretches") {
				from := rapid.OneOf(rapid.Just(0), rapid.IntRange(0, len(atoms))).Draw(t, "from")
				chunks = append(chunks, atoms[from:rapid.IntRange(from, len(atoms)).Draw(t, "to")]...)
				chunks = append(chunks, rapid.SampledFrom([]string{"¶", " ¶\n", "", format.Reasoning.End}).Draw(t, "text"))
			}
			text, options := strings.Join(chunks, ""), sampled
			options.InReasoning = format.Reasoning.Known() && rapid.Bool().Draw(t, "in reasoning")
			message := parseChunks(t, format, options, text)
			require.Equal(t, message, parseChunks(t, format, options, chunks...))
			all := message.Content + message.Reasoning
			for _, call := range message.ToolCalls {
				require.True(t, isJSONObject(call.Arguments), call.Arguments)
				all += call.Name + call.Arguments
			}
			if message.ToolCalls == nil && !options.InReasoning {
				require.Equal(t, text, all)
			} else if name != "list" && name != "none" { // where a stray member of the call's own object is dropped
				require.Equal(t, strings.Count(text, "¶"), strings.Count(all, "¶"))
			}
		})
	}
}

func TestRereadingIsBounded(t *testing.T) {
	const opener = "<tool_call><use=clock><with=a>"
	text, parser := strings.Repeat(opener, 2000), NewParser(sample(t, "tags").Format(), sampled)
	parser.Push(text)
	parser.Flush()
	assert.Equal(t, text, parser.Message().Content)
	assert.Less(t, parser.reread, 12*len(text))
}

func BenchmarkParser(b *testing.B) {
	body, _ := json.Marshal(strings.Repeat("a </with> 'b' <|q|>\n", 50_000))
	for _, name := range syntaxes {
		template := sample(b, name)
		reply, _, _ := replyOf(template, Message{ToolCalls: []ToolCall{note(`{"body": ` + string(body) + `}`)}})
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(reply)))
			for b.Loop() {
				require.Len(b, NewParser(template.Format(), sampled).Push(reply), 2)
			}
		})
	}
}

package chat

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var (
	qwen      = Format{Reasoning: ThinkTags, Calls: QwenCalls}
	llama     = Format{Calls: Llama3Calls}
	withTools = ParserOptions{Tools: true}
)

// parseChunks rebuilds a reply from its deltas as a client would, and checks that Message agrees.
func parseChunks(t require.TestingT, format Format, options ParserOptions, chunks ...string) Message {
	parser := NewParser(format, options)
	var deltas []Delta
	for _, chunk := range chunks {
		deltas = append(deltas, parser.Push(chunk)...)
	}
	message := Message{Role: "assistant"}
	for _, delta := range append(deltas, parser.Flush()...) {
		require.True(t, delta.Text != "" && utf8.ValidString(delta.Text))
		switch delta.Kind {
		case Content:
			message.Content += delta.Text
		case Reasoning:
			message.Reasoning += delta.Text
		case CallName:
			require.Len(t, message.ToolCalls, delta.Call)
			message.ToolCalls = append(message.ToolCalls, ToolCall{Name: delta.Text})
		case Arguments:
			message.ToolCalls[delta.Call].Arguments += delta.Text
		}
	}
	require.Equal(t, message, parser.Message())
	return message
}

func TestReplies(t *testing.T) {
	const arguments = `{"a": ["}\"</tool_call>", {"name": "é"}]}`
	const call = `{"name": "f", "arguments": ` + arguments + `}`
	const tagged = "<tool_call>\n" + call + "\n</tool_call>"
	f := ToolCall{Name: "f", Arguments: arguments}
	for _, c := range []struct {
		format                   Format
		text, content, reasoning string
		calls                    []ToolCall
	}{
		{qwen, "\n<think>\nSo, a < b.\n\n</think>\n\nYes. \n", "Yes. \n", "So, a < b.", nil},
		{Format{Reasoning: GemmaThought}, "<|channel>thought\nSo, a <c.\n<channel|>Yes.", "Yes.", "So, a <c.", nil},
		{Format{Reasoning: MistralThink}, "[THINK]So, a[0].[/THINK]Yes.", "Yes.", "So, a[0].", nil},
		{qwen, "<think>Cut short </thi", "", "Cut short </thi", nil},
		{qwen, "<think>" + tagged + "</think>", "", tagged, nil},
		{qwen, "<think></think>I'll look.\n" + tagged + "\n" + tagged + "\n", "I'll look.", "", []ToolCall{f, f}},
		{qwen, `<tool_call>{"arguments": ` + arguments + `, "name": "f"}</tool_call> Done.`, "Done.", "", []ToolCall{f}},
		{qwen, `<tool_call>{"name": "g"}</tool_call>`, "", "", []ToolCall{{Name: "g", Arguments: "{}"}}},
		{qwen, `<tool_call>{"name": "g", "arguments": "{\"x\":1}"}`, "", "", []ToolCall{{Name: "g", Arguments: `{"x":1}`}}},
		{qwen, `<tool_call>{"name": "g", "arguments": {"x`, `<tool_call>{"name": "g", "arguments": {"x`, "", nil},
		{Format{Reasoning: MistralThink}, "[THINK]So, a[0] </think>.[/THINK]Yes.", "Yes.", "So, a[0] </think>.", nil},
		{llama, `<|python_tag|>` + call + "; " + call, "", "", []ToolCall{f, f}},
		{llama, `{"type": "function", "name": "f", "parameters": ` + arguments + "}", "", "", []ToolCall{f}},
		{llama, `<|python_tag|>print(1)`, "print(1)", "", nil},
	} {
		want := Message{Role: "assistant", Content: c.content, Reasoning: c.reasoning, ToolCalls: c.calls}
		assert.Equal(t, want, parseChunks(t, c.format, withTools, c.text), c.text)
	}
}

func TestWhatIsNoCallStaysContent(t *testing.T) {
	for format, texts := range map[Format][]string{
		qwen:  {" a <think>b</think> <tool", "Use <tool_call> tags.", `<tool_call>{"na`, `<tool_call>{"x": 1}</tool_call>`},
		llama: {` {"name": "Bo", "age": 7} `, `Try {"name": "f", "parameters": {}}`, "{", "<think>a</think>"},
		{}:    {` <think><tool_call>{"name": "f", "arguments": {}} `},
	} {
		for _, text := range texts {
			assert.Equal(t, Message{Role: "assistant", Content: text}, parseChunks(t, format, withTools, text))
		}
	}
	const call = `{"name": "f", "parameters": {}}`
	assert.Equal(t, call, parseChunks(t, llama, ParserOptions{}, call).Content)
}

func TestAReplyMayStartInReasoning(t *testing.T) {
	message := parseChunks(t, qwen, ParserOptions{InReasoning: true}, "Hm.\n</think>\nYes.")
	assert.Equal(t, Message{Role: "assistant", Content: "Yes.", Reasoning: "Hm."}, message)
}

func TestACallIsHandedOutOnceItIsWhole(t *testing.T) {
	for _, format := range []Format{qwen, llama} {
		parser := NewParser(format, withTools)
		assert.Empty(t, parser.Push(strings.Replace(format.Calls.Head, NameHole, "f", 1)+`{"x": 1}`))
		assert.Equal(t, []Delta{{Kind: CallName, Text: "f"}, {Kind: Arguments, Text: `{"x": 1}`}}, parser.Push(format.Calls.Tail))
		assert.Empty(t, parser.Flush())
	}
}

func TestChunkingChangesNothing(t *testing.T) {
	fragment := rapid.SampledFrom([]string{
		ThinkTags.Start, ThinkTags.End, "<tool_call>", "</tool_call>", Llama3Calls.Lead, `{"name": "f"`, `, "arguments": `, "{", "}", "]", `"`, `\`,
		"<", ";", " ", "\n", "é🙂",
	})
	rapid.Check(t, func(t *rapid.T) {
		chunks := rapid.SliceOfN(fragment, 0, 40).Draw(t, "chunks")
		text := strings.Join(chunks, "")
		options := ParserOptions{Tools: true, InReasoning: rapid.Bool().Draw(t, "in reasoning")}
		for _, format := range []Format{qwen, llama} {
			want := parseChunks(t, format, options, text)
			require.Equal(t, want, parseChunks(t, format, options, chunks...))
			require.Equal(t, want, parseChunks(t, format, options, strings.Split(text, "")...))
		}
	})
}

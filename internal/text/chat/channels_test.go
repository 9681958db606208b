package chat

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const (
	analysis = "<|channel|>analysis<|message|>"
	final    = "<|channel|>final<|message|>"
	next     = "<|end|><|start|>assistant"
)

var inHeader = ParserOptions{Tools: true, Header: "<|start|>assistant"}

func TestChannels(t *testing.T) {
	const arguments, marked = `{"a": "<é|"}`, `{"<|end|>": "\"<|message|>\\"}`
	f, long := []ToolCall{{Name: "f.g", Arguments: arguments}}, strings.Repeat("No header. ", 40)
	for _, c := range []struct {
		text, content, reasoning string
		calls                    []ToolCall
	}{
		{analysis + "So, a <| b." + next + final + " Yes.\n", " Yes.\n", "So, a <| b.", nil},
		{analysis + "One." + next + analysis + next + analysis + "Two." + next + final + "Yes.<|end|>", "Yes.", "One.\n\nTwo.", nil},
		{"<|channel|>final <|constrain|>JSON<|message|>{}", "{}", "", nil},
		{analysis + "Hm." + next + "<|channel|>commentary to=functions.f.g <|constrain|>json<|message|>" + arguments, "", "Hm.", f},
		{"<|channel|>commentary to=functions.f.g<|constrain|>json<|message|>" + arguments, "", "", f},
		{"<|channel|>commentary to=functions.f.g<|message|>" + arguments, "", "", f},
		{" to=functions.f.g<|channel|>commentary json<|message|>" + arguments, "", "", f},
		{" to=functions.f.g<|channel|>commentary <|constrain|>json<|message|>" + arguments, "", "", f},
		{"<|channel|>analysis to=functions.f.g code<|message|>" + arguments, "", "", f},
		{"<|channel|>commentary<|message|>I'll look." + next + " to=functions.f.g<|channel|>commentary<|message|>" + arguments, "I'll look.", "", f},
		{"<|channel|>commentary<|message|>Wait." + next + final + "Yes.", "Wait.\n\nYes.", "", nil},
		{"<|channel|>commentary to=functions.g<|message|>", "", "", []ToolCall{{Name: "g", Arguments: "{}"}}},
		{"<|channel|>analysis to=python code<|message|>print(1)", "", "to=python print(1)", nil},

		// A mark in a JSON string is text.
		{"<|channel|>commentary to=functions.g<|message|>" + marked + next + final + "Yes.", "Yes.", "", []ToolCall{{Name: "g", Arguments: marked}}},
		{final + marked + "<|end|>", marked, "", nil},
		{analysis + `"So` + next + final + "Yes.", "Yes.", `"So`, nil},

		// Cut short.
		{analysis + "So <|en", "", "So <|en", nil},
		{analysis + "So." + next + "<|channel|>fin", "", "So.", nil},
		{`<|channel|>commentary to=functions.g<|message|>{"x`, `to=functions.g {"x`, "", nil},

		// Malformed.
		{"Just text, to=5.", "Just text, to=5.", "", nil},
		{long, long, "", nil},
		{"Hello" + final + "Yes.", "Hello\n\nYes.", "", nil},
		{"<|channel|>finalYes.", "Yes.", "", nil},
		{"<|channel|>analysis So." + next + final + "Yes.", "Yes.", "So.", nil},
		{analysis + "So." + final + "Yes<|message|>.", "Yes.", "So.", nil},
		{analysis + "So.<|end|>\nassistant" + final + "Yes.", "Yes.", "So.", nil},
		{analysis + "So.<|end|>Yes.", "Yes.", "So.", nil},
		{"<|channel|>other<|message|>Yes.", "Yes.", "", nil},
		{"<|channel|>commentary to=functions.f.g" + arguments, "", "", f},
		{"<|channel|>commentary<|channel|>commentary to=functions.f.g now<|message|>" + arguments, "", "now", f},
	} {
		want := Message{Role: "assistant", Content: c.content, Reasoning: c.reasoning, ToolCalls: c.calls}
		assert.Equal(t, want, parseChunks(t, Harmony, inHeader, c.text), c.text)
		assert.Equal(t, want, parseChunks(t, Harmony, inHeader, strings.Split(c.text, "")...), c.text)
	}
	unoffered := parseChunks(t, Harmony, ParserOptions{}, "<|channel|>commentary to=functions.f<|message|>{}")
	assert.Equal(t, Message{Role: "assistant", Content: "to=functions.f {}"}, unoffered)
}

func TestAnyReplyInChannelsKeepsItsTextAndShowsNoMark(t *testing.T) {
	const word = " ¶ "
	parts := append([]string{analysis, final, next, "commentary", " to=functions.f", " json", "<", "\n", word, word}, channelMarks...)
	rapid.Check(t, func(t *rapid.T) {
		chunks := rapid.SliceOfN(rapid.SampledFrom(parts), 0, 60).Draw(t, "chunks")
		text := strings.Join(chunks, "")
		message := parseChunks(t, Harmony, inHeader, text)
		require.Equal(t, message, parseChunks(t, Harmony, inHeader, chunks...))
		all := message.Content + message.Reasoning
		for _, call := range message.ToolCalls {
			all += call.Name + call.Arguments
		}
		require.NotContains(t, all, "|")
		require.Equal(t, strings.Count(text, "¶"), strings.Count(all, "¶"))
	})
}

func TestAConversationInChannelsLosesNoCallOrInstruction(t *testing.T) {
	f, g := ToolCall{ID: "1", Name: "f"}, ToolCall{ID: "2", Name: "g"}
	question, ofF, ofG := Message{Role: "user"}, Message{Role: "tool", ToolCallID: "1"}, Message{Role: "tool", ToolCallID: "2"}
	assert.Equal(t, []Message{
		{Role: "system", Content: "Be brief.\n\nBe kind."}, question,
		{Role: "assistant", Reasoning: "Hm.\n\nLooking.", ToolCalls: []ToolCall{f}}, ofF,
		{Role: "assistant", ToolCalls: []ToolCall{g}}, ofG,
	}, inChannels([]Message{
		{Role: "system", Content: "Be brief."}, question, {Role: "developer", Content: "Be kind."},
		{Role: "assistant", Reasoning: "Hm.", Content: "Looking.", ToolCalls: []ToolCall{f, g}}, ofG, ofF,
	}))
}

package engine

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/text/chat"
)

func cut(s stopper, pieces []string) (text string, stopped bool) {
	for i := 0; i < len(pieces) && !stopped; i++ {
		var more string
		more, stopped = s.push(pieces[i], i == len(pieces)-1)
		text += more
	}
	return text, stopped
}

func TestStopperGivesTheTextBeforeAStopHoweverItIsCut(t *testing.T) {
	word := func(least int) *rapid.Generator[string] {
		return rapid.StringOfN(rapid.RuneFrom([]rune("abé")), least, 4, -1)
	}
	rapid.Check(t, func(t *rapid.T) {
		stop, pieces := word(1).Draw(t, "stop"), rapid.SliceOf(word(0)).Draw(t, "pieces")
		want, _, found := strings.Cut(strings.Join(pieces, ""), stop)
		got, stopped := cut(newStopper([]string{stop}, Parts{}), pieces)
		require.Equal(t, found, stopped)
		require.Equal(t, want, got)
	})
}

func TestStopStringsActOnlyInTheAnswer(t *testing.T) {
	template, err := chat.Parse("ChatML", chat.ChatML)
	require.NoError(t, err)
	const call = "<tool_call>\n" + `{"name": "f", "arguments": {"a": "Q: </tool_call>"}}` + "\n</tool_call>"
	for _, c := range []struct{ stop, kept, lost string }{
		{"Q:", "<think>\nQ: rain?\n</think>\n\nYes. ", "Q: more"},
		{"\n", "<think>\nHm.\n</think>\n\nYes.", "\nNo."},
		{"<", "<think>Hm.</think>a", "<b"},
		{"<", "<think>Hm.</think>a", "<"},
		{"</think>", "<think>\nHm.\n", "</think>Yes."},
		{"?\n</think>", "<think>\nHm", "?\n</think>Yes."},
		{"Q:", "Wait.\n" + call + "\nSo ", "Q:"},
		{"</tool_call>", call + "\n" + call, ""},
		{"<tool_call>", "Wait." + call, ""},
		{"Hm.Yes", "<think>Hm.</think>Yes.", ""},
	} {
		rapid.Check(t, func(t *rapid.T) {
			var pieces []string
			for rest := c.kept + c.lost; rest != ""; {
				n := rapid.IntRange(1, len(rest)).Draw(t, "length")
				pieces, rest = append(pieces, rest[:n]), rest[n:]
			}
			parts := Parts{Parser: template.NewParser(chat.Prompt{}, true), ReasoningEnd: "</think>"}
			got, stopped := cut(newStopper([]string{c.stop}, parts), pieces)
			require.Equal(t, c.kept, got, c.stop)
			require.Equal(t, c.lost != "", stopped)
		})
	}
}

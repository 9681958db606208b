package chat

import (
	"fmt"
	"slices"
	"strings"
)

// amendments are tried in turn on a conversation that a template refuses. Each reports whether it changed anything.
var amendments = []func([]Message) ([]Message, bool){giveIDs, joinUsersToResults}

// giveIDs numbers the calls that have no id. A result without one answers the call in its place.
func giveIDs(messages []Message) (amended []Message, changed bool) {
	var open []string
	for i, m := range messages {
		if len(m.ToolCalls) > 0 {
			m.ToolCalls, open = slices.Clone(m.ToolCalls), nil
		}
		for j := range m.ToolCalls {
			if m.ToolCalls[j].ID == "" {
				m.ToolCalls[j].ID, changed = fmt.Sprintf("call_%d_%d", i, j), true
			}
			open = append(open, m.ToolCalls[j].ID)
		}
		if m.Role == "tool" && len(open) > 0 {
			if m.ToolCallID == "" {
				m.ToolCallID, changed = open[0], true
			}
			open = open[1:]
		}
		amended = append(amended, m)
	}
	return amended, changed
}

// joinUsersToResults adds a user's words to the result before them. Agents send such words, and Mistral's templates
// take none until the assistant has answered.
func joinUsersToResults(messages []Message) (amended []Message, changed bool) {
	for len(messages) > 0 {
		m, n := messages[0], 1
		texts := []string{m.Content}
		for ; m.Role == "tool" && n < len(messages) && messages[n].Role == "user"; n++ {
			texts, changed = append(texts, messages[n].Content), true
		}
		m.Content = strings.Join(texts, "\n\n")
		amended, messages = append(amended, m), messages[n:]
	}
	return amended, changed
}

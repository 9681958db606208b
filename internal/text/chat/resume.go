package chat

import (
	"strings"

	"github.com/lockstep/lockstep/internal/text/chat/jinja"
)

// openThought returns the unfinished reasoning that a request is to continue, as it would follow the opening mark.
func (l *learning) openThought(r Request) (thought string, open bool) {
	if !r.Continue || len(r.Messages) < 2 {
		return "", false
	}
	m, marks := r.Messages[len(r.Messages)-1], l.format.Reasoning
	switch {
	case m.Role != "assistant" || len(m.ToolCalls) > 0 || !marks.Known() && !l.channels:
		return "", false
	case m.Reasoning != "":
		return l.thoughtGap + m.Reasoning, m.Content == ""
	}
	thought, open = strings.CutPrefix(strings.TrimLeft(m.Content, blank), marks.Start)
	return thought, open && marks.Known() && !strings.Contains(thought, marks.End)
}

// resume adds reasoning to a prompt that opens the assistant's turn. That prompt may have opened the reasoning
// already, or have closed it at once.
func (l *learning) resume(prompt jinja.Text, thought string) jinja.Text {
	marks, end := l.format.Reasoning, len(prompt.String())
	if l.channels {
		return jinja.Concat(prompt, jinja.Own(l.format.Channels.Analysis), jinja.Foreign(thought))
	}
	own := ""
	for part, isOwn := range prompt.Runs() {
		if own = part; !isOwn {
			own = ""
		}
	}
	for _, mark := range []string{marks.End, marks.Start} {
		if before, found := strings.CutSuffix(strings.TrimRight(own, blank), mark); found {
			own, end = before, end-len(own)+len(before)
		}
	}
	return jinja.Concat(prompt.Slice(0, end), jinja.Own(marks.Start), jinja.Foreign(thought))
}

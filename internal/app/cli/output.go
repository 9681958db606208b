package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/decode/draft"
)

// printReplies streams a turn to stdout, closes it, and returns its replies as far as they got. Each waits for the one
// before it, and an empty line parts them.
func (a *app) printReplies(t *turn.Turn) (replies []*turn.Reply, err error) {
	p := printer{app: a, onTerminal: isTerminal(a.Stdout)}
	defer func() {
		if replies = t.Close(); !errors.As(err, new(outputError)) {
			err = cmp.Or(err, p.endLine())
		}
	}()
	waiting, current := map[int][]turn.Event{}, 0
	for event, err := range t.Events() {
		if err != nil {
			return nil, err
		}
		waiting[event.Choice] = append(waiting[event.Choice], event)
		for len(waiting[current]) > 0 {
			event, waiting[current] = waiting[current][0], waiting[current][1:]
			if err := p.show(event); err != nil {
				return nil, err
			}
			if event.Kind == turn.End {
				current++
			}
		}
	}
	return nil, nil
}

// printer writes one reply after another.
type printer struct {
	*app
	onTerminal, lineOpen bool
	text                 string // that the present token has added to the answer
}

// show writes the reply as the model did, unless a program may be reading it: with tools or a schema, stdout has only
// the answer and a line of JSON for each call, and any reasoning goes to stderr.
func (p *printer) show(e turn.Event) error {
	inParts := p.request.Tools != nil || p.schema.text != ""
	switch {
	case e.Kind == turn.Begin && e.Choice > 0:
		return p.print("\n")
	case e.Kind == turn.Text:
		p.text += e.Text
	case e.Kind == turn.Drawn:
		if inParts {
			e.Text = p.text
		}
		return p.write(e.Text, e.Token.Origin)
	case e.Kind == turn.End:
		return p.finish(e.Reply, inParts)
	}
	return nil
}

// finish writes what follows a reply's text.
func (p *printer) finish(reply *turn.Reply, inParts bool) error {
	if err := p.endLine(); err != nil {
		return err
	}
	if inParts && reply.Message.Reasoning != "" {
		p.status("reasoning: " + reply.Message.Reasoning)
	}
	for _, call := range reply.Message.ToolCalls {
		err := p.printJSON(struct {
			ID        string          `json:"id"`
			Name      string          `json:"name"`
			Arguments json.RawMessage `json:"arguments"`
		}{call.ID, call.Name, json.RawMessage(call.Arguments)})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *printer) write(text string, origin draft.Kind) error {
	if p.text = ""; text == "" {
		return nil
	}
	p.lineOpen = !strings.HasSuffix(text, "\n")
	if p.onTerminal {
		text = harmless(text)
	}
	if p.color {
		text = paint(text, origin)
	}
	return p.print(text)
}

func (p *printer) endLine() error {
	if !p.lineOpen {
		return nil
	}
	p.lineOpen = false
	return p.print("\n")
}

// harmless replaces the control characters by which a model or a file's name could command a terminal.
func harmless(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' && r != '\r' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// paint colours a drafted token as the server's page does.
func paint(text string, origin draft.Kind) string {
	const red, green, yellow, blue, magenta, cyan = 31, 32, 33, 34, 35, 36
	color := magenta // the heads
	switch origin {
	case "":
		return text
	case draft.Model:
		color = cyan
	case draft.Ngram:
		color = green
	case draft.Recycle:
		color = yellow
	case draft.Suffix, draft.Prediction:
		color = blue
	case draft.Grammar:
		color = red
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", color, text)
}

// printStats writes the closing line.
func (a *app) printStats(result *turn.Reply) {
	line := fmt.Sprintf("%s; seed %d", result.Stats, a.sampling.Seed)
	if result.Finish == turn.Length && len(result.Tokens) != a.maxTokens {
		line += "; the context is full, and -c sets its size"
	}
	a.status(line)
}

package turn

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// choice turns one reply's tokens into events. The reply is the sum of those, so a stream cannot differ from it.
type choice struct {
	turn     *Turn
	index    int
	sampling Sampling
	stream   *engine.Stream
	parser   *chat.Parser

	reply                     Reply
	content, reasoning, shown strings.Builder
	call                      ToolCall // that is being read
	inShown, inContent        inliner
	tokens                    int
	ended                     bool
}

func newChoice(t *Turn, request engine.Request, stream *engine.Stream) *choice {
	marks := cmp.Or(t.plan.format.Reasoning, chat.ThinkTags)
	return &choice{
		turn: t, index: len(t.choices), sampling: request.Sampling, stream: stream, parser: t.plan.newParser(),
		inShown: inliner{marks: marks}, inContent: inliner{marks: marks},
		reply: Reply{
			Prompt: request.Prompt, Message: Message{Role: "assistant"},
			sharesPrompt: request.Sampling.Choice > 0, predicted: request.Prediction != nil,
		},
	}
}

func (c *choice) event(kind Kind, text string) Event {
	return Event{Kind: kind, Choice: c.index, Text: text, Reply: &c.reply}
}

func (c *choice) begin() batch {
	if c.turn.plan.PromptLogprobs {
		c.reply.PromptLogprobs = c.turn.choices[c.index-c.sampling.Choice].stream.PromptLogprobs()
	}
	return batch{events: []Event{c.event(Begin, "")}}
}

func (c *choice) read(token Token) batch {
	c.reply.FirstToken = cmp.Or(c.reply.FirstToken, time.Since(c.turn.started))
	deltas := c.parser.Push(token.Text)
	if token.Last {
		deltas = append(deltas, c.parser.Flush()...)
	}
	if c.tokens++; slices.ContainsFunc(deltas, func(d chat.Delta) bool { return d.Kind == chat.Reasoning }) {
		c.reply.reasoningTokens = c.tokens // reasoning comes first, so this counts the tokens that were held back too
	}
	drawn := c.event(Drawn, c.show(token.Text, deltas))
	drawn.Token = token
	c.shown.WriteString(drawn.Text)
	return batch{events: append(c.record(deltas), drawn)}
}

// end waits for the engine to be done with the reply.
func (c *choice) end() batch {
	if c.ended {
		return batch{}
	}
	c.ended = true
	result, err := c.stream.Result()
	if err != nil {
		c.record(c.parser.Flush())
	}
	r := &c.reply
	r.Result, r.Text = result, c.shown.String()
	r.Message.Content, r.Message.Reasoning = c.content.String(), c.reasoning.String()
	if err != nil {
		return batch{err: err}
	}
	if c.turn.plan.Receipt {
		r.Receipt = c.turn.plan.receipt(c.sampling, r)
	}
	return batch{events: []Event{c.event(End, "")}}
}

// record adds deltas to the message, and returns them as events.
func (c *choice) record(deltas []chat.Delta) (events []Event) {
	for _, d := range deltas {
		calls := &c.reply.Message.ToolCalls
		if c.turn.plan.RawReasoning {
			if text := c.inContent.spell(d); text != "" {
				c.content.WriteString(text)
				events = append(events, c.event(Text, text))
			}
		}
		switch {
		case d.Kind == chat.CallName:
			c.call = ToolCall{ID: c.callID(d.Call), Name: d.Text}
		case d.Kind == chat.Arguments:
			if c.call.Arguments = d.Text; len(*calls) == 0 || !c.turn.plan.OneCall {
				*calls, events = append(*calls, c.call), append(events, c.event(Call, ""))
				events[len(events)-1].Call = c.call
			}
		case c.turn.plan.RawReasoning:
		case d.Kind == chat.Reasoning:
			c.reasoning.WriteString(d.Text)
			events = append(events, c.event(Reasoning, d.Text))
		default:
			c.content.WriteString(d.Text)
			events = append(events, c.event(Text, d.Text))
		}
	}
	return events
}

// callID follows from the request, so that even this is the same on every replica.
func (c *choice) callID(index int) string {
	hash := sha256.Sum256(fmt.Append(nil, c.sampling.Seed, c.sampling.Choice, index, c.reply.Prompt))
	return c.turn.plan.template.CallID(hash[:])
}

// show returns a token's share of Reply.Text.
func (c *choice) show(written string, deltas []chat.Delta) (shown string) {
	p := c.turn.plan
	if p.Schema == nil && !p.format.Channels.Known() {
		return written
	}
	for _, d := range deltas {
		if p.Schema == nil {
			shown += c.inShown.spell(d)
		} else if d.Kind == chat.Content {
			shown += d.Text
		}
	}
	return shown
}

// inliner writes reasoning and content as one text, with marks around the reasoning.
type inliner struct {
	marks     chat.ReasoningFormat
	reasoning bool
}

func (l *inliner) spell(d chat.Delta) (text string) {
	if d.Kind == chat.Content || d.Kind == chat.Reasoning {
		text = d.Text
	}
	if l.reasoning == (d.Kind == chat.Reasoning) {
		return text
	}
	if l.reasoning = !l.reasoning; l.reasoning {
		return l.marks.Start + "\n" + text
	}
	return "\n" + l.marks.End + "\n\n" + text
}

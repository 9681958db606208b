package openai

import (
	"encoding/json"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// chatComposer puts a reply in the form of an assistant's message.
type chatComposer struct {
	vocabulary *turn.Tokenizer
	scored     bool

	delta    Message // what the present token has added
	calls    int
	logprobs []api.TokenLogprobs
}

func (c *chatComposer) add(e turn.Event) (chunk choice) {
	switch e.Kind {
	case turn.Begin:
		chunk.Delta = &Message{Role: "assistant", Content: ""}
	case turn.Reasoning:
		c.delta.Reasoning += e.Text
	case turn.Text:
		before, _ := c.delta.Content.(string)
		c.delta.Content = before + e.Text
	case turn.Call:
		call := newToolCall(e.Call)
		call.Index, c.calls = new(c.calls), c.calls+1
		c.delta.ToolCalls = append(c.delta.ToolCalls, call)
	case turn.Drawn, turn.End:
		chunk.Delta, c.delta = new(c.delta), Message{}
	}
	if e.Kind == turn.Drawn && c.scored {
		entry := api.NewTokenLogprobs(c.vocabulary, e.Token)
		c.logprobs = append(c.logprobs, entry)
		chunk.Logprobs = chatLogprobs{Content: []api.TokenLogprobs{entry}}
	}
	return chunk
}

func (c *chatComposer) whole(reply *turn.Reply) choice {
	whole := choice{Message: NewMessage(reply.Message)}
	if c.scored {
		whole.Logprobs = chatLogprobs{Content: append([]api.TokenLogprobs{}, c.logprobs...)}
	}
	return whole
}

// NewMessage gives a reply the form in which ReadMessages takes it back.
func NewMessage(reply turn.Message) *Message {
	m := &Message{Role: reply.Role, Content: reply.Content, Reasoning: reply.Reasoning}
	for _, call := range reply.ToolCalls {
		m.ToolCalls = append(m.ToolCalls, newToolCall(call))
	}
	if m.ToolCalls != nil && reply.Content == "" {
		m.Content = json.RawMessage("null")
	}
	return m
}

func newToolCall(call turn.ToolCall) toolCall {
	return toolCall{ID: call.ID, Type: "function", Function: function{call.Name, call.Arguments}}
}

package server

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// chatComposer puts a reply in the form of an assistant's message.
type chatComposer struct {
	generation engine.Request
	vocabulary *tokenizer.Tokenizer
	parser     *chat.Parser
	oneCall    bool

	cut      bool // a second call has begun, and oneCall is set
	logprobs []tokenLogprobs
}

func (c *chatComposer) begin(*engine.Stream) choice {
	return choice{Delta: &message{Role: "assistant", Content: ""}}
}

func (c *chatComposer) add(token engine.Token) (chunk choice, more bool) {
	chunk.Delta, more = c.delta(c.parser.Push(token.Text))
	if c.generation.Logprobs {
		entry := newTokenLogprobs(c.vocabulary, token)
		c.logprobs = append(c.logprobs, entry)
		chunk.Logprobs = chatLogprobs{Content: []tokenLogprobs{entry}}
	}
	return chunk, more
}

func (c *chatComposer) end(finish engine.Finish) (chunk, whole choice) {
	chunk.Delta, _ = c.delta(c.parser.Flush())
	reply := c.parser.Message()
	whole.Message = &message{Role: "assistant", Content: reply.Content, Reasoning: reply.Reasoning}
	if c.oneCall {
		reply.ToolCalls = reply.ToolCalls[:min(1, len(reply.ToolCalls))]
	}
	for i, call := range reply.ToolCalls {
		whole.Message.ToolCalls = append(whole.Message.ToolCalls, c.toolCall(i, call.Name, call.Arguments))
	}
	reason := string(finish)
	if len(reply.ToolCalls) > 0 && finish == engine.Stop {
		reason = "tool_calls"
	}
	if len(reply.ToolCalls) > 0 && reply.Content == "" {
		whole.Message.Content = json.RawMessage("null")
	}
	if c.generation.Logprobs {
		whole.Logprobs = chatLogprobs{Content: append([]tokenLogprobs{}, c.logprobs...)}
	}
	chunk.FinishReason, whole.FinishReason = &reason, &reason
	return chunk, whole
}

// delta gathers what one token added. The reply ends where a call begins that parallel_tool_calls forbids.
func (c *chatComposer) delta(deltas []chat.Delta) (m *message, more bool) {
	m = new(message)
	content := ""
	for _, d := range deltas {
		if c.cut = c.cut || c.oneCall && d.Kind == chat.CallName && d.Call > 0; c.cut {
			break
		}
		switch d.Kind {
		case chat.Content:
			content += d.Text
			m.Content = content
		case chat.Reasoning:
			m.Reasoning += d.Text
		case chat.CallName:
			call := c.toolCall(d.Call, d.Text, "")
			call.Index = new(d.Call)
			m.ToolCalls = append(m.ToolCalls, call)
		case chat.Arguments:
			if len(m.ToolCalls) == 0 {
				m.ToolCalls = []toolCall{{Index: new(d.Call)}}
			}
			m.ToolCalls[len(m.ToolCalls)-1].Function.Arguments += d.Text
		}
	}
	return m, !c.cut
}

// toolCall derives the call's id from the request, so that even this is the same on every replica.
func (c *chatComposer) toolCall(index int, name, arguments string) toolCall {
	sampling := c.generation.Sampling
	hash := sha256.Sum256(fmt.Append(nil, sampling.Seed, sampling.Choice, index, c.generation.Prompt))
	return toolCall{ID: fmt.Sprintf("call_%x", hash[:12]), Type: "function", Function: function{name, arguments}}
}

package anthropic

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

const ping = "event: ping\ndata: {\"type\":\"ping\"}\n\n"

func create(x *api.Exchange) error {
	r, err := parse(x)
	if err != nil {
		return err
	}
	if r.Messages[len(r.Messages)-1].ToolCalls != nil {
		return api.Invalid("messages", "the last message calls a tool; add a user's message with its tool_result")
	}
	x.ID = "msg_" + rand.Text()
	x.FailureEvent = func(e *api.Error) (string, any) { return "error", failure(e) }
	c := &composer{x: x, request: r, blocks: []object{}}
	if err := x.Generate(&r.Request, c.add); err != nil || r.Stream {
		return err
	}
	reply := x.Replies[0]
	return x.SendJSON(api.WithReceipt(c.message(c.ending(reply), turn.Total(reply)), reply))
}

// composer makes a reply's blocks and a stream's events in the same steps, so that the two cannot differ.
type composer struct {
	x *api.Exchange
	*request

	blocks []object // that have ended
	open   string   // the type of the block under way, if any
	text   strings.Builder
	err    error // of the first event that could not be sent
}

func (c *composer) add(e turn.Event) error {
	switch e.Kind {
	case turn.Begin:
		c.begin(len(e.Reply.Prompt))
	case turn.Reasoning:
		c.write("thinking", e.Text)
	case turn.Text:
		c.write("text", e.Text)
	case turn.Call:
		c.call(e.Call)
	case turn.End:
		c.closeText()
		c.send("message_delta", api.WithReceipt(object{"delta": c.ending(e.Reply), "usage": newUsage(turn.Total(e.Reply))}, e.Reply))
		c.send("message_stop", object{})
	}
	return c.err
}

// begin counts the whole prompt as input, since what the cache holds is known only later.
func (c *composer) begin(promptTokens int) {
	if !c.Stream {
		return
	}
	c.x.StartEvents()
	c.send("message_start", object{"message": c.message(object{}, turn.Usage{Prompt: promptTokens})})
	c.send("ping", object{})
	c.x.KeepAlive(ping)
}

// write adds to a block of text or thinking, whose member has the name of its type.
func (c *composer) write(kind, text string) {
	if text == "" {
		return
	}
	if c.open != kind {
		c.closeText()
		block := object{"type": kind, kind: ""}
		if c.open = kind; kind == "thinking" {
			block["signature"] = ""
		}
		c.startBlock(block)
	}
	if c.text.WriteString(text); !c.omits() {
		c.sendDelta(object{"type": kind + "_delta", kind: text})
	}
}

func (c *composer) omits() bool { return c.open == "thinking" && c.display == "omitted" }

func (c *composer) closeText() {
	if c.open == "" {
		return
	}
	shown, omitted := c.text.String(), ""
	if c.omits() {
		shown, omitted = "", shown
	}
	block := object{"type": c.open, c.open: shown}
	if c.open == "thinking" {
		block["signature"] = newSignature(omitted)
		c.sendDelta(object{"type": "signature_delta", "signature": block["signature"]})
	}
	c.stopBlock(block)
	c.open = ""
	c.text.Reset()
}

func (c *composer) call(call turn.ToolCall) {
	c.closeText()
	block := object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": object{}, "caller": object{"type": "direct"}}
	c.startBlock(block)
	c.sendDelta(object{"type": "input_json_delta", "partial_json": call.Arguments})
	block["input"] = json.RawMessage(call.Arguments)
	c.stopBlock(block)
}

func (c *composer) startBlock(block object) {
	c.send("content_block_start", object{"index": len(c.blocks), "content_block": block})
}

func (c *composer) sendDelta(delta object) {
	c.send("content_block_delta", object{"index": len(c.blocks), "delta": delta})
}

func (c *composer) stopBlock(block object) {
	c.send("content_block_stop", object{"index": len(c.blocks)})
	c.blocks = append(c.blocks, block)
}

func (c *composer) send(kind string, event object) {
	if event["type"] = kind; c.Stream && c.err == nil {
		c.err = c.x.SendEvent(kind, event)
	}
}

func (c *composer) message(ending object, total turn.Usage) object {
	return object{
		"id": c.x.ID, "type": "message", "role": "assistant", "model": c.x.Name, "content": c.blocks,
		"stop_reason": ending["stop_reason"], "stop_sequence": ending["stop_sequence"], "usage": newUsage(total),
	}
}

func (c *composer) ending(reply *turn.Reply) object {
	var reason string
	var sequence *string
	switch {
	case reply.Finish == turn.Length && len(reply.Tokens) == c.MaxTokens:
		reason = "max_tokens"
	case reply.Finish == turn.Length:
		reason = "model_context_window_exceeded"
	case len(reply.Message.ToolCalls) > 0:
		reason = "tool_use"
	case reply.StopString != "":
		reason, sequence = "stop_sequence", &reply.StopString
	}
	return object{"stop_reason": cmp.Or(reason, "end_turn"), "stop_sequence": sequence}
}

// newUsage leaves the cached tokens out of the input, as Anthropic does: a client adds them up.
func newUsage(total turn.Usage) object {
	return object{
		"input_tokens": total.Prompt - total.Cached, "cache_read_input_tokens": total.Cached, "cache_creation_input_tokens": 0,
		"output_tokens": total.Completion, "output_tokens_details": object{"thinking_tokens": total.Reasoning},
	}
}

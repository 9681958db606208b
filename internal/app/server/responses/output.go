package responses

import (
	"cmp"
	"crypto/rand"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// The types of a part, which also name its events.
const (
	outputText    = "output_text"
	reasoningText = "reasoning_text"
)

func (w *writer) writeText(reasoning bool, text string) {
	first := w.open == nil || reasoning != (w.part.Type == reasoningText)
	if first {
		w.openText(reasoning)
	}
	w.text.WriteString(text)
	event := object{"delta": text}
	if !reasoning {
		logprobs := w.scores.take(text, first)
		event["logprobs"], w.part.Logprobs = logprobs, append(w.part.Logprobs, logprobs...)
	}
	w.sendInPart(w.part.Type+".delta", event)
}

func (w *writer) openText(reasoning bool) {
	w.closeText(completed)
	if reasoning {
		w.open = w.addItem("rs_", item{Type: "reasoning", Content: []part{}, Summary: []part{}})
		w.part = part{Type: reasoningText}
	} else {
		w.open = w.addItem("msg_", item{Type: "message", Role: "assistant", Content: []part{}})
		w.part = part{Type: outputText, Annotations: []object{}, Logprobs: []api.TokenLogprobs{}}
	}
	w.sendInPart("content_part.added", object{"part": w.part})
}

func (w *writer) closeText(status string) {
	if w.open == nil {
		return
	}
	w.fill(status)
	done := object{"text": w.part.Text}
	if w.part.Type == outputText {
		done["logprobs"] = w.part.Logprobs
	}
	w.sendInPart(w.part.Type+".done", done)
	w.sendInPart("content_part.done", object{"part": w.part})
	w.sendItem("done", w.open)
	w.open, w.part = nil, part{}
	w.text.Reset()
}

// fill gives the open item the text that it has so far.
func (w *writer) fill(status string) {
	w.part.Text = w.text.String()
	w.open.Status, w.open.Content = status, []part{w.part}
}

// writeCall sends the arguments in one delta, since only a whole call is known not to be text.
func (w *writer) writeCall(call turn.ToolCall) {
	w.closeText(completed)
	t, text := w.request.tools[call.Name], new(string)
	entry := item{Type: "function_call", CallID: call.ID, Namespace: t.namespace, Name: cmp.Or(t.name, call.Name), Arguments: text}
	prefix, member, whole := "fc_", "arguments", call.Arguments
	if t.custom {
		entry.Type, entry.Arguments, entry.Input = "custom_tool_call", nil, text
		prefix, member, whole = "ctc_", "input", unwrapInput(call.Arguments)
	}
	added := w.addItem(prefix, entry)
	w.sendInItem(entry.Type+"_"+member+".delta", object{"delta": whole})
	w.sendInItem(entry.Type+"_"+member+".done", object{member: whole, "name": entry.Name})
	*text, added.Status = whole, completed
	w.sendItem("done", added)
}

func (w *writer) addItem(prefix string, entry item) *item {
	entry.ID, entry.Status = prefix+rand.Text(), inProgress
	w.response.Output = append(w.response.Output, &entry)
	w.sendItem("added", &entry)
	return &entry
}

func (w *writer) sendItem(step string, entry *item) {
	w.send("response.output_item."+step, object{"output_index": len(w.response.Output) - 1, "item": entry})
}

func (w *writer) sendInItem(name string, event object) {
	last := len(w.response.Output) - 1
	event["output_index"], event["item_id"] = last, w.response.Output[last].ID
	w.send("response."+name, event)
}

func (w *writer) sendInPart(name string, event object) {
	event["content_index"] = 0
	w.sendInItem(name, event)
}

package responses

import (
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// writer builds a response, and streams each step if it is asked to. So a stream cannot differ from the whole.
type writer struct {
	x        *api.Exchange
	request  *request
	response response
	sequence int
	err      error // of the first write that failed

	unsettled []turn.Event // that wait for their token
	scores    scores

	open *item // the message or the reasoning that is being written, if any
	part part
	text strings.Builder
}

func newWriter(x *api.Exchange, r *request) *writer {
	x.ID = "resp_" + rand.Text()
	return &writer{x: x, request: r, scores: scores{vocabulary: x.Model.Tokenizer()}, response: response{
		ID: x.ID, Object: "response", Created: x.Start.Unix(), Model: x.Name, Status: inProgress, Output: []*item{},
		settings: r.settings(), Fingerprint: x.Model.Fingerprint(), Seed: r.Sampling.Seed,
	}}
}

func (w *writer) add(e turn.Event) error {
	switch e.Kind {
	case turn.Begin:
		w.begin()
	case turn.Drawn:
		if w.request.Logprobs {
			w.scores.add(e.Token)
		}
		w.settle()
	case turn.End:
		w.settle()
		w.end(e.Reply)
	default:
		w.unsettled = append(w.unsettled, e)
	}
	return w.err
}

func (w *writer) begin() {
	if w.request.Stream {
		w.x.FailureEvent = w.fail
		w.x.StartEvents()
		w.x.KeepAlive(api.Comment)
	}
	w.send("response.created", object{"response": w.response})
	w.send("response.in_progress", object{"response": w.response})
}

func (w *writer) settle() {
	for _, e := range w.unsettled {
		if e.Kind == turn.Call {
			w.writeCall(e.Call)
		} else if e.Text != "" {
			w.writeText(e.Kind == turn.Reasoning, e.Text)
		}
	}
	w.unsettled = w.unsettled[:0]
}

func (w *writer) end(reply *turn.Reply) {
	r := &w.response
	if reply.Finish == turn.Length {
		r.Status, r.Incomplete = incomplete, object{"reason": "max_output_tokens"}
	} else {
		r.Status, r.Completed = completed, new(time.Now().Unix())
	}
	if len(r.Output) == 0 {
		w.openText(false)
	}
	w.closeText(r.Status)
	r.Usage, r.Stats, r.Receipt = newUsage(turn.Total(reply)), new(turn.NewStats(reply.Stats)), reply.Receipt
	w.send("response."+r.Status, object{"response": r})
}

// fail sends two events, since OpenAI's clients raise only for an "error" member, and agents read response.failed.
func (w *writer) fail(e *api.Error) (name string, event any) {
	w.send("error", object{"code": e.Code, "message": e.Message, "param": e.Param, "error": e})
	if w.open != nil {
		w.fill(incomplete)
	}
	code := "server_error" // the specification has a closed list
	if e.Status < http.StatusInternalServerError {
		code = "invalid_prompt"
	}
	w.response.Status, w.response.Error = failed, object{"code": code, "message": e.Message}
	return w.number("response.failed", object{"response": w.response})
}

func (w *writer) number(name string, event object) (string, any) {
	event["type"], event["sequence_number"] = name, w.sequence
	w.sequence++
	return name, event
}

func (w *writer) send(name string, event object) {
	if w.request.Stream && w.err == nil {
		w.err = w.x.SendEvent(w.number(name, event))
	}
}

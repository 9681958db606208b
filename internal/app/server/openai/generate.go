package openai

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// request is what chat and plain completions have in common.
type request struct {
	api.Request
	streamUsage, sources bool
}

func (r *request) parse(x *api.Exchange, own ...api.Fields) error {
	common := api.Fields{
		"n": api.Between(&r.N, 1, turn.MaxChoices), "stop": r.SetStop,
		"max_tokens": r.SetMaxTokens, "max_completion_tokens": r.SetMaxTokens, "n_predict": r.SetMaxTokens,
		"response_format": r.SetResponseFormat, "json_schema": r.SetSchema,
		"token_sources": &r.sources,
		"stream_options": api.Nested(api.Fields{
			"include_usage":          &r.streamUsage,
			"include_obfuscation":    api.Ignored("events are never padded"),
			"continuous_usage_stats": api.Ignored("usage comes once, at the end"),
		}),
		"n_probs": api.Unsupported("ask for logprobs on this route", "0"),
	}
	if err := x.Parse(&r.Request, append(own, common)...); err != nil {
		return err
	}
	if !r.Stream && r.sources {
		x.Notes.Add("token_sources", "the reply is not streamed")
	}
	if !r.Stream && r.streamUsage {
		x.Notes.Add("stream_options", "the reply is not streamed")
	}
	return nil
}

// composer gives one choice the form of its route. It builds the chunks and the whole choice from the same events,
// streamed or not, so the two cannot differ.
type composer interface {
	// add returns the chunk that an event completes, which may be empty.
	add(turn.Event) choice
	whole(*turn.Reply) choice
}

// kind is the names of a route's responses.
type kind struct{ idPrefix, object, chunkObject string }

// generate runs a request and sends its response, with a new composer for each choice.
func (r *request) generate(x *api.Exchange, k kind, compose func(index int) composer) error {
	x.ID = k.idPrefix + rand.Text()
	head := response{ID: x.ID, Object: k.chunkObject, Created: x.Start.Unix(), Model: x.Name, Fingerprint: x.Model.Fingerprint()}
	var composers []composer
	err := x.Generate(&r.Request, func(e turn.Event) error {
		if e.Kind == turn.Begin {
			if composers = append(composers, compose(e.Choice)); r.Stream && e.Choice == 0 {
				r.startEvents(x)
			}
		}
		event, chunk := head, composers[e.Choice].add(e)
		switch {
		case e.Kind == turn.Drawn && r.sources:
			chunk.Source = cmp.Or(string(e.Token.Origin), "target")
		case e.Kind == turn.End:
			chunk.FinishReason = new(e.Reply.FinishReason())
			event.describe(e.Reply, r.Sampling.Seed)
		}
		if !r.Stream || chunk.isEmpty() {
			return nil
		}
		chunk.Index = e.Choice
		event.Choices = []choice{chunk}
		return x.SendEvent("", event)
	})
	if err != nil {
		return err
	}

	head.Usage, head.Choices = newUsage(turn.Total(x.Replies...)), []choice{}
	if !r.Stream {
		head.Object = k.object
		head.describe(x.Replies[0], r.Sampling.Seed)
		return sendWhole(x, head, func(i int) choice {
			reply := x.Replies[i]
			whole := composers[i].whole(reply)
			whole.Index, whole.FinishReason = i, new(reply.FinishReason())
			if len(x.Replies) > 1 {
				whole.Receipt = reply.Receipt
			}
			return whole
		})
	}
	if r.streamUsage {
		if err := x.SendEvent("", head); err != nil {
			return err
		}
	}
	return x.SendFrame("data: [DONE]\n\n")
}

// sendWhole writes a response, and has only one of its choices in memory at a time.
func sendWhole(x *api.Exchange, head response, compose func(index int) choice) error {
	if len(x.Replies) == 1 {
		head.Choices = []choice{compose(0)}
		return x.SendJSON(head)
	}
	frame, err := json.Marshal(head)
	if err != nil {
		return err
	}
	const opening = `"choices":[`
	before, after, _ := strings.Cut(string(frame), opening)
	x.Header().Set("Content-Type", "application/json")
	before += opening
	for i := range x.Replies {
		data, err := json.Marshal(compose(i))
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(x, "%s%s", before, data); err != nil {
			return err
		}
		before = ","
	}
	_, err = fmt.Fprintln(x, after)
	return err
}

// startEvents pings only where a call may be held back, since simple readers of a stream expect nothing but data.
func (r *request) startEvents(x *api.Exchange) {
	if x.StartEvents(); r.Tools != nil {
		x.KeepAlive(api.Comment)
	}
}

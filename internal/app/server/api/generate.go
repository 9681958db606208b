package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// Generate runs a request, and hands on each event. The first comes only once every choice has been accepted, so
// that a refusal is still a status. Afterwards the replies are in x.Replies.
func (x *Exchange) Generate(r *Request, handle func(turn.Event) error) error {
	leave, err := x.Admit()
	if err != nil {
		return err
	}
	defer leave()
	r.Conversation = x.withDefaults(r.Conversation)
	var t *turn.Turn
	err = x.atBench(func() (err error) {
		t, err = x.Model.Start(x.Request.Context(), r.Request)
		return err
	})
	if err != nil {
		return x.blame(err)
	}
	defer func() { x.Replies, x.seed = t.Close(), r.Sampling.Seed }()
	x.note(t.Notes)
	for event, err := range t.Events() {
		if err == nil {
			err = handle(event)
		}
		if err != nil {
			return x.blame(err)
		}
	}
	return nil
}

// Render returns the prompt that Generate would give a conversation, whether or not it fits the context.
func (x *Exchange) Render(c turn.Conversation) (rendered turn.Rendered, err error) {
	leave, err := x.Admit()
	if err != nil {
		return rendered, err
	}
	defer leave()
	var notes []turn.Note
	err = x.atBench(func() (err error) {
		rendered, notes, err = x.Model.Render(x.withDefaults(c))
		return err
	})
	x.note(notes)
	return rendered, err
}

func (x *Exchange) withDefaults(c turn.Conversation) turn.Conversation {
	if len(c.Messages) > 0 {
		c.Messages, c.DefaultKwargs = turn.WithSystem(x.Defaults.System, c.Messages), x.Defaults.Kwargs
	}
	return c
}

func (x *Exchange) note(notes []turn.Note) {
	for _, note := range notes {
		x.Notes.Add(x.ownName(note.Field), note.Reason)
	}
}

// Admit takes a place in the queue, and returns the function that gives it up.
func (x *Exchange) Admit() (leave func(), err error) {
	if x.leave != nil {
		return func() {}, nil
	}
	select {
	case x.Places <- struct{}{}:
		return func() { <-x.Places }, nil
	default:
		x.Header().Set("Retry-After", "1")
		return nil, Refuse(http.StatusTooManyRequests, "queue_full",
			fmt.Sprintf("the server has its limit of %d requests (--max-requests); try again shortly", cap(x.Places)))
	}
}

// blame finds why a request ended early: the client, the drain, or a lost device.
func (x *Exchange) blame(err error) error {
	if errors.Is(err, context.Canceled) {
		err = cmp.Or(context.Cause(x.Request.Context()), err)
	}
	if lost := x.Model.Health(); lost != nil && x.classify(err).Status == http.StatusInternalServerError {
		return Unavailable(lost)
	}
	return err
}

package turn

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/decode/engine"
)

// Kind says what an Event is.
type Kind uint8

// A choice's events are a Begin, then for each token any number of Reasoning, Text and Call and one Drawn, then an End.
const (
	Begin Kind = iota
	Reasoning
	Text
	Call  // a whole call, whose arguments are a JSON object
	Drawn // the token that settled the events since the last
	End
)

// Event is a step in the making of a reply.
type Event struct {
	Kind   Kind
	Choice int // the index of the reply; choices begin in order, and then their events mingle
	// Text is what Reasoning or Text adds. With Drawn it is the token's share of Reply.Text.
	Text  string
	Call  ToolCall
	Token Token
	Reply *Reply // the choice's, as far as it has got; its Result comes with the End
}

// Reply is one choice.
type Reply struct {
	// Result's Text is for a reader who wants one text: the reply as it was written, or if it is held to a schema,
	// without its reasoning. A reply in channels has no headers and calls there, and its reasoning in <think> tags.
	engine.Result
	Message        Message
	Prompt         []int32
	PromptLogprobs []Token  // if they were asked for: from the second token on
	Receipt        *Receipt // if one was asked for
	FirstToken     time.Duration

	reasoningTokens         int
	sharesPrompt, predicted bool
}

// FinishReason is OpenAI's: stop, length or tool_calls.
func (r *Reply) FinishReason() string {
	if len(r.Message.ToolCalls) > 0 && r.Finish == engine.Stop {
		return "tool_calls"
	}
	return string(r.Finish)
}

// Turn is a request that is being answered.
type Turn struct {
	Notes []Note

	plan    *plan
	choices []*choice
	started time.Time
	cancel  context.CancelFunc
}

// batch is what a choice has to tell at once.
type batch struct {
	events []Event
	err    error
}

// Events streams the choices, once. A failure is the last pair. However the loop ends, so do the replies.
func (t *Turn) Events() iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		batches, left := make(chan batch), make(chan struct{})
		var relays sync.WaitGroup
		defer func() {
			close(left)
			t.cancel()
			relays.Wait()
		}()
		var relay func(index int)
		relay = func(index int) {
			send := func(b batch) bool {
				select {
				case batches <- b:
					return true
				case <-left:
					return false
				}
			}
			defer func() { // a fault in one request must end no other
				if cause := recover(); cause != nil {
					send(batch{err: fmt.Errorf("internal error: %v", cause)})
				}
			}()
			c := t.choices[index]
			if !send(c.begin()) {
				return
			}
			if index+1 < len(t.choices) {
				relays.Go(func() { relay(index + 1) })
			}
			for token := range c.stream.Tokens() {
				if !send(c.read(token)) {
					return
				}
			}
			send(c.end())
		}
		relays.Go(func() { relay(0) })

		for open := len(t.choices); open > 0; {
			b := <-batches
			for _, event := range b.events {
				if event.Kind == End {
					open--
				}
				if !yield(event, nil) {
					return
				}
			}
			if b.err != nil {
				yield(Event{}, b.err)
				return
			}
		}
	}
}

// Close ends the replies that are under way, and returns them all as far as they got. It comes after any Events.
func (t *Turn) Close() (replies []*Reply) {
	t.cancel()
	for _, c := range t.choices {
		c.end()
		replies = append(replies, &c.reply)
	}
	return replies
}

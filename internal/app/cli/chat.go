package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/turn"
)

const chatHelp = `/clear starts afresh, /undo takes back the last turn, and /exit or Ctrl-D leaves.
Ctrl-C stops a reply. A line that ends in \ goes on in the next. To start a message with /word, type //word.`

// commandWord starts a message that looks like a command, or that would with one slash less. A path does not.
var commandWord = regexp.MustCompile(`^//?(\pL[\pL\d_-]*)(?:\s|$)`)

// isCommand leaves out the switches that Qwen and SmolLM read in a message.
func isCommand(message string) bool {
	match := commandWord.FindStringSubmatch(message)
	return match != nil && match[1] != "think" && match[1] != "no_think"
}

// conversation is the state of the chat command. Each turn sends all of it, and the engine finds the earlier turns in
// its cache.
type conversation struct {
	*app
	model    *turn.Model
	request  turn.Request
	messages []turn.Message
}

func (a *app) chat(ctx context.Context) (err error) {
	var first string
	if a.prompt.flag != "" {
		if first, err = a.readPrompt(ctx); err != nil {
			return err
		}
	}
	r, request, err := a.openForOne(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	if r.Template == nil {
		return fmt.Errorf("%s has no chat template; name one with --chat-template-file, or continue a text with run", r.Name)
	}
	c := &conversation{app: a, model: turn.NewModel(r), request: request}
	read, interactive := a.messageReader()
	if interactive {
		a.status(fmt.Sprintf("%s on %s\n%s", r.Name, r.Device(), chatHelp))
	}
	for message := first; ; {
		switch word := strings.TrimSpace(message); {
		case word == "":
		case word == "/exit" || word == "/quit" || word == "/bye":
			return nil
		case word == "/help" || word == "/?":
			a.status(chatHelp)
		case word == "/clear":
			c.messages = nil
		case word == "/undo":
			c.undo()
		case isCommand(word) && word[1] != '/':
			a.notef("there is no command %s, and nothing was sent\n%s", abridge(word), chatHelp)
		default:
			if isCommand(word) {
				message = word[1:]
			}
			err := c.answer(ctx, message)
			if interactive && errors.Is(err, turn.ErrContext) {
				a.notef("%v; /clear starts afresh", err)
			} else if err != nil {
				return err
			}
		}
		if calls := unanswered(c.messages); len(calls) > 0 {
			a.status("the next message is the result of " + calls[0].Name)
		}
		if message, err = read(ctx); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// undo goes back to before the user's last question.
func (c *conversation) undo() {
	for i, m := range slices.Backward(c.messages) {
		if c.messages = c.messages[:i]; m.Role == "user" {
			return
		}
	}
}

// unanswered returns the calls of the last reply that have no result yet.
func unanswered(messages []turn.Message) []turn.ToolCall {
	for i, m := range slices.Backward(messages) {
		if m.Role != "tool" {
			return m.ToolCalls[len(messages)-1-i:]
		}
	}
	return nil
}

// answer prints the reply to a message, or to the last result that the model is waiting for. What Ctrl-C cuts short
// stays in the conversation as far as it got.
func (c *conversation) answer(ctx context.Context, content string) error {
	request, message := c.request, turn.Message{Role: "user", Content: content}
	if calls := unanswered(c.messages); len(calls) > 0 {
		message.Role, message.ToolCallID = "tool", calls[0].ID
		if len(calls) > 1 {
			c.messages = append(c.messages, message)
			return nil
		}
		request.ChooseTools(string(turn.Auto)) // or a required call would never be followed by an answer
	}
	request.Messages = append(c.messages, message)

	replyCtx, stop := context.WithCancel(ctx)
	defer stop()
	c.stopReply.Store(&stop)
	defer c.stopReply.Store(nil)
	t, err := c.startTurn(replyCtx, c.model, request)
	if err != nil {
		return err
	}
	replies, err := c.printReplies(t)
	if stopped := errors.Is(err, context.Canceled) && ctx.Err() == nil; err != nil && !stopped {
		return err
	}
	if len(replies[0].Tokens) > 0 {
		c.printStats(replies[0])
		c.messages = append(request.Messages, replies[0].Message)
	}
	return c.writeReceipts(replies)
}

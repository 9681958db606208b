package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/text/chat"
)

const chatHelp = `/clear starts afresh, /undo takes back the last turn, and /exit or Ctrl-D leaves.
Ctrl-C stops a reply. A line that ends in \ goes on in the next.`

// conversation is the state of the chat command. Each turn sends all of it, and the engine finds the earlier turns in
// its cache.
type conversation struct {
	*app
	runner   *runner.Runner
	request  engine.Request
	messages []chat.Message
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
	request.Reply = true
	c := &conversation{app: a, runner: r, request: request}
	read, interactive := a.messageReader()
	if interactive {
		a.status(fmt.Sprintf("%s on %s\n%s", r.Name, r.Device(), chatHelp))
	}
	for message := first; ; {
		switch strings.TrimSpace(message) {
		case "":
		case "/exit", "/quit", "/bye":
			return nil
		case "/help", "/?":
			a.status(chatHelp)
		case "/clear":
			c.messages = nil
		case "/undo":
			c.messages = c.messages[:max(0, len(c.messages)-2)]
		default:
			err := c.answer(ctx, message)
			if interactive && errors.Is(err, engine.ErrContext) {
				a.notef("%v; /clear starts afresh", err)
			} else if err != nil {
				return err
			}
		}
		if message, err = read(ctx); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// answer prints the reply to a message. What Ctrl-C cuts short stays in the conversation as far as it got.
func (c *conversation) answer(ctx context.Context, content string) (err error) {
	replyCtx, stop := context.WithCancel(ctx)
	defer stop()
	c.stopReply.Store(&stop)
	defer c.stopReply.Store(nil)

	messages := append(c.messages, chat.Message{Role: "user", Content: content})
	prompt, err := c.encodeChat(c.runner, messages)
	if err != nil {
		return err
	}
	c.request.Prompt = prompt.Tokens
	var result engine.Result
	parser := c.runner.Template.NewParser(prompt, false)
	stream, err := c.runner.Submit(replyCtx, c.request)
	if err == nil {
		result, err = c.printReply(stream, parser)
	}
	if stopped := errors.Is(err, context.Canceled) && ctx.Err() == nil; err != nil && !stopped {
		return err
	}
	if len(result.Tokens) == 0 {
		return nil
	}
	c.printStats(result)
	// Templates treat the reasoning of earlier turns apart from their answers.
	parser.Flush()
	c.messages = append(messages, parser.Message())
	return nil
}

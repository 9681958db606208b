package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// run answers one prompt. It reads the prompt first, so that a mistake there costs no download.
func (a *app) run(ctx context.Context) (err error) {
	var text string
	var ids []int32
	if a.prompt.flag == "--prompt-ids" {
		ids, err = parseIDs(a.prompt.value)
	} else {
		text, err = a.readPrompt(ctx)
	}
	if err != nil {
		return err
	}
	if a.json && a.color {
		a.note("--color has no effect with --json")
	}
	if a.logprobs && !a.json {
		a.note("--logprobs has no effect without --json")
	}
	a.config.NoTemplate = a.raw || ids != nil
	r, request, err := a.openForOne(ctx)
	if err != nil {
		return err
	}
	defer r.Close()

	if err := r.CheckLength(len(text)); err != nil {
		return fmt.Errorf("%s: %w", a.prompt.name(), err)
	}
	request.Logprobs, request.Digest = a.logprobs && a.json, a.digest
	parser := chat.NewParser(chat.Format{}, chat.ParserOptions{})
	if request.Reply = !a.config.NoTemplate && r.Template != nil; request.Reply {
		prompt, err := a.encodeChat(r, []chat.Message{{Role: "user", Content: text}})
		if err != nil {
			return err
		}
		ids, parser = prompt.Tokens, r.Template.NewParser(prompt, false)
	} else {
		a.noteUnusedTemplateFlags()
		if ids == nil {
			ids = r.Tokenizer.Encode(text, tokenizer.Options{BOS: true, Control: true})
		}
	}
	request.Prompt = ids
	stream, err := r.Submit(ctx, request)
	if setting, ok := errors.AsType[*sample.SettingError](err); ok {
		return usageError{setting} // it names its own flag, and the prompt is not at fault
	} else if err != nil {
		return fmt.Errorf("%s: %w", a.prompt.name(), err)
	}
	if a.json {
		return a.printReport(stream, request, parser)
	}
	result, err := a.printReply(stream, parser)
	if err == nil && a.digest {
		a.status("logits_sha256 " + result.Digest)
	}
	if err == nil || errors.Is(err, context.Canceled) && len(result.Tokens) > 0 {
		a.printStats(result)
	}
	return err
}

// openForOne loads the model for a single user, and returns the request that the flags describe, less its prompt.
func (a *app) openForOne(ctx context.Context) (*runner.Runner, engine.Request, error) {
	request := engine.Request{MaxTokens: a.maxTokens, Sampling: a.sampling, Stop: a.stop}
	a.config.DraftCache = !a.noDraftCache
	r, err := runner.Open(ctx, a.config)
	if err != nil {
		return nil, request, err
	}
	if a.predict(r, &request); a.schema.text == "" {
		return r, request, nil
	}
	if request.Grammar, err = r.HoldTo(a.schema.text, !a.config.NoTemplate && r.Template != nil); err != nil {
		return nil, request, errors.Join(fmt.Errorf("%s: %w", a.schema.name, err), r.Close())
	}
	return r, request, nil
}

// encodeChat puts the system message before the others, and all through the template.
func (a *app) encodeChat(r *runner.Runner, messages []chat.Message) (chat.Prompt, error) {
	if a.system != nil {
		messages = append([]chat.Message{{Role: "system", Content: *a.system}}, messages...)
	}
	return r.Template.Encode(r.Tokenizer, chat.Request{Messages: messages, Kwargs: a.kwargs})
}

func (a *app) noteUnusedTemplateFlags() {
	reason := "the prompt is used as given"
	if !a.config.NoTemplate {
		reason = "the model has no chat template; name one with --chat-template-file"
	}
	if a.system != nil {
		a.note("-sys has no effect: " + reason)
	}
	if a.kwargs != nil {
		a.note("--chat-template-kwargs has no effect: " + reason)
	}
	if a.config.TemplateFile != "" {
		a.note("--chat-template-file has no effect: " + reason)
	}
}

// tokenize prints the ids of a text just as it is, line ends included.
func (a *app) tokenize(ctx context.Context) error {
	text, err := a.readText(ctx)
	if err != nil {
		return err
	}
	vocabulary, err := runner.OpenTokenizer(ctx, a.config)
	if err != nil {
		return err
	}
	ids := vocabulary.Encode(text, tokenizer.Options{BOS: !a.noBOS, Control: !a.noControl})
	return a.printJSON(append([]int32{}, ids...))
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// run answers one prompt. It reads the prompt first, so that a mistake there costs no download.
func (a *app) run(ctx context.Context) (err error) {
	var prompt turn.Prompt
	switch {
	case a.prompt.flag == "--prompt-ids":
		prompt.IDs, err = parseIDs(a.prompt.value)
	case a.prompt.flag != "" || a.request.Messages == nil:
		prompt.Text, err = a.readPrompt(ctx)
	}
	if err != nil {
		return err
	}
	a.noteUnreadStdin()
	if a.json && a.color {
		a.note("--color has no effect with --json")
	}
	if a.logprobs && !a.json {
		a.note("--logprobs has no effect without --json")
	}
	if a.request.PromptLogprobs && !a.json {
		a.note("--prompt-logprobs has no effect without --json")
	}
	a.config.NoTemplate = a.raw || prompt.IDs != nil
	needsTemplate := a.request.Messages != nil || a.request.Tools != nil || a.request.ToolChoice == turn.Required
	if needsTemplate && a.config.NoTemplate {
		return usagef("messages and tools go through the chat template; leave them out, or leave out --raw and --prompt-ids")
	}
	r, request, err := a.openForOne(ctx)
	if err != nil {
		return err
	}
	defer r.Close()

	request.Logprobs, request.PromptLogprobs, request.Digest = a.logprobs && a.json, request.PromptLogprobs && a.json, a.digest
	if !needsTemplate && (a.config.NoTemplate || r.Template == nil) {
		a.noteUnusedTemplateFlags()
		request.Prompts = []turn.Prompt{prompt}
	} else if prompt.Text != "" {
		request.Messages = append(request.Messages, turn.Message{Role: "user", Content: prompt.Text})
	}
	t, err := a.startTurn(ctx, turn.NewModel(r), request)
	if refusal, ok := errors.AsType[*turn.RequestError](err); ok && refusal.Field == "prompt" && len(prompt.Text)+len(prompt.IDs) > 0 {
		return fmt.Errorf("%s: %w", a.prompt.name(), err)
	} else if err != nil {
		return err
	}
	if a.json {
		if err := a.printReport(t, request); err != nil {
			return err
		}
		return a.writeReceipts(t.Close())
	}
	replies, err := a.printReplies(t)
	for _, reply := range replies {
		if err == nil && a.digest {
			a.status("logits_sha256 " + reply.Digest)
		}
		if err == nil || errors.Is(err, context.Canceled) && len(reply.Tokens) > 0 {
			a.printStats(reply)
		}
	}
	if err != nil {
		return err
	}
	return a.writeReceipts(replies)
}

// openForOne loads the model for a single user, and returns the request that the flags describe, less its prompt.
func (a *app) openForOne(ctx context.Context) (*runner.Runner, turn.Request, error) {
	request := a.request
	request.MaxTokens, request.Sampling, request.Stop, request.Kwargs = a.maxTokens, a.sampling, a.stop, a.kwargs
	request.Prediction, request.ToolChoice = a.prediction, cmp.Or(request.ToolChoice, turn.Auto)
	request.Receipt = a.receiptFile != ""
	if a.schema.text != "" {
		request.Schema = []byte(a.schema.text)
	}
	if a.prediction == nil && slices.Contains(a.config.Speculation.Kinds, draft.Prediction) {
		a.note("--spec-type prediction has no effect without --prediction")
	}
	if request.Tools == nil && (request.OneCall || request.ToolChoice == turn.None) {
		a.note("--tool-choice and --one-call have no effect without --tools")
	}
	if request.N > 1 { // the choices share their passes
		a.config.Parallel, a.config.Once = min(request.N, mostAtOnce), false
	}
	a.config.DraftCache, a.config.Anonymous = !a.noDraftCache, !request.Receipt
	r, err := runner.Open(ctx, a.config)
	if err == nil {
		request.Sampling = a.samplingFor(r)
	}
	return r, request, err
}

// mostAtOnce is the server's default too.
const mostAtOnce = 8

// startTurn adds the system message to a conversation, and says once what has no effect.
func (a *app) startTurn(ctx context.Context, model *turn.Model, request turn.Request) (*turn.Turn, error) {
	if request.Prompts == nil {
		request.Messages = turn.WithSystem(a.system, request.Messages)
	}
	t, err := model.Start(ctx, request)
	if setting, ok := errors.AsType[*turn.SettingError](err); ok {
		return nil, usageError{setting} // it names its own flag
	} else if err != nil {
		return nil, err
	}
	flags := map[string]string{"prediction": "--prediction", "response_format": a.schema.name}
	for _, note := range t.Notes {
		if !slices.Contains(a.noted, note) {
			a.noted = append(a.noted, note)
			a.notef("%s has no effect: %s", cmp.Or(flags[note.Field], note.Field), note.Reason)
		}
	}
	return t, nil
}

func (a *app) noteUnusedTemplateFlags() {
	reason := "the prompt is used as given"
	if !a.config.NoTemplate {
		reason = "the model has no chat template"
		a.note("the model has no chat template, so the prompt is continued as raw text; name one with --chat-template-file, or give --raw")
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
	a.noteUnreadStdin()
	vocabulary, err := runner.OpenTokenizer(ctx, a.config)
	if err != nil {
		return err
	}
	ids := vocabulary.Encode(a.prompt.after(text), tokenizer.Options{BOS: !a.noBOS, Control: !a.noControl})
	return a.printJSON(append([]int32{}, ids...))
}

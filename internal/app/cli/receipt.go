package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/app/receipt"
	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/server/openai"
	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/file/hub"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

// writeReceipts adds those of some replies to the file, which holds a list once there are several.
func (a *app) writeReceipts(replies []*turn.Reply) error {
	for _, reply := range replies {
		if reply.Receipt != nil { // one that was stopped has none
			a.receipts = append(a.receipts, reply.Receipt.String())
		}
	}
	text := strings.Join(a.receipts, ",\n")
	switch len(a.receipts) {
	case 0:
		return nil
	case 1:
	default:
		text = "[" + text + "]"
	}
	if err := os.WriteFile(a.receiptFile, []byte(text+"\n"), 0o666); err != nil {
		return fmt.Errorf("cannot write the receipt: %w", err)
	}
	return nil
}

// verify reads the receipts first, so that a damaged one costs no download. It prints nothing until they all hold.
func (a *app) verify(ctx context.Context) error {
	receipts, err := a.readReceipts(ctx)
	if err != nil {
		return err
	}
	if name := receipts[0].Model.Name; a.config.Model == "" && name != hub.DefaultModel {
		return usagef("name the model with -m; the receipt calls it %s", abridge(name))
	}
	a.config.Speculation.Kinds, a.config.Once = []draft.Kind{draft.None}, len(receipts) == 1
	a.config.NoTemplate = !slices.ContainsFunc(receipts, func(r *turn.Receipt) bool { return r.Model.Template != "" })
	if a.config.Context == 0 {
		for _, r := range receipts {
			a.config.Context = max(a.config.Context, len(r.PromptTokens)+max(len(r.Tokens), 1))
		}
	}
	r, err := runner.Open(ctx, a.config)
	if err != nil {
		return err
	}
	defer r.Close()

	model, replies := turn.NewModel(r), make([]*turn.Reply, len(receipts))
	for i := range receipts {
		if replies[i], err = model.Verify(ctx, receipts[i]); err != nil && len(receipts) > 1 {
			return fmt.Errorf("%s, receipt %d of %d: %w", a.receiptFile, i+1, len(receipts), err)
		} else if err != nil {
			return fmt.Errorf("%s: %w", a.receiptFile, err)
		}
	}
	for i, reply := range replies {
		if err := a.printVerified(r, receipts[i], reply); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) readReceipts(ctx context.Context) (receipts []*turn.Receipt, err error) {
	var data json.RawMessage
	if a.receiptFile == "-" {
		var text string
		if text, err = a.readText(ctx); err == nil {
			err = textfile.ParseJSON("stdin", text, &data)
		}
	} else {
		err = textfile.ReadJSON(a.receiptFile, &data)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: there is no such file; name a receipt, and the model after -m", a.receiptFile)
	} else if err != nil {
		return nil, fmt.Errorf("the receipt is damaged, or this is none: %w", err)
	}
	receipts, err = receipt.Read(data)
	for i := 0; err == nil && i < len(receipts); i++ {
		err = turn.CheckReceipt(receipts[i])
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.receiptFile, err)
	}
	return receipts, nil
}

// printVerified shows the prompt and the settings too, since with the right ones a model will say anything.
func (a *app) printVerified(model *runner.Runner, r *turn.Receipt, reply *turn.Reply) error {
	prompt := model.Tokenizer.Decode(r.PromptTokens, turn.DecodeOptions{Start: true, Control: true})
	if edits := r.Edits(); edits != nil {
		a.note("changed since the receipt was written, to no effect on the reply: " + strings.Join(edits, ", "))
	}
	defer a.status(fmt.Sprintf("verified on %s in %.2f s: %s gives these %d tokens with seed %d", model.Device(),
		reply.Stats.PromptTime.Seconds(), model.Name, len(r.Tokens), r.Seed))
	if a.json {
		return a.printJSON(map[string]any{"prompt": prompt, "text": reply.Text, "message": openai.NewMessage(reply.Message), "receipt": r})
	}
	a.status(fmt.Sprintf("prompt: %q\nsettings beside the defaults: %s", prompt, strings.Join(r.Unusual(), ", ")))
	p := printer{app: a, onTerminal: isTerminal(a.Stdout)}
	text, inParts := reply.Text, r.Settings.Tools != "" || r.Settings.Schema != ""
	if inParts {
		text = reply.Message.Content
	}
	if err := p.write(text, ""); err != nil {
		return err
	}
	return p.finish(reply, inParts)
}

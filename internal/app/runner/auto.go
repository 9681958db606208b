package runner

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

// autoDraft is the Config.Draft that asks for the known drafter.
const autoDraft = "auto"

// choosesDraft reports whether the loader is to find the draft. As with any name, what exists on disk wins.
func (l *loader) choosesDraft() bool {
	_, absent := os.Stat(autoDraft)
	return l.Draft == autoDraft && absent != nil
}

// addKnownDraft gives c the known drafter for its target, or says why not. Only a cancellation is an error.
func (l *loader) addKnownDraft(ctx context.Context, c *engine.Config) (err error) {
	if l.hasOwnDraft() {
		own, err := l.loadDraft(l.target.Checkpoint, draft.MTP, l.suffix, c.Tokenizer)
		if err == nil {
			l.Notice("-md auto: the model has its own MTP layer, and needs no other drafter")
			c.Draft, l.without = own, withoutMTP
			return nil
		}
		l.Notice(withoutMTP + err.Error())
	}
	known, found := findKnown(l.targetNames())
	l.without = "-md auto: going on without a draft: "
	switch kinds := l.Speculation.Kinds; {
	case !found:
		l.dropDraft(c, "no drafter is known for "+l.name)
	case kinds != nil && !slices.Contains(kinds, known.kind):
		l.dropDraft(c, fmt.Sprintf("the known drafter, %s, is of the kind %s, which --spec-type leaves out", known.draft, known.kind))
	default:
		spec := known.draft
		if known.kind != draft.Model || !l.narrows() {
			spec += ":Q8_0" // they are published in 16 bits, and a step is the faster for half the bytes
		}
		l.Notice("-md auto: using " + spec)
		if c.Draft, err = l.openDraft(ctx, spec, c.Tokenizer); err != nil && ctx.Err() == nil {
			l.dropDraft(c, err.Error())
			return nil
		}
	}
	return err
}

// targetNames lists what the user calls the target, and then what its files do.
func (l *loader) targetNames() []string {
	repository, _, _ := strings.Cut(l.name, ":")
	var title string
	if l.target.GGUF != nil {
		title, _ = l.target.GGUF.String("general.name")
	} else {
		config := struct {
			Name *string `json:"_name_or_path"`
		}{&title}
		_ = textfile.ReadJSON(filepath.Join(l.target.Folder, "config.json"), &config) // it is only a hint
	}
	return []string{repository, l.target.Name, title}
}

// dropDraft leaves c with the drafters that need no files.
func (l *loader) dropDraft(c *engine.Config, reason string) {
	l.Notice(l.without + reason)
	withoutNetwork(c)
}

func withoutNetwork(c *engine.Config) {
	c.Draft = nil
	if s := &c.Speculation; s.Kinds != nil {
		if s.Kinds = slices.DeleteFunc(slices.Clone(s.Kinds), draft.Kind.NeedsNetwork); len(s.Kinds) == 0 {
			s.Kinds = []draft.Kind{draft.None}
		}
	}
}

// start plans or loads an engine. If that fails with a draft that the user did not name, as for
// lack of memory, it tries without.
func start[T any](ctx context.Context, l *loader, c engine.Config, try func(engine.Config) (T, error)) (T, error) {
	result, err := try(c)
	if err == nil || c.Draft == nil || l.without == "" || ctx.Err() != nil {
		return result, err
	}
	reason := err.Error()
	withoutNetwork(&c)
	if result, err = try(c); err == nil { // or else the draft was not to blame
		l.Notice(l.without + reason)
	}
	return result, err
}

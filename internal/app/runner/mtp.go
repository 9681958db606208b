package runner

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
)

const withoutMTP = "going on without the model's MTP layer: "

// hasOwnDraft reports whether the target has an MTP layer that the settings for speculation use.
func (l *loader) hasOwnDraft() bool {
	return l.target.MTPLayers > 0 && (l.Speculation.Kinds == nil || l.namesMTP())
}

func (l *loader) namesMTP() bool { return slices.Contains(l.Speculation.Kinds, draft.MTP) }

// addOwnDraft gives c the target's MTP layer. Only one that --spec-type names has to load.
func (l *loader) addOwnDraft(c *engine.Config) (err error) {
	if c.Draft, err = l.loadDraft(l.target.Checkpoint, draft.MTP, l.suffix, c.Tokenizer); l.namesMTP() {
		return err
	}
	if l.without = withoutMTP; err != nil {
		l.dropDraft(c, err.Error())
	}
	return nil
}

// findOwnDraft does without -md. The backend was opened for no draft, so it is opened anew if flags place one.
func (l *loader) findOwnDraft(c *engine.Config) (err error) {
	if l.hasOwnDraft() {
		err = l.addOwnDraft(c)
	} else if l.namesMTP() {
		err = fmt.Errorf("--spec-type mtp: %s has no MTP layer; give an mtp-*.gguf or Gemma 4's assistant with -md", l.name)
	}
	_, flags := l.withoutDraft()
	switch {
	case err != nil || flags == nil:
		return err
	case c.Draft != nil:
		return l.openBackend(c, l.Device)
	}
	for _, flag := range flags {
		l.Notice(flag + " has no effect without a draft")
	}
	return nil
}

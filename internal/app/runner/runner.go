// Package runner takes a user's names for a model, a draft and devices to a
// running engine. The public API, the command line and the server all load through it.
//
// It is one of Lockstep's insides, with no compatibility promise.
package runner

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/file/hub"
	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Config says what to load, and where. Its zero value is the default model on the CPU.
type Config struct {
	Model, Draft string // a file, a folder or ORG/REPO[@REVISION], with an optional :SUFFIX; the draft may be "auto"
	TemplateFile string // in place of the model's chat template
	NoTemplate   bool   // leave the model's own unread, so that a broken one does no harm
	Offline      bool
	Anonymous    bool // leave the Identity and the Fingerprint empty, which saves hashing the weights

	// See engine.Config.
	Context, DraftContext, Batch, Parallel int
	Once                                   bool
	Speculation                            draft.Settings

	DraftCache bool // start from what the drafters have kept on disk, and add to it on closing

	Device device.Settings
	Open   device.Opener // nil is device.OpenCPU

	Notice   func(line string)
	Progress func(hub.Progress)
}

// Runner is an engine with what is needed to talk to it in text.
type Runner struct {
	*engine.Engine
	Name      string
	Revision  string // the hub's commit that it came from, if it did
	Tokenizer *tokenizer.Tokenizer
	Logits    int            // the model's number of them, which may differ from the tokenizer's size
	Template  *chat.Template // nil if the model has none
	Identity  Identity
	Advice    Advice
	Notice    func(line string)

	fingerprint string
	close       func() error
}

// Open downloads what is missing, loads it, and starts the engine.
func Open(ctx context.Context, config Config) (_ *Runner, err error) {
	l := newLoader(config)
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	parts, err := l.load(ctx)
	if err != nil {
		return nil, err
	}
	r := &Runner{Name: l.name, Tokenizer: parts.Tokenizer, Logits: parts.Target.Vocabulary, Notice: l.Notice}
	r.Revision, r.Advice = l.revision, adviceOf(l.target.Checkpoint)
	if r.Template, err = l.template(); err != nil {
		return nil, err
	}
	if config.DraftCache && !config.Speculation.Off() {
		parts.Archive = &draftCache{loader: l, model: parts.Target.Sketch()}
	}
	identify := l.identify(r)
	r.Engine, err = start(ctx, l, parts, func(c engine.Config) (*engine.Engine, error) { return engine.New(ctx, c) })
	if err == nil {
		err = identify(ctx)
	}
	if path := l.target.Changed(); path != "" { // which explains any other error too
		err = fmt.Errorf("%s: %w", path, mapped.ErrChanged)
	}
	if err != nil {
		if r.Engine != nil {
			r.Engine.Close()
		}
		return nil, err
	}
	r.close = sync.OnceValue(func() error { return errors.Join(r.Engine.Close(), l.close()) })
	return r, nil
}

// Plan describes the memory that Open would use. It reads only the files' headers.
func Plan(ctx context.Context, config Config) (string, error) {
	l := newLoader(config)
	defer l.close()
	parts, err := l.load(ctx)
	if err != nil {
		return "", err
	}
	return start(ctx, l, parts, engine.Plan)
}

// OpenTokenizer reads the model's tokenizer alone, so a file without weights will do.
func OpenTokenizer(ctx context.Context, config Config) (*tokenizer.Tokenizer, error) {
	l := newLoader(config)
	defer l.close()
	return l.tokenizerAlone(ctx)
}

// Close ends every request, and frees the model.
func (r *Runner) Close() error { return r.close() }

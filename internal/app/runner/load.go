package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/hub"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/ref/cpu"
)

// loader opens the files and devices of a Config, and remembers to close them.
type loader struct {
	Config
	name, suffix string // of the target
	revision     string
	hollow       bool   // it opens previews, in which only the headers are real
	draftFile    string // its whole path and its suffix, if there is one
	target       *model.File
	ownTemplate  *chat.Template // from TemplateFile
	backend      io.Closer      // or nil
	onCPU        bool
	closers      []io.Closer
	without      string // how to say that the run goes on without its draft, if it may
}

func newLoader(config Config) *loader {
	config.Model = cmp.Or(config.Model, hub.DefaultModel)
	if config.Open == nil {
		config.Open = device.OpenCPU
	}
	if config.Notice == nil {
		config.Notice = func(string) {}
	}
	config.Device.Notice = config.Notice
	return &loader{Config: config}
}

func (l *loader) close() (err error) {
	for _, closer := range slices.Backward(l.closers) {
		err = errors.Join(err, closer.Close())
	}
	return errors.Join(err, l.closeBackend())
}

// loadsDraft reports whether there is a draft, and the settings for speculation use it.
func (l *loader) loadsDraft() bool {
	kinds := l.Speculation.Kinds
	return l.Draft != "" && (kinds == nil || slices.ContainsFunc(kinds, draft.Kind.NeedsNetwork))
}

// readInputs finds the mistakes that show without the model.
func (l *loader) readInputs() (err error) {
	fromFiles := slices.DeleteFunc(slices.Clone(l.Speculation.Kinds), func(k draft.Kind) bool { return k == draft.MTP }) // which the model may have
	if err := (draft.Settings{Kinds: fromFiles}).RefuseNetworks(); err != nil && l.Draft == "" {
		return err
	}
	if l.loadsDraft() && !l.choosesDraft() {
		if err := hub.CheckName(l.Draft); err != nil {
			return err
		}
	}
	if l.TemplateFile != "" {
		l.ownTemplate, err = chat.ReadFile(l.TemplateFile)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("--chat-template-file %s: %w; check the path", l.TemplateFile, fs.ErrNotExist)
	}
	return err
}

// withoutDraft returns the devices without those of a draft, and the flags that gave those.
func (l *loader) withoutDraft() (s device.Settings, flags []string) {
	if s = l.Device; s.DraftDevice != "" {
		flags = append(flags, "--device-draft")
	}
	if s.DraftLayers != nil {
		flags = append(flags, "-ngld")
	}
	if s.DraftCPUExperts != nil {
		flags = append(flags, device.ExpertsFlag(*s.DraftCPUExperts, true))
	}
	s.DraftDevice, s.DraftLayers, s.DraftCPUExperts = "", nil, nil
	return s, flags
}

// openBackend gives c a backend, in place of any that it has.
func (l *loader) openBackend(c *engine.Config, s device.Settings) (err error) {
	if err := l.closeBackend(); err != nil {
		return err
	}
	if c.Backend, err = l.Open(s); err == nil {
		l.backend, _ = c.Backend.(io.Closer)
		l.onCPU = cpu.Is(c.Backend)
	}
	return err
}

func (l *loader) closeBackend() (err error) {
	if l.backend != nil {
		err, l.backend = l.backend.Close(), nil
	}
	return err
}

// load leaves the models to the last, so that no other mistake costs a download.
func (l *loader) load(ctx context.Context) (engine.Config, error) {
	c := engine.Config{
		Speculation: l.Speculation, Context: l.Context, DraftContext: l.DraftContext,
		Batch: l.Batch, Parallel: l.Parallel, Once: l.Once, Notice: l.Notice,
	}
	err := l.readInputs()
	if err != nil {
		return c, err
	}
	devices := l.Device
	if l.Draft == "" {
		devices, _ = l.withoutDraft()
	}
	if err := l.openBackend(&c, devices); err != nil {
		return c, err
	}

	location, err := hub.Resolve(ctx, l.Model, l.hubOptions(l.targetChecks()))
	if err != nil {
		return c, err
	}
	if l.target, c.Tokenizer, err = l.openModel(location); err != nil {
		return c, err
	}
	l.name, l.suffix, c.Target = cmp.Or(location.Name, l.target.Name), location.Suffix, l.target.Model
	l.revision = location.Revision
	for _, note := range slices.Concat(l.target.Notes, c.Tokenizer.Notes) {
		l.Notice(note)
	}

	switch {
	case l.loadsDraft() && l.choosesDraft():
		err = l.addKnownDraft(ctx, &c)
	case l.loadsDraft():
		c.Draft, err = l.openDraft(ctx, l.Draft, c.Tokenizer)
	case l.Draft != "":
		l.Notice("the draft is not loaded, since the settings for speculation leave it out")
	default:
		err = l.findOwnDraft(&c)
	}
	return c, err
}

func (l *loader) openModel(location hub.Location) (*model.File, *tokenizer.Tokenizer, error) {
	c, err := l.openCheckpoint(location.Path)
	if err != nil {
		return nil, nil, err
	}
	file, err := c.Load(location.Suffix)
	if err != nil {
		return nil, nil, cmp.Or(refuseHead(c, location.Path), err)
	}
	tok, err := tokenizerOf(file.Checkpoint)
	return file, tok, err
}

func tokenizerOf(c *model.Checkpoint) (*tokenizer.Tokenizer, error) {
	if c.GGUF != nil {
		return tokenizer.FromGGUF(c.GGUF)
	}
	return tokenizer.FromFolder(c.Folder)
}

func (l *loader) template() (*chat.Template, error) {
	switch {
	case l.ownTemplate != nil || l.NoTemplate:
		return l.ownTemplate, nil
	case l.target.GGUF != nil:
		return chat.FromGGUF(l.target.GGUF)
	}
	return chat.FromFolder(l.target.Folder)
}

func (l *loader) tokenizerAlone(ctx context.Context) (*tokenizer.Tokenizer, error) {
	location, err := hub.Resolve(ctx, l.Model, hub.Options{Offline: l.Offline, NoWeights: true, Progress: l.Progress, Notice: l.Notice})
	if err != nil {
		return nil, err
	}
	folder, path := model.FindTokenizer(location.Path)
	if folder != "" {
		return tokenizer.FromFolder(folder)
	}
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	l.closers = append(l.closers, file)
	tok, err := tokenizer.FromGGUF(file)
	if err != nil {
		return nil, err
	}
	for _, note := range tok.Notes {
		l.Notice(note)
	}
	return tok, nil
}

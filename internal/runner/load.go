package runner

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/lockstep/lockstep/internal/chat"
	"github.com/lockstep/lockstep/internal/device"
	"github.com/lockstep/lockstep/internal/draft"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/gguf"
	"github.com/lockstep/lockstep/internal/hub"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/tokenizer"
)

// loader opens the files and devices of a Config, and remembers to close them.
type loader struct {
	Config
	name    string
	target  *model.File
	closers []io.Closer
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
	return err
}

// load opens the devices first, so that a wrong name costs no download.
func (l *loader) load(ctx context.Context) (engine.Config, error) {
	c := engine.Config{
		Speculation: l.Speculation, Context: l.Context, DraftContext: l.DraftContext,
		Batch: l.Batch, Parallel: l.Parallel, Notice: l.Notice,
	}
	var err error
	if c.Backend, err = l.Open(l.Device); err != nil {
		return c, err
	}
	if closer, ok := c.Backend.(io.Closer); ok {
		l.closers = append(l.closers, closer)
	}

	location, err := l.resolve(ctx, l.Model)
	if err != nil {
		return c, err
	}
	if l.target, c.Tokenizer, err = l.openModel(location); err != nil {
		return c, err
	}
	l.name, c.Target = cmp.Or(location.Name, l.target.Name), l.target.Model

	if kinds := l.Speculation.Kinds; l.Draft != "" && kinds != nil && !slices.ContainsFunc(kinds, draft.Kind.NeedsNetwork) {
		l.Notice("the draft is not loaded, since the settings for speculation leave it out")
	} else if l.Draft != "" {
		c.Draft, err = l.openDraft(ctx, c.Tokenizer)
	}
	return c, err
}

func (l *loader) resolve(ctx context.Context, spec string) (hub.Location, error) {
	return hub.Resolve(ctx, spec, hub.Options{Offline: l.Offline, Progress: l.Progress})
}

func (l *loader) openModel(location hub.Location) (*model.File, *tokenizer.Tokenizer, error) {
	file, err := model.Open(location.Path, location.Suffix)
	if err != nil {
		return nil, nil, cmp.Or(refuseHead(location.Path), err)
	}
	l.closers = append(l.closers, file)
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
	case l.TemplateFile != "":
		return chat.ReadFile(l.TemplateFile)
	case l.target.GGUF != nil:
		return chat.FromGGUF(l.target.GGUF)
	}
	return chat.FromFolder(l.target.Folder)
}

func (l *loader) tokenizerAlone(ctx context.Context) (*tokenizer.Tokenizer, error) {
	location, err := l.resolve(ctx, l.Model)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(location.Path); err == nil && info.IsDir() {
		return tokenizer.FromFolder(location.Path)
	}
	file, err := gguf.Open(location.Path)
	if err != nil {
		return nil, err
	}
	l.closers = append(l.closers, file)
	return tokenizer.FromGGUF(file)
}

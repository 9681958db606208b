package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"

	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/file/hub"
	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

func (l *loader) hubOptions(checks *hub.Checks) hub.Options {
	return hub.Options{Offline: l.Offline, Checks: checks, Progress: l.Progress, Notice: l.Notice}
}

// rehearse runs a step of loading on a preview, with a loader that says nothing and keeps nothing.
func (l *loader) rehearse(step func(*loader, hub.Location) error) func(hub.Location) error {
	return func(preview hub.Location) error {
		twin := *l
		twin.hollow, twin.onCPU, twin.backend, twin.closers, twin.Notice = true, false, nil, nil, func(string) {}
		defer twin.close()
		return step(&twin, preview)
	}
}

func (l *loader) openCheckpoint(path string) (*model.Checkpoint, error) {
	c, err := model.OpenCheckpoint(path)
	if err != nil {
		return nil, err
	}
	if l.closers = append(l.closers, c); l.hollow {
		c.Hollow()
	}
	return c, nil
}

// headWords are what a head's config.json may have, and a model's seldom does.
var headWords = regexp.MustCompile(`(?i)eagle|medusa|dflash|dspark|assistant|specul|draft|_mtp"`)

// checkFolder leaves what looks like a head to the next check, since only its tensors can tell.
func checkFolder(folder string) error {
	if config, _ := textfile.Read(filepath.Join(folder, "config.json")); headWords.MatchString(config) {
		return nil
	}
	return model.CheckFolder(folder)
}

// targetChecks refuse a model from the hub before its weights are downloaded.
func (l *loader) targetChecks() *hub.Checks {
	return &hub.Checks{Folder: checkFolder, Headers: l.rehearse(func(twin *loader, preview hub.Location) (err error) {
		if twin.target, _, err = twin.openModel(preview); err == nil {
			_, err = twin.template()
		}
		return err
	})}
}

// draftChecks do the same for a draft. A head loads whatever model_type it claims, so its config.json alone proves nothing.
func (l *loader) draftChecks(target *tokenizer.Tokenizer) *hub.Checks {
	return &hub.Checks{Folder: func(string) error { return nil }, Headers: l.rehearse(func(twin *loader, preview hub.Location) error {
		_, err := twin.draftAt(preview, target)
		return err
	})}
}

// Pull downloads a model or a head unless it would not load, and returns where it is.
func Pull(ctx context.Context, config Config) (hub.Location, error) {
	l := newLoader(config)
	defer l.close()
	options := l.hubOptions(&hub.Checks{
		Folder: func(folder string) error {
			if tokenizers, _ := filepath.Glob(filepath.Join(folder, "tokenizer.*")); tokenizers == nil { // as with most heads
				return nil
			}
			return checkFolder(folder)
		},
		Headers: l.rehearse(func(twin *loader, preview hub.Location) error {
			_, err := twin.inspect(preview)
			return err
		}),
	})
	options.Latest = true
	location, err := hub.Resolve(ctx, l.Model, options)
	if err != nil {
		return location, err
	}
	if _, err := l.inspect(location); err != nil {
		return location, fmt.Errorf("%s is on this machine, but does not load: %w", cmp.Or(location.Name, location.Path), err)
	}
	return location, nil
}

// Locate downloads a model unless its weights would not load, and returns where it is. It need have no tokenizer.
func Locate(ctx context.Context, config Config) (hub.Location, error) {
	l := newLoader(config)
	weights := l.rehearse(func(twin *loader, preview hub.Location) error {
		c, err := twin.openCheckpoint(preview.Path)
		if err == nil {
			_, err = c.Load(preview.Suffix)
		}
		return err
	})
	return hub.Resolve(ctx, l.Model, l.hubOptions(&hub.Checks{Folder: checkFolder, Headers: weights}))
}

// Inspect reports whether a model loads, and reads no matrix. Of a head it tells only the kind, since the rest depends on its target.
func Inspect(location hub.Location) (head.Kind, error) {
	l := newLoader(Config{})
	defer l.close()
	return l.inspect(location)
}

func (l *loader) inspect(location hub.Location) (head.Kind, error) {
	_, _, err := l.openModel(location)
	if is, ok := errors.AsType[headError](err); ok {
		return is.kind, nil
	}
	return "", err
}

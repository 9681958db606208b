package runner

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/head"
	"github.com/lockstep/lockstep/internal/file/hub"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// openDraft loads a draft model or a head, of the kind that its files show
// unless the settings name only others.
func (l *loader) openDraft(ctx context.Context, spec string, target *tokenizer.Tokenizer) (draft.Network, error) {
	options := l.hubOptions(l.draftChecks(target))
	options.MTP = l.namesMTP()
	location, err := hub.Resolve(ctx, spec, options)
	if err != nil {
		return nil, err
	}
	return l.draftAt(location, target)
}

func (l *loader) draftAt(location hub.Location, target *tokenizer.Tokenizer) (draft.Network, error) {
	c, err := l.openCheckpoint(location.Path)
	if err != nil {
		return nil, err
	}
	whole, _ := filepath.Abs(location.Path) // it only tells timings apart
	l.draftFile = whole + ":" + location.Suffix

	shown, named := cmp.Or(draft.Kind(head.Detect(c)), draft.Model), l.Speculation.Kinds
	kind := shown
	if i := slices.IndexFunc(named, draft.Kind.NeedsNetwork); i >= 0 && !slices.Contains(named, shown) {
		kind = named[i]
	}
	network, err := l.loadDraft(c, kind, location.Suffix, target)
	if err != nil && kind != shown {
		return nil, fmt.Errorf("--spec-type %s does not match -md, whose kind is %s; use that, or auto (read as %s: %w)", kind, shown, kind, err)
	}
	if err == nil && l.namesMTP() && kind != draft.MTP {
		l.Notice(fmt.Sprintf("--spec-type mtp has no effect, since -md gives a drafter of the kind %s and only one is loaded", kind))
	}
	return network, err
}

func (l *loader) loadDraft(c *model.Checkpoint, kind draft.Kind, suffix string, target *tokenizer.Tokenizer) (draft.Network, error) {
	if kind != draft.Model {
		h, err := head.Load(c, head.Kind(kind), suffix, l.target.Model)
		if err != nil {
			return nil, err
		}
		return draft.NewHead(h, target, nil), nil
	}

	m, err := model.Load(c, suffix)
	if err != nil {
		return nil, err
	}
	if suffix == "" {
		l.narrow(m)
	}
	tok, err := tokenizerOf(c)
	if err != nil {
		return nil, err
	}
	decoder, overlap, err := draft.NewDecoder(m, tok, l.target.Model, target)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Path, err)
	}
	if overlap != "" {
		l.Notice(overlap)
	}
	return decoder, nil
}

// refuseHead explains why a model did not load, if that is because it is a head.
func refuseHead(c *model.Checkpoint, path string) error {
	if kind := head.Detect(c); kind == head.KindMTP || kind != "" && !c.Has("model.embed_tokens.weight") {
		return headError{path, kind}
	}
	return nil
}

type headError struct {
	path string
	kind head.Kind
}

func (e headError) Error() string {
	return fmt.Sprintf("%s is a draft head (%s), not a whole model; give it with -md, and its target with -m", e.path, e.kind)
}

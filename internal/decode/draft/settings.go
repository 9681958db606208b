package draft

import (
	"fmt"
	"slices"
	"strings"
)

// Kind names a drafter, as --spec-type spells it.
type Kind string

// The kinds of drafter. None turns speculation off.
const (
	None       Kind = "none"
	Model      Kind = "draft"
	Ngram      Kind = "ngram"
	Recycle    Kind = "recycle"
	Suffix     Kind = "suffix"
	Prediction Kind = "prediction"
	Grammar    Kind = "grammar"
	Medusa     Kind = "medusa"
	Eagle      Kind = "eagle"
	Eagle3     Kind = "eagle3"
	DFlash     Kind = "dflash"
	MTP        Kind = "mtp"
)

// NeedsNetwork reports whether the drafter has weights, from --model-draft or from the model's own files.
func (k Kind) NeedsNetwork() bool {
	return k == Model || k == Medusa || k == Eagle || k == Eagle3 || k == DFlash || k == MTP
}

// ParseKinds reads a list with commas, in our names or llama.cpp's. It returns nil for "auto".
func ParseKinds(list string) ([]Kind, error) {
	var kinds []Kind
	names := strings.Split(list, ",")
	for _, name := range names {
		kind := Kind(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "_", "-"))
		switch kind {
		case "auto", "", None:
			if len(names) > 1 {
				return nil, fmt.Errorf("--spec-type %s: list only drafters, or give auto or none alone", list)
			}
			if kind != None {
				return nil, nil
			}
		case Model, Ngram, Recycle, Suffix, Prediction, Grammar, Medusa, Eagle, Eagle3, DFlash, MTP:
		case "draft-simple":
			kind = Model
		case "draft-mtp":
			kind = MTP
		case "draft-eagle3":
			kind = Eagle3
		case "draft-dflash", "draft-dflash2", "draft-dspark":
			kind = DFlash
		case "ngram-mod":
			kind = Suffix
		case "ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-cache":
			kind = Ngram
		default:
			return nil, fmt.Errorf("--spec-type %s: no such drafter; use auto, none, draft, ngram, recycle, suffix, prediction, "+
				"medusa, eagle, eagle3, dflash or mtp", name)
		}
		if !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds, nil
}

// Settings bounds speculation. The zero value leaves everything to the controller.
type Settings struct {
	Kinds []Kind // the drafters to use; nil is all that are at hand
	Depth int    // the greatest depth of a tree
	Width int    // the most children of a node
	Fixed bool   // always draft that much, whatever it costs
}

// Off reports whether the settings ask for plain decoding.
func (s Settings) Off() bool { return slices.Contains(s.Kinds, None) }

// Validate refuses settings that mean nothing.
func (s Settings) Validate() error {
	switch {
	case s.Depth < 0:
		return fmt.Errorf("--draft %d: the depth cannot be negative", s.Depth)
	case s.Width < 0:
		return fmt.Errorf("--draft-width %d: the width cannot be negative", s.Width)
	}
	return nil
}

// RefuseNetworks is the error for settings that name a drafter from -md when there is none, or nil.
func (s Settings) RefuseNetworks() error {
	if i := slices.IndexFunc(s.Kinds, Kind.NeedsNetwork); i >= 0 {
		return fmt.Errorf("--spec-type %s needs a draft; name one with -md", s.Kinds[i])
	}
	return nil
}

// Limited returns the settings with no greater depth than the given one.
func (s Settings) Limited(depth int) Settings {
	if depth <= 0 {
		return Settings{Kinds: []Kind{None}}
	}
	if s.Depth == 0 || depth < s.Depth {
		s.Depth = depth
	}
	return s
}

const (
	freeDepth, freeWidth   = 64, 8
	fixedDepth, fixedWidth = 4, 1
)

// MaxWidth is all the rows of logits in a usual pass. Ranking a whole vocabulary as children would stall the round.
const MaxWidth = 64

func (s Settings) withDefaults() Settings {
	depth, width := freeDepth, freeWidth
	if s.Fixed {
		depth, width = fixedDepth, fixedWidth
	}
	if s.Depth == 0 {
		s.Depth = depth
	}
	if s.Width == 0 {
		s.Width = width
	}
	s.Width = min(s.Width, MaxWidth)
	return s
}

// Uses reports whether a request has a drafter. A fixed draft by a network is
// that network's alone unless others are named, so that its acceptance can be read off.
func (s Settings) Uses(kind Kind, haveNetwork bool) bool {
	switch {
	case s.Off():
		return false
	case s.Fixed && haveNetwork && s.Kinds == nil:
		return kind.NeedsNetwork()
	}
	return s.Kinds == nil || slices.Contains(s.Kinds, kind) || (kind == Grammar && !s.Fixed)
}

package receipt

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/sample"
)

// Checks let a failure be explained. A replay shows only that a draw came out otherwise, and not which of its inputs
// was changed. Anyone can make them anew, so they never decide whether a receipt holds.
type Checks struct {
	PromptTokens []byte `json:"prompt_tokens"` // each id modulo 251
	Settings     []byte `json:"settings"`      // two bytes of a hash of each and of the seed, in the order of their names
}

// Seal writes a receipt's checks.
func (r *Receipt) Seal() { r.Checks, _ = r.checks() }

func (r *Receipt) checks() (c Checks, names []string) {
	for _, id := range r.PromptTokens {
		c.PromptTokens = append(c.PromptTokens, byte(id%251))
	}
	settings := members(r.Settings)
	settings["seed"] = fmt.Append(nil, r.Seed)
	names = slices.Sorted(maps.Keys(settings))
	for _, name := range names {
		hash := sha256.Sum256(settings[name])
		c.Settings = append(c.Settings, hash[:2]...)
	}
	return c, names
}

// Edits names what has been changed in the prompt and the settings since the receipt was sealed.
func (r *Receipt) Edits() (edits []string) {
	now, names := r.checks()
	if then := r.Checks.PromptTokens; len(then) > 0 && !bytes.Equal(then, now.PromptTokens) {
		i := 0
		for i < min(len(then), len(now.PromptTokens)) && then[i] == now.PromptTokens[i] {
			i++
		}
		edits = append(edits, fmt.Sprintf("prompt_tokens at position %d", i))
	}
	for i, name := range names {
		if len(r.Checks.Settings) == len(now.Settings) && !bytes.Equal(r.Checks.Settings[2*i:][:2], now.Settings[2*i:][:2]) {
			edits = append(edits, "the setting "+name)
		}
	}
	return edits
}

// Unusual lists the settings that are not the defaults. A bias or a schema can make a model say anything.
func (r *Receipt) Unusual() (list []string) {
	settings, usual := members(r.Settings), NewSettings(sample.Defaults())
	usual.Kind, usual.Reasoning, usual.Header = r.Settings.Kind, r.Settings.Reasoning, r.Settings.Header
	defaults := members(usual)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if !bytes.Equal(settings[name], defaults[name]) {
			list = append(list, name+" "+string(settings[name]))
		}
	}
	return list
}

package model

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

// suppress follows the files' list of tokens that a sampler should never pick.
func (l *Loader) suppress(m *Model) {
	tokens, err := l.suppressedTokens()
	if Families[m.Architecture].NoSuppression {
		if len(tokens) > 0 {
			m.Notes = append(m.Notes, "the model's suppress_tokens is not applied; a logit bias can ban those tokens")
		}
		return
	}
	l.err = cmp.Or(l.err, err)
	for _, token := range tokens {
		if token >= 0 && token < m.Vocabulary { // no other can be drawn
			m.Suppressed = append(m.Suppressed, int32(token))
		}
	}
}

func (c *Checkpoint) suppressedTokens() ([]int, error) {
	if c.GGUF != nil {
		tokens, err := gguf.Or(c.GGUF.Ints, "tokenizer.ggml.suppress_tokens", nil)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.Path, err)
		}
		return tokens, nil
	}
	var generation struct {
		Tokens []int `json:"suppress_tokens"`
	}
	err := textfile.ReadJSON(filepath.Join(c.Folder, "generation_config.json"), &generation)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return generation.Tokens, err
}

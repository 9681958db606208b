package runner

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/decode/engine"
)

// CheckLength refuses a text of so many bytes that even the longest tokens could not fit it in the context. That
// takes no time, whereas tokenizing megabytes only to count them takes seconds.
func (r *Runner) CheckLength(bytes int) error {
	for id := range int32(r.Tokenizer.Size()) {
		if bytes <= len(r.Tokenizer.Piece(id))*r.Context() {
			return nil
		}
	}
	return fmt.Errorf("%w: its %d bytes are far more than %d tokens; shorten it", engine.ErrContext, bytes, r.Context())
}

package runner

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/lockstep/lockstep/ref"
)

// Identity names all of a model that a reply depends on. Each part is a hash, in 64 hex digits.
type Identity struct {
	Weights   string // with the settings of the pass
	Tokenizer string
	Template  string // empty if there is none, or it was left unread
}

// Hash is 64 hex digits that follow all three parts.
func (id Identity) Hash() string {
	return hashOf("lockstep model 1\n" + id.Weights + "\n" + id.Tokenizer + "\n" + id.Template + "\n")
}

func hashOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// Fingerprint names the model and the version of the arithmetic: all that a
// reply depends on besides its request.
func (r *Runner) Fingerprint() string {
	return fmt.Sprintf("lockstep-a%d-%s", ref.ArithmeticVersion, r.Identity.Hash()[:16])
}

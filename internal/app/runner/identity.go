package runner

import (
	"cmp"
	"context"
	"fmt"

	"github.com/lockstep/lockstep/internal/file/manifest"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// Identity names all of a model that a reply depends on. Each part is a hash, in
// 64 hex digits, that docs/identity.md defines.
type Identity struct {
	Weights   string // with the settings of the pass
	Tokenizer string
	Template  string // empty if there is none, or it was left unread
}

// Hash is 64 hex digits that follow all three parts.
func (id Identity) Hash() string {
	var m manifest.Manifest
	m.Text("weights", id.Weights)
	m.Text("tokenizer", id.Tokenizer)
	m.Text("template", id.Template)
	return m.Hash()
}

// Fingerprint names the model and the version of the arithmetic: all that a
// reply depends on besides its request.
func (r *Runner) Fingerprint() string { return r.fingerprint }

// identify comes before the weights are read, and returns what gives r its identity after that.
func (l *loader) identify(r *Runner) (finish func(context.Context) error) {
	if l.Anonymous {
		l.target.WatchTables()
		return func(context.Context) error { return nil }
	}
	weights, tokenizer := l.target.StartHashing(), make(chan string, 1)
	go func() { tokenizer <- r.Tokenizer.Hash() }()
	return func(ctx context.Context) (err error) {
		r.Identity = Identity{Tokenizer: <-tokenizer, Template: r.Template.Hash()}
		r.Identity.Weights, err = weights.Finish(ctx, cmp.Or(max(l.Device.Threads, 0), host.Threads()))
		r.fingerprint = fmt.Sprintf("lockstep-a%d-%s", ref.ArithmeticVersion, r.Identity.Hash()[:16])
		return err
	}
}

package hub

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// lock takes the kind of lock that huggingface_hub takes, which the system
// drops if its process dies. It calls waiting now and then until it has it.
func lock(ctx context.Context, path string, waiting func()) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	file := flock.New(path, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o664))
	for {
		locked, err := file.TryLock()
		if _, unopened := errors.AsType[*fs.PathError](err); unopened {
			return nil, err
		}
		// On a file system without locks a download goes ahead, guarded by its checksum alone.
		if err != nil || locked && isInPlace(file) {
			return func() { file.Close() }, nil
		}
		file.Close()
		waiting()
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// isInPlace reports whether the lock's last holder has left its file where it was.
func isInPlace(file *flock.Flock) bool {
	held, heldErr := file.Stat()
	named, namedErr := os.Stat(file.Path())
	return heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

var errLocked = errors.New("another program is downloading it; wait for that to end, or stop it")

// lockAll takes the locks of the given names in a folder, and waits for none.
func lockAll(folder string, names []string) (unlock func(), err error) {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	var held []func()
	unlock = func() {
		for _, release := range held {
			release()
		}
	}
	for _, name := range names {
		release, err := lock(noWait, filepath.Join(folder, name), func() {})
		if errors.Is(err, context.Canceled) {
			err = errLocked
		}
		if err != nil {
			unlock()
			return nil, err
		}
		held = append(held, release)
	}
	return unlock, nil
}

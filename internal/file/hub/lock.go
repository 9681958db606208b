package hub

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

// lock takes the kind of lock that huggingface_hub takes, which the system
// drops if its process dies. It calls waiting now and then until it has it.
func lock(ctx context.Context, path string, waiting func()) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	for {
		file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o664)
		if err != nil {
			return nil, err
		}
		if tryLock(file) && isAt(file, path) {
			return func() { file.Close() }, nil
		}
		file.Close()
		waiting()
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// isAt reports whether the lock's last holder has left its file in place.
func isAt(file *os.File, path string) bool {
	held, heldErr := file.Stat()
	named, namedErr := os.Stat(path)
	return heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

package hub

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// tryLock is false only if another holds the lock. On a file system without
// locks a download goes ahead, guarded by its checksum alone.
func tryLock(file *os.File) bool {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, &windows.Overlapped{})
	return !errors.Is(err, windows.ERROR_LOCK_VIOLATION)
}

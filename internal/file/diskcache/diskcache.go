// Package diskcache keeps what is slow to find out in the user's cache folder. The cache
// only saves time, so an entry that cannot be read, trusted or written is a miss.
//
// It is one of Lockstep's insides, with no compatibility promise.
package diskcache

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Folder is a part of the cache. Only its user can read it.
type Folder struct {
	Name      string // under the cache's root
	Size      int64  // of all its files, past which the oldest go
	EntrySize int64  // of the largest data that it reads
}

// Entry is the place of one piece of data.
type Entry struct {
	folder Folder
	path   string // empty if there is no cache folder
}

// Entry returns the place for a key, which has all that the data depends on, a version included.
func (f Folder) Entry(key ...any) Entry {
	root := os.Getenv("LOCKSTEP_CACHE")
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return Entry{}
		}
		root = filepath.Join(user, "lockstep")
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", key))
	return Entry{f, filepath.Join(root, f.Name, hex.EncodeToString(sum[:]))}
}

// checksum covers the entry's name too, so that no entry passes for another.
func (e Entry) checksum(data []byte) []byte {
	sum := sha256.New()
	sum.Write([]byte(filepath.Base(e.path)))
	sum.Write(data)
	return sum.Sum(nil)
}

// Load returns the data that was stored, or nil.
func (e Entry) Load() []byte {
	if info, err := os.Stat(e.path); err != nil || !info.Mode().IsRegular() || info.Size() > sha256.Size+e.folder.EntrySize {
		return nil
	}
	file, err := os.ReadFile(e.path)
	if err != nil || len(file) <= sha256.Size {
		return nil
	}
	sum, data := file[:sha256.Size], file[sha256.Size:]
	if !bytes.Equal(sum, e.checksum(data)) {
		return nil
	}
	return data
}

// Store replaces the entry in one step, so other processes never see part of it.
func (e Entry) Store(data []byte) {
	folder := filepath.Dir(e.path)
	if e.path == "" || len(data) == 0 || os.MkdirAll(folder, 0o700) != nil {
		return
	}
	file, err := os.CreateTemp(folder, "partial-*")
	if err != nil {
		return
	}
	_, err = file.Write(append(e.checksum(data), data...))
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), e.path) != nil {
		_ = os.Remove(file.Name())
	}
	trim(folder, e.folder.Size)
}

// trim keeps the newest files in a folder, as many as fit in a size.
func trim(folder string, size int64) {
	var files []fs.FileInfo
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if file, err := entry.Info(); err == nil { // or another process has removed it
			files = append(files, file)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		if size -= file.Size(); size < 0 {
			_ = os.Remove(filepath.Join(folder, file.Name()))
		}
	}
}

package driver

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

// CacheSize bounds the bytes of each API's entries. Every new driver, and every
// release that changes a kernel, leaves the old entries unused.
const CacheSize = 256 << 20

// A CacheEntry is the place on disk for one compiled kernel or one finding. The cache only
// saves time, so an entry that cannot be read, trusted or written is a miss.
type CacheEntry struct {
	path string // empty if there is no cache folder
}

// Cached returns the entry for a kernel on a device. Build is whatever else
// decides the compiler's output.
func Cached(info Info, build string, source KernelSource) CacheEntry {
	key := sha256.New()
	fmt.Fprintf(key, "%q %v %d %d %d %x %x", []string{info.Vendor, info.Name, info.DriverVersion, build, source.Name},
		source.Constants, len(source.Buffers), source.Params, source.GroupSize,
		sha256.Sum256(source.SPIRV), sha256.Sum256([]byte(source.OpenCL)))
	return entry(key.Sum(nil), "kernels", string(info.API))
}

// Remembered returns the entry for something that was found out about a device.
// The key starts with a name and a version, and has all that the finding depends on.
func Remembered(key ...any) CacheEntry {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", key))
	return entry(sum[:], "devices")
}

func entry(key []byte, folders ...string) CacheEntry {
	root := os.Getenv("LOCKSTEP_CACHE")
	if root == "" {
		user, err := os.UserCacheDir()
		if err != nil {
			return CacheEntry{}
		}
		root = filepath.Join(user, "lockstep")
	}
	return CacheEntry{filepath.Join(root, filepath.Join(folders...), hex.EncodeToString(key))}
}

// checksum covers the entry's name too, so that no kernel passes for another.
// Drivers trust the binaries they are given, and crash on damaged ones.
func (e CacheEntry) checksum(binary []byte) []byte {
	sum := sha256.Sum256(append([]byte(filepath.Base(e.path)), binary...))
	return sum[:]
}

// Load returns the binary that was stored, or nil.
func (e CacheEntry) Load() []byte {
	data, err := os.ReadFile(e.path)
	if err != nil || len(data) <= sha256.Size {
		return nil
	}
	sum, binary := data[:sha256.Size], data[sha256.Size:]
	if !bytes.Equal(sum, e.checksum(binary)) {
		return nil
	}
	return binary
}

// Store replaces the entry in one step, so other processes never see part of it.
func (e CacheEntry) Store(binary []byte) {
	folder := filepath.Dir(e.path)
	if e.path == "" || len(binary) == 0 || os.MkdirAll(folder, 0o700) != nil {
		return
	}
	file, err := os.CreateTemp(folder, "partial-*")
	if err != nil {
		return
	}
	_, err = file.Write(append(e.checksum(binary), binary...))
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), e.path) != nil {
		_ = os.Remove(file.Name())
	}
	trim(folder)
}

// trim keeps the newest files in a folder, as many as fit in CacheSize.
func trim(folder string) {
	var files []fs.FileInfo
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if file, err := entry.Info(); err == nil { // or another process has removed it
			files = append(files, file)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var size int64
	for _, file := range files {
		if size += file.Size(); size > CacheSize {
			_ = os.Remove(filepath.Join(folder, file.Name()))
		}
	}
}

package driver

import (
	"crypto/sha256"
	"path/filepath"

	"github.com/lockstep/lockstep/internal/file/diskcache"
)

// CacheSize bounds the bytes of each API's entries. Every new driver, and every
// release that changes a kernel, leaves the old entries unused.
const CacheSize = 256 << 20

// A CacheEntry is the place on disk for one compiled kernel or one finding. It is
// checksummed, since drivers trust the binaries they are given, and crash on damaged ones.
type CacheEntry = diskcache.Entry

// Cached returns the entry for a kernel on a device. Build is whatever else
// decides the compiler's output.
func Cached(info Info, build string, source KernelSource) CacheEntry {
	return folder("kernels", string(info.API)).Entry(info.Vendor, info.Name, info.DriverVersion, build, source.Name,
		source.Constants, len(source.Buffers), source.Params, source.GroupSize,
		sha256.Sum256(source.SPIRV), sha256.Sum256([]byte(source.OpenCL)))
}

// Remembered returns the entry for something that was found out about a device.
// The key starts with a name and a version, and has all that the finding depends on.
func Remembered(key ...any) CacheEntry { return folder("devices").Entry(key...) }

func folder(names ...string) diskcache.Folder {
	return diskcache.Folder{Name: filepath.Join(names...), Size: CacheSize, EntrySize: CacheSize}
}

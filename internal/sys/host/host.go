// Package host asks the operating system for memory, and about the limits that
// this process runs under. It is one of Lockstep's insides, with no
// compatibility promise.
package host

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// Threads is the number of threads that can run at once: the CPUs that the
// process may use, cut to its container's quota.
func Threads() int {
	// The runtime follows the quota too, but never goes below two.
	if quota := cpuQuota(); quota > 0 {
		return min(quota, runtime.GOMAXPROCS(0))
	}
	return runtime.GOMAXPROCS(0)
}

// Arena hands out zeroed memory that becomes resident only as it is touched,
// and that the garbage collector neither scans nor counts.
type Arena struct{ regions [][]byte }

// Allocate returns page-aligned memory. Dense memory, which will be touched
// from end to end, asks for huge pages.
func (a *Arena) Allocate(bytes int64, dense bool) ([]byte, error) {
	if int64(int(bytes)) != bytes {
		return nil, fmt.Errorf("cannot allocate %d bytes in a 32-bit program", bytes)
	}
	region, err := allocate(max(int(bytes), 1))
	if err != nil {
		return nil, fmt.Errorf("cannot allocate %d MiB (%w); choose a smaller model or a lower -c", bytes>>20, err)
	}
	if dense {
		wantHugePages(region)
	}
	a.regions = append(a.regions, region)
	return region[:bytes], nil
}

// Probe returns why so much could not be allocated now, or nil.
func Probe(bytes int64) error {
	var a Arena
	_, err := a.Allocate(bytes, false)
	return errors.Join(err, a.Free())
}

// Free gives back everything that the arena handed out.
func (a *Arena) Free() (err error) {
	for _, region := range a.regions {
		err = errors.Join(err, free(region))
	}
	a.regions = nil
	return err
}

// View sees memory as numbers, or as arrays of them.
func View[T any](memory []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/int(unsafe.Sizeof(*new(T))))
}

// Aligned returns zeros from the Go heap that start on a cache line.
func Aligned[T byte | uint16 | float32](count int) []T {
	const line = 64
	all := make([]T, count+line)
	skip := int(-uintptr(unsafe.Pointer(&all[0])) % line / unsafe.Sizeof(T(0)))
	return all[skip:][:count]
}

// Package dynlib loads a C library at run time and calls into it, without cgo
// except on Android. Where that cannot be done, every library is missing.
//
// It is one of Lockstep's insides, with no compatibility promise.
package dynlib

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// A Library is a loaded library. It is never unloaded: drivers leave threads behind.
type Library uintptr

// Find loads the library that an environment variable names, or else the first
// of the usual places that accept is content with. The error lists each place
// tried and why it would not do.
func Find[T any](variable string, places []string, accept func(Library) (T, error)) (found T, err error) {
	cure := "install your GPU's driver, or set " + variable + " to its library's path"
	if named := os.Getenv(variable); named != "" {
		places, cure = []string{named}, "correct "+variable+", or unset it to try the usual places"
	}
	noteSignals()
	defer RestoreSignals()

	var tried strings.Builder
	for _, place := range places {
		library, err := open(place)
		if err == nil {
			if found, err = accept(library); err == nil {
				return found, nil
			}
		}
		fmt.Fprintf(&tried, "\n  %s: %s", place, strings.TrimPrefix(err.Error(), place+": "))
	}
	return found, fmt.Errorf("%s. Tried:%s", cure, &tried)
}

// Resolve fills in the addresses that are still zero, and returns the names of
// those that lookup does not have.
func Resolve(lookup func(name string) uintptr, addresses map[string]*uintptr) (missing []string) {
	for name, address := range addresses {
		if *address == 0 {
			*address = lookup(name)
		}
		if *address == 0 {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	return missing
}

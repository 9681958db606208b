//go:build (amd64 || arm64) && (darwin || (linux && (cgo || !android)))

package dynlib

import "github.com/ebitengine/purego"

func open(path string) (Library, error) {
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	return Library(handle), err
}

// Symbol returns a function's address, or zero.
func (l Library) Symbol(name string) uintptr {
	address, _ := purego.Dlsym(uintptr(l), name)
	return address
}

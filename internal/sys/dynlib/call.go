//go:build (amd64 || arm64) && (windows || darwin || (linux && (cgo || !android)))

package dynlib

import "github.com/ebitengine/purego"

// Call calls a C function whose arguments and result are integers or pointers.
// A pointer converted in the call's own argument list stays valid until it
// returns; those inside what it points to go through Pins.
//
//go:uintptrescapes
func Call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}

// Callback returns a C function that calls a Go one. It is never freed.
func Callback(function any) uintptr {
	return purego.NewCallback(function)
}

//go:build !((amd64 || arm64) && (windows || darwin || (linux && (cgo || !android))))

package dynlib

import (
	"errors"
	"fmt"
	"runtime"
)

func open(string) (Library, error) {
	if runtime.GOOS == "android" && runtime.GOARCH == "arm64" {
		return 0, errors.New("on Android, only a build with CGO_ENABLED=1 can load drivers")
	}
	return 0, fmt.Errorf("drivers cannot be loaded on %s/%s", runtime.GOOS, runtime.GOARCH)
}

// Symbol finds nothing.
func (Library) Symbol(string) uintptr { return 0 }

// Call cannot be reached, since no library loads.
func Call(uintptr, ...uintptr) uintptr { panic("dynlib: no library is loaded") }

// Callback cannot be reached, since no library loads.
func Callback(any) uintptr { panic("dynlib: no library is loaded") }

//go:build amd64 || arm64

package dynlib

import (
	"path/filepath"

	"golang.org/x/sys/windows"
)

// open looks for a bare name beside the program and in the system's folder,
// never in the working directory, which may hold anybody's files.
func open(path string) (Library, error) {
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.Base(path) != path {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return 0, err
		}
		path, flags = absolute, flags|windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	handle, err := windows.LoadLibraryEx(path, 0, flags)
	return Library(handle), err
}

// Symbol returns a function's address, or zero.
func (l Library) Symbol(name string) uintptr {
	address, _ := windows.GetProcAddress(windows.Handle(l), name)
	return address
}

package dynlib

import (
	"bytes"
	"runtime"
	"unsafe"
)

// Pins holds Go memory in place while C follows pointers to it. Unpin when the call returns.
type Pins = runtime.Pinner

// Pin pins a value and returns it.
func Pin[T any](pins *Pins, value *T) *T {
	pins.Pin(value)
	return value
}

// PinSlice pins a slice and returns its first element, or nil if it has none.
func PinSlice[T any](pins *Pins, values []T) *T {
	if len(values) == 0 {
		return nil
	}
	return Pin(pins, &values[0])
}

// PinStrings returns a pinned array of pinned C strings.
func PinStrings(pins *Pins, texts ...string) **byte {
	pointers := make([]*byte, len(texts))
	for i, text := range texts {
		pointers[i] = Pin(pins, CString(text))
	}
	return PinSlice(pins, pointers)
}

// CString copies text and ends it with a zero.
func CString(text string) *byte {
	return &append([]byte(text), 0)[0]
}

// Text returns what precedes the first zero in a C array.
func Text(array []byte) string {
	text, _, _ := bytes.Cut(array, []byte{0})
	return string(text)
}

// GoString copies a C string.
func GoString(text *byte) string {
	length := 0
	for text != nil && *(*byte)(unsafe.Add(unsafe.Pointer(text), length)) != 0 {
		length++
	}
	return string(unsafe.Slice(text, length))
}

// Pointer converts the address of memory that C owns.
func Pointer(address uintptr) unsafe.Pointer {
	return *(*unsafe.Pointer)(unsafe.Pointer(&address))
}

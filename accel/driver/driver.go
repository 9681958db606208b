// Package driver is the contract between the GPU runtime and a graphics API,
// together with the little that the Vulkan and OpenCL drivers have in common.
//
// It is one of Lockstep's insides, with no compatibility promise.
package driver

import (
	"errors"
	"time"
)

// Errors that callers tell apart. Drivers wrap them with the failing call.
var (
	// ErrNoDriver means that the API's library, or any device under it, is missing.
	ErrNoDriver = errors.New("no driver found")
	// ErrOutOfMemory means that an allocation failed. The device is still usable.
	ErrOutOfMemory = errors.New("out of device memory")
	// ErrLost means that the device failed or timed out. Every later call
	// returns it too; objects must still be freed and the device closed.
	ErrLost = errors.New("device lost")
)

// A Driver finds and opens the devices of one API. It is safe for concurrent use.
type Driver interface {
	// API is the name that users give to --device.
	API() API
	// Devices lists the devices in the order that Open numbers them.
	Devices() ([]Info, error)
	// Open opens a device. Opening one twice gives two independent Devices.
	Open(index int, options Options) (Device, error)
}

// Options are the settings of an open device. The zero value suits users.
type Options struct {
	// Timeout bounds every wait once the device is open. Zero means a minute, or an hour on a software driver.
	Timeout time.Duration
	// Validate, if set, receives each message of the API's validation tools,
	// possibly from another thread. For Vulkan it also loads the validation layer.
	Validate func(message string)
}

// Patience returns how long a wait on a device of this kind may take.
func (o Options) Patience(kind Kind) time.Duration {
	switch {
	case o.Timeout > 0:
		return o.Timeout
	case kind == Software:
		return time.Hour
	}
	return time.Minute
}

// A Device runs kernels on one queue. It may be used from any goroutine, but
// by one at a time.
type Device interface {
	Info() Info

	// NewBuffer allocates size bytes, from 1 to Limits.MaxAlloc, with undefined contents.
	NewBuffer(size int64, memory Memory) (Buffer, error)
	// Write copies data into a buffer of any kind, after waiting for submitted
	// work. It is cheapest for an Upload buffer, and never holds more than
	// StagingSize bytes of host memory.
	Write(buffer Buffer, offset int64, data []byte) error
	// Read is the reverse of Write, and is cheapest from a Readback buffer.
	Read(buffer Buffer, offset int64, data []byte) error

	// NewKernel compiles a kernel, or loads it from the disk cache.
	NewKernel(source KernelSource) (Kernel, error)

	// Record prepares commands to be replayed. They act as if run one after
	// another: the driver places the barriers that their ranges call for.
	// A timed list is slower, and reports what each command took.
	Record(commands []Command, timed bool) (List, error)
	// Submit starts a list, as one submission, ordered after all earlier ones.
	// The same list may not be submitted again before a wait.
	Submit(list List) error
	// Wait returns once all submitted work is done, or with ErrLost when the timeout passes.
	Wait() error

	// Close releases the device, whose buffers, kernels and lists must have been freed.
	Close() error
}

// Memory says where a buffer lives. Kernels and copies can use every kind.
type Memory int

// The kinds of memory.
const (
	Local    Memory = iota // the device's own: weights, caches and scratch
	Upload                 // written by the host before each pass
	Readback               // read by the host after each pass
)

// StagingSize bounds the host memory that Write and Read use.
const StagingSize = 16 << 20

// A Buffer is device memory. Free it only when no list in flight uses it;
// the lists that name it may afterwards be freed, but not submitted.
type Buffer interface {
	Size() int64
	Free()
}

// A Kernel is compiled code. It has the same lifetime rule as a Buffer.
type Kernel interface {
	Free()
}

// A List is recorded commands. Free it only when it is not in flight.
type List interface {
	// Times gives what each command took in the last finished replay of a
	// timed list. It is nil for other lists, and where the device has no clock.
	Times() ([]time.Duration, error)
	Free()
}

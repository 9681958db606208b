// Package single runs programs on one GPU. It lays out their memory within the
// device's limits, turns their ops into kernel launches, and replays those.
// Sizes and offsets are in 32-bit words unless they say bytes.
//
// It is one of Lockstep's insides, with no compatibility promise.
package single

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
)

// Device is an open device with the kernels compiled for it so far. Its
// machines take turns.
type Device struct {
	Name string      // as --device spells it
	Info driver.Info // with the limits that the user set

	turn               sync.Mutex
	driver             driver.Device
	kernels            map[compilation]driver.Kernel
	plain, plainHalves bool
}

type compilation struct {
	kernel.Variant
	metal bool
}

// Usable says why the kernels cannot run within these limits, or returns nil.
func Usable(l driver.Limits) error {
	if l.GroupSize < kernel.GroupSize || l.LocalMemory < kernel.LocalMemory || l.Buffers < kernel.Buffers {
		return fmt.Errorf("it allows work-groups of %d, %d bytes of local memory and %d buffers a dispatch, and the kernels need %d, %d and %d",
			l.GroupSize, l.LocalMemory, l.Buffers, kernel.GroupSize, kernel.LocalMemory, kernel.Buffers)
	}
	if l.Memory == 0 {
		return errors.New("it has no free memory")
	}
	return nil
}

// New takes over an open device, to use it within caps.
func New(name string, device driver.Device, caps driver.Caps) *Device {
	info := device.Info()
	info.Limits = caps.Lower(info.Limits)
	return &Device{Name: name, Info: info, driver: device, kernels: map[compilation]driver.Kernel{}}
}

// Uncapped returns the limits that the driver itself reports.
func (d *Device) Uncapped() driver.Limits { return d.driver.Info().Limits }

// Simplify keeps a device that has failed a known answer to the plainest form
// of each kernel, and reports whether that is a change.
func (d *Device) Simplify() bool {
	d.turn.Lock()
	defer d.turn.Unlock()
	changed := !d.plain
	d.plain = true
	return changed
}

// DistrustHalves keeps the kernels from the device's own conversion of F16s. It must come before any model is loaded.
func (d *Device) DistrustHalves() { d.plainHalves = true }

// nativeHalves is 1 if the kernels may use the device's own conversion of F16s, which may flush subnormals.
func (d *Device) nativeHalves() int { return one(!d.plain && !d.plainHalves) }

// Close releases the device, after its machines have been closed.
func (d *Device) Close() error {
	d.turn.Lock()
	defer d.turn.Unlock()
	for _, compiled := range d.kernels {
		compiled.Free()
	}
	clear(d.kernels)
	return d.driver.Close()
}

func (d *Device) compiled(variant kernel.Variant) (driver.Kernel, error) {
	info := d.Info
	info.Metal = info.Metal && !d.plain
	key := compilation{variant, info.Metal}
	if compiled, ok := d.kernels[key]; ok {
		return compiled, nil
	}
	source, err := variant.Source(info)
	if err != nil {
		return nil, err
	}
	compiled, err := d.driver.NewKernel(source)
	if err != nil {
		return nil, fmt.Errorf("compiling the kernel %s: %w", variant.Name, err)
	}
	d.kernels[key] = compiled
	return compiled, nil
}

// bytesOf views words as the device sees them. Every supported host and device
// is little-endian.
func bytesOf[T uint32 | float32](words []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 4*len(words))
}

func floatsOf(words []uint32) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(words))), len(words))
}

// resized returns a slice of the given length, with any contents, in old's memory if it fits.
func resized[T any](old []T, length int) []T {
	if length > cap(old) {
		return make([]T, length)
	}
	return old[:length]
}

func over(n, unit int) int    { return (n + unit - 1) / unit }
func roundUp(n, unit int) int { return over(n, unit) * unit }

// Package opencl drives a GPU through OpenCL 1.2.
//
// It is one of Lockstep's insides, with no compatibility promise.
package opencl

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/cl"
)

// Driver is the driver.Driver for OpenCL.
type Driver struct{}

// API implements driver.Driver.
func (Driver) API() driver.API { return driver.OpenCL }

// Devices implements driver.Driver.
func (Driver) Devices() ([]driver.Info, error) {
	found, err := findDevices()
	var infos []driver.Info
	for _, p := range found {
		infos = append(infos, p.describe())
	}
	return infos, err
}

// Open implements driver.Driver.
func (Driver) Open(index int, options driver.Options) (driver.Device, error) {
	found, err := findDevices()
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= len(found) {
		return nil, fmt.Errorf("opencl:%d: no such device; the last is opencl:%d", index, len(found)-1)
	}
	device, err := openDevice(found[index], options)
	if err != nil {
		return nil, fmt.Errorf("opencl:%d: %w", index, err)
	}
	return device, nil
}

// discovery is serialized because some drivers start up on their first query, with no lock of their own.
var discovery sync.Mutex

func findDevices() ([]physical, error) {
	discovery.Lock()
	defer discovery.Unlock()
	found, err := dynlib.Find("LOCKSTEP_OPENCL_LIBRARY", places(runtime.GOOS), devicesOf)
	if err != nil {
		return nil, fmt.Errorf("opencl: %w: %w", driver.ErrNoDriver, err)
	}
	return found, nil
}

func places(system string) []string {
	switch system {
	case "windows":
		return []string{"OpenCL.dll"}
	case "darwin":
		return []string{"/System/Library/Frameworks/OpenCL.framework/OpenCL"}
	case "android": // where the vendor's folders lie outside the loader's path
		places := []string{"libOpenCL.so", "libGLES_mali.so"}
		for _, folder := range []string{"/vendor/lib64/", "/system/vendor/lib64/", "/system/lib64/"} {
			for _, name := range []string{"libOpenCL.so", "egl/libGLES_mali.so", "libGLES_mali.so", "libPVROCL.so"} {
				places = append(places, folder+name)
			}
		}
		return places
	}
	return []string{"libOpenCL.so.1", "libOpenCL.so", "libmali.so", "libGLES_mali.so"}
}

// devicesOf lists the devices, on every platform of a library, that can run our kernels.
func devicesOf(library dynlib.Library) ([]physical, error) {
	p := physical{cl: new(cl.Commands)}
	if missing := p.cl.Load(library.Symbol); len(missing) > 0 {
		return nil, fmt.Errorf("it has no %s, and OpenCL 1.2 is needed", missing[0])
	}
	var found []physical
	for _, p.platform = range enumerate(p.cl.GetPlatformIDs) {
		for _, p.id = range enumerate(func(capacity uint32, ids *cl.DeviceID, count *uint32) cl.Result {
			return p.cl.GetDeviceIDs(p.platform, cl.DeviceTypeAll, capacity, ids, count)
		}) {
			if p.usable() {
				found = append(found, p)
			}
		}
	}
	if len(found) == 0 {
		return nil, errors.New("it has no device with OpenCL 1.2 and a compiler")
	}
	return found, nil
}

// enumerate makes OpenCL's two calls: one for a list's length, one for the list.
func enumerate[T any, N uint32 | uintptr](call func(capacity N, items *T, count *N) cl.Result) []T {
	var count N
	if call(0, nil, &count) != cl.Success || count == 0 {
		return nil
	}
	items := make([]T, count)
	if call(count, &items[0], nil) != cl.Success {
		return nil
	}
	return items
}

// check turns a command's result into an error that callers can classify.
func check(command string, result cl.Result) error {
	switch result {
	case cl.Success:
		return nil
	case cl.MemObjectAllocationFailure, cl.OutOfHostMemory:
		return fmt.Errorf("%w: %s returned %v", driver.ErrOutOfMemory, command, result)
	}
	return fmt.Errorf("%s returned %v", command, result)
}

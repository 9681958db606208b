// Package vulkan drives a GPU through Vulkan 1.1's compute interface.
//
// It is one of Lockstep's insides, with no compatibility promise.
package vulkan

import (
	"fmt"
	"os"
	"runtime"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/vk"
)

// Driver is the driver.Driver for Vulkan.
type Driver struct{}

// API implements driver.Driver.
func (Driver) API() driver.API { return driver.Vulkan }

// Devices implements driver.Driver.
func (Driver) Devices() ([]driver.Info, error) {
	shared, err := findInstance()
	if err != nil {
		return nil, err
	}
	var infos []driver.Info
	for _, handle := range shared.devices {
		infos = append(infos, shared.describe(handle).info)
	}
	return infos, nil
}

// Open implements driver.Driver.
func (Driver) Open(index int, options driver.Options) (driver.Device, error) {
	instance, err := findInstance()
	if err != nil {
		return nil, err
	}
	if options.Validate == nil && os.Getenv("LOCKSTEP_VULKAN_VALIDATE") == "1" {
		options.Validate = func(message string) { fmt.Fprintln(os.Stderr, "vulkan:", message) }
	}
	if options.Validate != nil {
		if instance, err = newInstance(instance.library, options.Validate); err != nil {
			return nil, fmt.Errorf("vulkan: %w", err)
		}
	}
	device, err := openDevice(instance, index, options)
	if err != nil {
		instance.release()
		return nil, fmt.Errorf("vulkan:%d: %w", index, err)
	}
	return device, nil
}

func findInstance() (*instance, error) {
	configureLibraries()
	instance, err := dynlib.Find("LOCKSTEP_VULKAN_LIBRARY", places(runtime.GOOS), sharedInstance)
	if err != nil {
		return nil, fmt.Errorf("vulkan: %w: %w", driver.ErrNoDriver, err)
	}
	return instance, nil
}

func places(system string) []string {
	switch system {
	case "windows":
		return []string{"vulkan-1.dll"}
	case "darwin":
		return []string{
			"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib",
			"libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib", "/usr/local/lib/libMoltenVK.dylib",
		}
	case "android":
		return []string{"libvulkan.so", "/system/lib64/libvulkan.so", "libvulkan.so.1"}
	}
	return []string{"libvulkan.so.1", "libvulkan.so"}
}

// Results that the bindings leave out.
const (
	incomplete           vk.Result = 5
	errorMemoryMapFailed vk.Result = -5
)

// check turns a command's result into an error that callers can classify.
func check(command string, result vk.Result) error {
	switch result {
	case vk.Success:
		return nil
	case vk.ErrorOutOfDeviceMemory, vk.ErrorOutOfHostMemory, vk.ErrorTooManyObjects, errorMemoryMapFailed:
		return fmt.Errorf("%w: %s returned %v", driver.ErrOutOfMemory, command, result)
	case vk.ErrorDeviceLost:
		return fmt.Errorf("%w: %s returned %v", driver.ErrLost, command, result)
	}
	return fmt.Errorf("%s returned %v", command, result)
}

// created is the device's check for a command that makes a handle. One that fails
// may leave anything there, which must not be destroyed.
func created[Handle ~uint64 | ~uintptr](d *device, command string, result vk.Result, handle *Handle) error {
	if result != vk.Success {
		*handle = 0
	}
	return d.check(command, result)
}

// enumerate makes Vulkan's two calls: one for a list's length, one for the list,
// which may have grown in between.
func enumerate[T any](call func(count *uint32, items *T) vk.Result) []T {
	const attempts = 4
	for range attempts {
		var count uint32
		if call(&count, nil) != vk.Success || count == 0 {
			return nil
		}
		items := make([]T, count)
		if result := call(&count, &items[0]); result == vk.Success {
			return items[:count]
		} else if result != incomplete {
			return nil
		}
	}
	return nil
}

//go:build !linux && !windows

package host

// Yield does nothing, since Go has no call here that offers a thread's core to others.
func Yield() {}

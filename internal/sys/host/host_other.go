//go:build !linux && !darwin && !windows

package host

// Memory is zero, since this system's is unknown.
func Memory() int64 { return 0 }

// PeakMemory is zero, since this system's is unknown.
func PeakMemory() int64 { return 0 }

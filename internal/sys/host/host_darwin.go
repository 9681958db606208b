package host

import "golang.org/x/sys/unix"

// Memory is the size of the machine's memory, or zero if unknown.
func Memory() int64 {
	size, _ := unix.SysctlUint64("hw.memsize")
	return int64(size)
}

// PeakMemory is the most that this process has had resident, or zero if unknown.
func PeakMemory() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // it stays zero on failure
	return usage.Maxrss
}

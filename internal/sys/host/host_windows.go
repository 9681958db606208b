package host

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var kernel32 = windows.NewLazySystemDLL("kernel32.dll")

var switchToThread = kernel32.NewProc("SwitchToThread")

// Yield offers this thread's core to any other that waits for it.
func Yield() { _, _, _ = switchToThread.Call() } // it only tells whether there was one

func allocate(bytes int) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(bytes), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), bytes), nil
}

func free(region []byte) error {
	return windows.VirtualFree(uintptr(unsafe.Pointer(&region[0])), 0, windows.MEM_RELEASE)
}

// Memory is the size of the machine's memory, or zero if unknown.
func Memory() int64 {
	var status struct { // MEMORYSTATUSEX
		size, load uint32
		total      int64
		_          [6]uint64
	}
	status.size = uint32(unsafe.Sizeof(status))
	_, _, _ = kernel32.NewProc("GlobalMemoryStatusEx").Call(uintptr(unsafe.Pointer(&status))) // it stays zero on failure
	return status.total
}

// PeakMemory is the most that this process has had resident, or zero if unknown.
func PeakMemory() int64 {
	var counters struct { // PROCESS_MEMORY_COUNTERS
		size, faults uint32
		peak         uintptr
		_            [7]uintptr
	}
	_, _, _ = kernel32.NewProc("K32GetProcessMemoryInfo").Call(
		uintptr(windows.CurrentProcess()), uintptr(unsafe.Pointer(&counters)), unsafe.Sizeof(counters))
	return int64(counters.peak)
}

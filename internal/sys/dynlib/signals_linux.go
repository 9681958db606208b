//go:build amd64 || arm64

package dynlib

import (
	"sync"
	"syscall"
	"unsafe"
)

// action is the kernel's struct sigaction.
type action struct {
	handler, flags, restorer, mask uint64
}

const (
	defaultHandler = 0
	ignoreHandler  = 1
)

// original holds the actions from before any library was loaded. SIGFPE is
// left to PoCL, which needs it to survive a kernel's division by zero; Go
// tests its own divisors.
var original = sync.OnceValue(func() map[syscall.Signal]action {
	actions := map[syscall.Signal]action{}
	for signal := syscall.SIGHUP; signal <= syscall.SIGSYS; signal++ {
		if signal != syscall.SIGFPE && signal != syscall.SIGPROF {
			actions[signal] = swapAction(signal, nil)
		}
	}
	return actions
})

func noteSignals() { original() }

// RestoreSignals takes back the signals that a library has claimed. Drivers
// built on LLVM claim Ctrl-C and the faults that Go turns into panics when they
// first compile, so call it after anything that may have.
func RestoreSignals() {
	goHandler := original()[syscall.SIGSEGV].handler
	for signal, was := range original() {
		switch swapAction(signal, nil).handler {
		case was.handler, goHandler, defaultHandler, ignoreHandler: // untouched, or set by os/signal
		default:
			swapAction(signal, &was)
		}
	}
}

// swapAction returns a signal's action, and replaces it unless next is nil.
func swapAction(signal syscall.Signal, next *action) (previous action) {
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal),
		uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(&previous)), unsafe.Sizeof(previous.mask), 0, 0)
	return previous
}

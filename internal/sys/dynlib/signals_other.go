//go:build !(linux && (amd64 || arm64))

package dynlib

func noteSignals() {}

// RestoreSignals does nothing: the drivers known to claim signals are Linux's.
func RestoreSignals() {}

//go:build !linux

package host

func wantHugePages([]byte) {}

func cpuQuota() int { return 0 }

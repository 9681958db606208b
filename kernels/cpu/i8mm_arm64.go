//go:build !purego && !windows

package cpu

import "golang.org/x/sys/cpu"

var hasI8MM = cpu.ARM64.HasI8MM

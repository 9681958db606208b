//go:build !purego

package cpu

import "golang.org/x/sys/windows"

// Package cpu does not ask Windows about i8mm.
var hasI8MM = windows.IsProcessorFeaturePresent(windows.PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE)

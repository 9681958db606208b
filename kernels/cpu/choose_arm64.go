//go:build !purego

package cpu

import (
	"golang.org/x/sys/cpu"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// Supported lists the kernels that this CPU can run, the fastest first. Every arm64
// CPU has NEON. One without SDOT gets slower integer products, under the same name.
func Supported() []*tile.Kernels {
	switch {
	case cpu.ARM64.HasASIMDDP && hasI8MM:
		return []*tile.Kernels{i8mm, neon}
	case cpu.ARM64.HasASIMDDP:
		return []*tile.Kernels{neon}
	}
	renamed := *widening
	renamed.Name = neon.Name
	return []*tile.Kernels{&renamed}
}

//go:build !purego

package cpu

import (
	"golang.org/x/sys/cpu"

	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// Every CPU with AVX2 and FMA has F16C too.
var (
	hasAVX2     = cpu.X86.HasAVX2 && cpu.X86.HasFMA
	hasAVXVNNI  = hasAVX2 && cpu.X86.HasAVXVNNI
	hasAVX512BW = hasAVX2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL
	hasAVX512   = hasAVX512BW && cpu.X86.HasAVX512VNNI

	// hasVBMI is read by the AVX-512 kernels, which otherwise expand a grid as AVX2's do.
	hasVBMI = cpu.X86.HasAVX512VBMI
)

// Supported lists the kernels that this CPU can run, the fastest first.
func Supported() (supported []*tile.Kernels) {
	for _, tier := range []struct {
		*tile.Kernels
		runs bool
	}{{avx512, hasAVX512}, {avxvnni, hasAVXVNNI}, {avx512bw, hasAVX512BW}, {avx2, hasAVX2}} {
		if tier.runs {
			supported = append(supported, tier.Kernels)
		}
	}
	return supported
}

func skipBelow(x []float32, threshold float32) int {
	if !hasAVX2 {
		return 0
	}
	return skipBelowAVX2(x, threshold)
}

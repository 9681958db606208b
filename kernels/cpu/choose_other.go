//go:build purego || !(amd64 || arm64)

package cpu

import "github.com/lockstep/lockstep/internal/numeric/tile"

// Supported lists the kernels that this CPU can run: none, in this build.
func Supported() []*tile.Kernels { return nil }

func skipBelow([]float32, float32) int { return 0 }

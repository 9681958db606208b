//go:build !purego

package cpu

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"

	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
)

// The sets of kernels give the same bits, and two of them the same name, so only
// this test tells them apart. scripts/portable.sh reads its subtest's name.
func TestChoice(t *testing.T) {
	type kernel = func(*tile.Product)
	name, tiers, want := "widening", []string{"neon"}, []kernel{multiplyQ4_0x2Widening}
	if cpu.ARM64.HasASIMDDP {
		name, want = "sdot", []kernel{multiplyQ4_0x2SDOT}
		if hasI8MM {
			name, tiers, want = "i8mm", []string{"i8mm", "neon"}, []kernel{multiplyQ4_0x2I8MM, multiplyQ4_0x2SDOT}
		}
	}
	t.Run(name, func(t *testing.T) {
		require.Len(t, Supported(), len(tiers))
		for i, chosen := range Supported() {
			require.Equal(t, tiers[i], chosen.Name)
			require.Equal(t, reflect.ValueOf(want[i]).Pointer(), reflect.ValueOf(chosen.Multiply[quant.Q4_0][1]).Pointer())
			require.Contains(t, chosen.Pack, quant.Q4_0)
			require.Contains(t, chosen.Quantize, quant.Q4_0)
		}
	})
}

//go:build !purego

package cpu

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"

	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// Both sets of kernels give the same bits under the same name, so only this
// test tells them apart. scripts/portable.sh reads its subtest's name.
func TestChoice(t *testing.T) {
	name, want := "widening", multiplyQ4_0x1Widening
	if cpu.ARM64.HasASIMDDP {
		name, want = "sdot", multiplyQ4_0x1SDOT
	}
	t.Run(name, func(t *testing.T) {
		chosen := Supported()[0]
		require.Equal(t, "neon", chosen.Name)
		require.Equal(t, reflect.ValueOf(want).Pointer(), reflect.ValueOf(chosen.Multiply[quant.Q4_0][0]).Pointer())
	})
}

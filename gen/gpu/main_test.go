package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/kernels/gpu"
)

var committed = filepath.Join("..", "..", folder)

func TestCommittedKernelsAreCurrent(t *testing.T) {
	files, err := generate()
	require.NoError(t, err)
	entries, err := os.ReadDir(committed)
	require.NoError(t, err)
	require.Len(t, entries, len(files))
	for name, want := range files {
		got, err := os.ReadFile(filepath.Join(committed, name))
		require.NoError(t, err)
		assert.True(t, slices.Equal(want, got), "%s is stale; run go run ./gen/gpu", name)
	}
}

func modules(t *testing.T) []string {
	paths, err := filepath.Glob(filepath.Join(committed, "*.spv"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	return paths
}

func TestSPIRVIsValid(t *testing.T) {
	if _, err := exec.LookPath("spirv-val"); err != nil {
		need.Missing(t, "spirv-val is not installed")
	}
	knowsMatrices := !strings.Contains(validate(filepath.Join(committed, "multiplymatrix.rte.dot.spv")), "Invalid capability operand: 6022")
	for _, path := range modules(t) {
		if knowsMatrices || !strings.Contains(path, "matrix") {
			assert.Empty(t, validate(path), path)
		}
	}
	if !knowsMatrices {
		need.Missing(t, "this spirv-val is older than SPV_KHR_cooperative_matrix")
	}
}

// A driver gets only the code of a variant's own formats.
func TestPrunedSPIRVIsSmallAndValid(t *testing.T) {
	if _, err := exec.LookPath("spirv-val"); err != nil {
		need.Missing(t, "spirv-val is not installed")
	}
	for _, format := range []quant.Format{quant.F16, quant.Q4_K, quant.MXFP4, quant.IQ2_S} {
		for _, info := range []driver.Info{{API: driver.Vulkan}, {API: driver.Vulkan, Metal: true}} {
			source := func(formats int) []byte {
				source, err := gpu.Multiply{Formats: formats}.Launch(1).Variant.Source(info)
				require.NoError(t, err)
				return source.SPIRV
			}
			module, path := source(kernel.FormatBit(format)), filepath.Join(t.TempDir(), "pruned.spv")
			assert.Less(t, len(module), len(source(-1))/4, format)
			require.NoError(t, os.WriteFile(path, module, 0o600))
			assert.Empty(t, validate(path), format)
		}
	}
}

// validate returns spirv-val's complaints.
func validate(path string) string {
	output, err := exec.Command("spirv-val", "--target-env", "vulkan1.1", path).CombinedOutput()
	if err == nil {
		return ""
	}
	return fmt.Sprint(string(output), err)
}

// instructions reads a module without any of the printer's code. Each starts with its opcode.
func instructions(t *testing.T, path string) (all [][]uint32) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	words := make([]uint32, len(data)/4)
	_, err = binary.Decode(data, binary.LittleEndian, words)
	require.NoError(t, err)
	for words = words[5:]; len(words) > 0; words = words[words[0]>>16:] {
		all = append(all, append([]uint32{words[0] & 0xffff}, words[1:words[0]>>16]...))
	}
	return all
}

// Whatever gives a float must be exact, or else be an add, a subtraction, a
// product or an FMA that is marked NoContraction. For Metal it must be an FMA that is not.
func TestEveryFloatOperationIsPinned(t *testing.T) {
	const (
		extInst, executionMode, typeFloat, decorate = 12, 16, 22, 71
		constant, load, convert, bitcast, choose    = 43, 61, 111, 124, 169
		extract, typeVector                         = 81, 23
		add, subtract, multiply                     = 129, 131, 133
		least, most, fma                            = 37, 40, 50
		noContraction, roundingModeRTE              = 42, 4462
	)
	pinned := 0
	for _, path := range modules(t) {
		var float uint32
		metal := strings.Contains(path, ".metal.")
		marked, asksForRounding := map[uint32]bool{}, false
		for _, in := range instructions(t, path) {
			switch {
			case in[0] == executionMode:
				asksForRounding = asksForRounding || in[2] == roundingModeRTE && in[3] == 32
			case in[0] == decorate:
				marked[in[1]] = marked[in[1]] || in[2] == noContraction
			case in[0] == typeFloat:
				float = in[1]
			case float == 0 || len(in) < 3 || in[0] == typeVector || in[1] != float:
			case slices.Contains([]uint32{constant, load, convert, bitcast, choose, extract}, in[0]):
			case in[0] == extInst && (in[4] == least || in[4] == most):
			default:
				require.True(t, in[0] == add || in[0] == subtract || in[0] == multiply || in[0] == extInst && in[4] == fma, "%s has the instruction %v", path, in)
				require.True(t, marked[in[2]] != metal, "%s has the wrong NoContraction on %v", path, in)
				require.True(t, !metal || in[0] == extInst, "%s has the instruction %v", path, in)
				pinned++
			}
		}
		assert.Equal(t, strings.Contains(path, ".rte."), asksForRounding, path)
	}
	require.Greater(t, pinned, 1000)
}

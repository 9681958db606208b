package strict_test

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/conformance/strict"
)

func TestCodeThatOnlyASoftwareDriverWouldForgive(t *testing.T) {
	module := func(version uint32, instructions ...uint32) driver.KernelSource {
		code, err := binary.Append(nil, binary.LittleEndian, append([]uint32{0x07230203, version, 0, 9, 0}, instructions...))
		require.NoError(t, err)
		return driver.KernelSource{SPIRV: code}
	}
	const v13, capability, decorate, add, divide = 0x010300, 2<<16 | 17, 3<<16 | 71, 5<<16 | 129, 5<<16 | 136
	for _, c := range []struct {
		want     string // empty if it is allowed
		promises bool
		source   driver.KernelSource
	}{
		{"", true, module(v13, capability, 4467, capability, 6019, decorate, 7, 42, add, 1, 7, 2, 3)},
		{"capability 4467", false, module(v13, capability, 4467)},
		{"capability 6019", false, module(v13, capability, 6019)},
		{"capability 4464", true, module(v13, capability, 4464)},
		{"lacks NoContraction", true, module(v13, decorate, 8, 42, add, 1, 7, 2, 3)},
		{"divides floats", true, module(v13, divide, 1, 7, 2, 3)},
		{"newer than", true, module(0x010400)},
		{"cut short", true, module(v13, add, 1)},
		{"FP_CONTRACT", true, driver.KernelSource{OpenCL: "float x;"}},
		{"", true, driver.KernelSource{OpenCL: "#pragma OPENCL FP_CONTRACT OFF\nfloat x;"}},
	} {
		info := small
		if info.API = driver.Vulkan; c.source.SPIRV == nil {
			info.API = driver.OpenCL
		}
		info.RoundsToNearest, info.Limits.Dot = c.promises, c.promises
		c.source.GroupSize, c.source.Buffers = 1, make([]driver.Access, 1)
		if _, err := strict.Wrap(strict.Null(info), driver.Caps{}).NewKernel(c.source); c.want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorIs(t, err, strict.ErrBreach, c.want)
			assert.ErrorContains(t, err, c.want)
		}
	}
}

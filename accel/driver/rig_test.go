package driver_test

import (
	_ "embed"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/opencl"
	"github.com/lockstep/lockstep/accel/vulkan"
	"github.com/lockstep/lockstep/conformance/strict"
	"github.com/lockstep/lockstep/internal/testing/need"
)

//go:generate glslangValidator --quiet --target-env vulkan1.1 -g0 -o testdata/mix.spv testdata/mix.comp

var (
	//go:embed testdata/mix.spv
	mixSPIRV []byte
	//go:embed testdata/mix.cl
	mixOpenCL string

	drivers = []driver.Driver{vulkan.Driver{}, opencl.Driver{}}
)

const groupSize = 32

// mixSource is a kernel that sets to[i] to from[i]*scale + add, some rounds over.
func mixSource(scale uint32) driver.KernelSource {
	return driver.KernelSource{
		Name: "mix_words", SPIRV: mixSPIRV, OpenCL: mixOpenCL,
		Constants: []uint32{groupSize, scale},
		Buffers:   []driver.Access{driver.ReadOnly, driver.ReadWrite},
		Params:    3, GroupSize: groupSize,
	}
}

// mix dispatches one round of a mix kernel over a whole range.
func mix(kernel driver.Kernel, from, to driver.Range, add uint32) driver.Dispatch {
	count := int(to.Size / 4)
	return driver.Dispatch{
		Kernel: kernel, Buffers: []driver.Range{from, to},
		Params: []uint32{uint32(count), add, 1},
		Groups: [3]int{(count + groupSize - 1) / groupSize, 1, 1},
	}
}

// eachDriver runs a test on each API, with an empty kernel cache.
func eachDriver(t *testing.T, test func(t *testing.T, api driver.Driver)) {
	for _, api := range drivers {
		t.Run(string(api.API()), func(t *testing.T) {
			t.Setenv("LOCKSTEP_CACHE", t.TempDir())
			test(t, api)
		})
	}
}

// A rig is an open device whose objects are freed when the test ends.
type rig struct {
	driver.Device
	t *testing.T
}

func open(t *testing.T, api driver.Driver, options driver.Options) rig {
	device, err := api.Open(0, options)
	if err != nil {
		need.Missing(t, err.Error())
	}
	checked := strict.Wrap(device, driver.Caps{})
	t.Cleanup(func() {
		assert.NoError(t, checked.Close())
		assert.NoError(t, checked.Err())
	})
	return rig{checked, t}
}

// openValidated opens a device on which any message fails the test.
func openValidated(t *testing.T, api driver.Driver) rig {
	return open(t, api, driver.Options{Validate: func(message string) { t.Error(message) }})
}

func (r rig) buffer(size int64, memory driver.Memory) driver.Range {
	buffer, err := r.NewBuffer(size, memory)
	require.NoError(r.t, err)
	r.t.Cleanup(buffer.Free)
	return driver.Whole(buffer)
}

func (r rig) kernel(source driver.KernelSource) driver.Kernel {
	kernel, err := r.NewKernel(source)
	require.NoError(r.t, err)
	r.t.Cleanup(kernel.Free)
	return kernel
}

func (r rig) record(timed bool, commands ...driver.Command) driver.List {
	list, err := r.Record(commands, timed)
	require.NoError(r.t, err)
	r.t.Cleanup(list.Free)
	return list
}

func (r rig) run(commands ...driver.Command) {
	require.NoError(r.t, r.Submit(r.record(false, commands...)))
	require.NoError(r.t, r.Wait())
}

func (r rig) write(to driver.Range, words ...uint32) {
	data, err := binary.Append(nil, binary.LittleEndian, words)
	require.NoError(r.t, err)
	require.NoError(r.t, r.Write(to.Buffer, to.Offset, data))
}

func (r rig) read(from driver.Range) []uint32 {
	data, words := make([]byte, from.Size), make([]uint32, from.Size/4)
	require.NoError(r.t, r.Read(from.Buffer, from.Offset, data))
	_, err := binary.Decode(data, binary.LittleEndian, words)
	require.NoError(r.t, err)
	return words
}

// compute builds a kernel and checks one dispatch of it.
func (r rig) compute(scale uint32) {
	from, to := r.buffer(12, driver.Upload), r.buffer(12, driver.Readback)
	r.write(from, 1, 2, 3)
	r.run(mix(r.kernel(mixSource(scale)), from, to, 1))
	assert.Equal(r.t, []uint32{scale + 1, 2*scale + 1, 3*scale + 1}, r.read(to))
}

func part(whole driver.Range, offset, size int64) driver.Range {
	return driver.Range{Buffer: whole.Buffer, Offset: whole.Offset + offset, Size: size}
}

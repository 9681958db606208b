package strict_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/conformance/strict"
)

var small = driver.Info{Limits: driver.Limits{
	Memory: 1000, MaxAlloc: 600, MaxBinding: 256, Alignment: 16,
	MaxGroups: [3]int{8, 4, 2}, GroupSize: 64, LocalMemory: 128, Buffers: 2,
}}

// A scene is a device with one of everything, each at its limit.
type scene struct {
	*strict.Device
	buffer   driver.Buffer
	source   driver.KernelSource
	dispatch driver.Dispatch
	list     driver.List
}

func newScene(t *testing.T) *scene {
	s := &scene{Device: strict.Wrap(strict.Null(small), driver.Caps{})}
	var err error
	s.buffer, err = s.NewBuffer(600, driver.Local)
	require.NoError(t, err)
	s.source = driver.KernelSource{Name: "k", Buffers: make([]driver.Access, 2), Params: 1, GroupSize: 64, LocalMemory: 128}
	s.dispatch = driver.Dispatch{Buffers: []driver.Range{s.at(0, 256), s.at(592, 8)}, Params: []uint32{0}, Groups: [3]int{8, 4, 2}}
	s.dispatch.Kernel, err = s.NewKernel(s.source)
	require.NoError(t, err)
	s.list, err = s.Record([]driver.Command{s.dispatch, s.dispatch, driver.Copy{From: s.at(0, 3), To: s.at(3, 3)}}, false)
	require.NoError(t, err)
	return s
}

func (s *scene) at(offset, size int64) driver.Range {
	return driver.Range{Buffer: s.buffer, Offset: offset, Size: size}
}

// These discard their errors, as careless code would.
func (s *scene) allocate(size int64)     { _, _ = s.NewBuffer(size, driver.Local) }
func (s *scene) compile()                { _, _ = s.NewKernel(s.source) }
func (s *scene) record(c driver.Command) { _, _ = s.Record([]driver.Command{c}, false) }
func (s *scene) submit()                 { _ = s.Submit(s.list) }

func (s *scene) close() error {
	s.buffer.Free()
	s.dispatch.Kernel.Free()
	s.list.Free()
	return s.Close()
}

func TestCounts(t *testing.T) {
	s := newScene(t)
	for range 2 {
		require.NoError(t, cmp.Or(s.Write(s.buffer, 0, []byte{1}), s.Submit(s.list), s.Read(s.buffer, 599, []byte{0})))
	}
	assert.Equal(t, 3, s.Counts().Live)
	require.NoError(t, s.close())
	assert.NoError(t, s.Err())
	assert.Equal(t, strict.Counts{Calls: 9, Submissions: 2, Dispatches: 4, Copies: 2, Reads: 2, Writes: 2, Kernels: 1, PeakMemory: 600}, s.Counts())
}

func TestBreaches(t *testing.T) {
	for _, c := range []struct {
		want string
		act  func(s *scene)
	}{
		{"a buffer of 0 bytes", func(s *scene) { s.allocate(0) }},
		{"a buffer of 601 bytes", func(s *scene) { s.allocate(601) }},
		{"memory in use is 1001", func(s *scene) { s.allocate(401) }},
		{"outside a buffer", func(s *scene) { _ = s.Write(s.buffer, 599, []byte{1, 2}) }},
		{"work-group size is 65", func(s *scene) { s.source.GroupSize++; s.compile() }},
		{"local memory is 129", func(s *scene) { s.source.LocalMemory++; s.compile() }},
		{"buffers is 3", func(s *scene) { s.source.Buffers = make([]driver.Access, 3); s.compile() }},
		{"parameters is 33", func(s *scene) { s.source.Params = 33; s.compile() }},
		{"parameters is 0", func(s *scene) { s.dispatch.Params = nil; s.record(s.dispatch) }},
		{"buffers is 0", func(s *scene) { s.dispatch.Buffers = nil; s.record(s.dispatch) }},
		{"along x is 0", func(s *scene) { s.dispatch.Groups[0] = 0; s.record(s.dispatch) }},
		{"along z is 3", func(s *scene) { s.dispatch.Groups[2]++; s.record(s.dispatch) }},
		{"size is 257", func(s *scene) { s.dispatch.Buffers[0].Size++; s.record(s.dispatch) }},
		{"size is 0", func(s *scene) { s.dispatch.Buffers[0].Size = 0; s.record(s.dispatch) }},
		{"not a multiple of 16", func(s *scene) { s.dispatch.Buffers[0].Offset = 8; s.record(s.dispatch) }},
		{"buffer 1: 9 bytes at offset 592", func(s *scene) { s.dispatch.Buffers[1].Size++; s.record(s.dispatch) }},
		{"ends inside a word", func(s *scene) { s.dispatch.Buffers[0].Size = 6; s.record(s.dispatch) }},
		{"overlaps buffer 1 in part", func(s *scene) { s.dispatch.Buffers[1] = s.at(16, 8); s.record(s.dispatch) }},
		{"the buffer is nil", func(s *scene) { s.dispatch.Buffers[1].Buffer = nil; s.record(s.dispatch) }},
		{"belongs to another device", func(s *scene) { s.record(newScene(t).dispatch) }},
		{"overlap", func(s *scene) { s.record(driver.Copy{From: s.at(0, 4), To: s.at(3, 4)}) }},
		{"copies 4 bytes to a range of 5", func(s *scene) { s.record(driver.Copy{From: s.at(0, 4), To: s.at(4, 5)}) }},
		{"Free: a buffer of 600 bytes is in flight", func(s *scene) { s.submit(); s.buffer.Free() }},
		{"Free: kernel k is in flight", func(s *scene) { s.submit(); s.dispatch.Kernel.Free() }},
		{"Free: a list of 3 commands is in flight", func(s *scene) { s.submit(); s.list.Free() }},
		{"already in flight", func(s *scene) { s.submit(); s.submit() }},
		{"Submit: a buffer of 600 bytes has been freed", func(s *scene) { s.buffer.Free(); s.submit() }},
		{"Submit: a list of 3 commands has been freed", func(s *scene) { s.list.Free(); s.submit() }},
		{"kernel k has been freed", func(s *scene) { s.dispatch.Kernel.Free(); s.record(s.dispatch) }},
		{"Read: a buffer of 600 bytes has been freed", func(s *scene) { s.buffer.Free(); _ = s.Read(s.buffer, 0, []byte{0}) }},
		{"Free: a buffer of 600 bytes has been freed", func(s *scene) { s.buffer.Free(); s.buffer.Free() }},
		{"3 objects leaked, holding 600 bytes", func(s *scene) { _ = s.Close() }},
		{"the device is closed", func(s *scene) { _ = s.close(); s.allocate(1) }},
	} {
		s := newScene(t)
		c.act(s)
		assert.ErrorIs(t, s.Err(), strict.ErrBreach, c.want)
		assert.ErrorContains(t, s.Err(), c.want)
	}
}

func TestInjectedErrors(t *testing.T) {
	s := newScene(t)
	s.FailAt(2, driver.ErrOutOfMemory)
	assert.NoError(t, s.Wait())
	assert.ErrorIs(t, s.Submit(s.list), driver.ErrOutOfMemory)
	assert.NoError(t, s.Submit(s.list))

	s.FailAt(1, driver.ErrLost)
	assert.ErrorIs(t, s.Wait(), driver.ErrLost)
	assert.ErrorIs(t, s.Submit(s.list), driver.ErrLost)
	assert.NoError(t, s.close())
	assert.NoError(t, s.Err())
}

type nullDriver struct{ driver.Driver }

func (nullDriver) Open(int, driver.Options) (driver.Device, error) { return strict.Null(small), nil }

func TestDriverCountsAcrossDevices(t *testing.T) {
	api := strict.NewDriver(nullDriver{}, driver.Caps{MaxAlloc: 10})
	api.FailAt(2, driver.ErrLost)
	for range 2 {
		_, err := api.Open(0, driver.Options{})
		require.NoError(t, err)
	}
	first, second := api.Opened()[0], api.Opened()[1]
	assert.NoError(t, first.Wait())
	assert.ErrorIs(t, second.Wait(), driver.ErrLost)
	assert.NoError(t, first.Wait())
	assert.NoError(t, api.Err())

	_, err := first.NewBuffer(11, driver.Local)
	assert.ErrorIs(t, err, strict.ErrBreach)
	assert.ErrorContains(t, api.Err(), "device 0: ")
}

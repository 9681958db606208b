package driver_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/accel/driver"
)

func TestInfo(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		info := openValidated(t, api).Info()
		t.Logf("%+v", info)
		listed, err := api.Devices()
		require.NoError(t, err)
		assert.Equal(t, listed[0].Name, info.Name)
		assert.Equal(t, api.API(), info.API)
		assert.NotContains(t, []string{info.Name, info.Vendor, info.DriverVersion, string(info.Kind)}, "")

		limits := info.Limits
		assert.IsNonDecreasing(t, []int64{1 << 20, limits.MaxBinding, limits.MaxAlloc, limits.Memory})
		assert.Zero(t, limits.Alignment&(limits.Alignment-1))
		assert.GreaterOrEqual(t, min(limits.MaxGroups[0], limits.MaxGroups[1], limits.MaxGroups[2]), 65535)
		assert.GreaterOrEqual(t, limits.GroupSize, 64)
		assert.GreaterOrEqual(t, limits.LocalMemory, 16<<10)
		assert.GreaterOrEqual(t, limits.Buffers, 4)

		for _, index := range []int{-1, len(listed)} {
			_, err = api.Open(index, driver.Options{})
			assert.ErrorContains(t, err, "no such device")
		}
	})
}

func TestTransfers(t *testing.T) {
	data := make([]byte, 2*driver.StagingSize+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		r := openValidated(t, api)
		for _, memory := range []driver.Memory{driver.Local, driver.Upload, driver.Readback} {
			buffer := r.buffer(int64(3+len(data)), memory).Buffer
			require.NoError(t, r.Write(buffer, 3, data))
			require.NoError(t, r.Write(buffer, 0, []byte("abc")))
			require.NoError(t, r.Write(buffer, buffer.Size(), nil))
			got := make([]byte, 2+len(data))
			require.NoError(t, r.Read(buffer, 1, got))
			assert.Equal(t, "bc", string(got[:2]))
			assert.True(t, bytes.Equal(data, got[2:]))
		}
	})
}

func TestReplay(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		r := openValidated(t, api)
		in, middle, out := r.buffer(8, driver.Upload), r.buffer(8, driver.Local), r.buffer(8, driver.Readback)
		first := r.record(false, mix(r.kernel(mixSource(3)), in, middle, 1))
		second := r.record(false, mix(r.kernel(mixSource(5)), middle, out, 2))
		for x := range uint32(20) {
			r.write(in, x, 0)
			require.NoError(t, r.Submit(first))
			require.NoError(t, r.Submit(second))
			assert.Equal(t, []uint32{(3*x+1)*5 + 2, 7}, r.read(out))
		}
		r.run()
	})
}

func TestGridOfThreeDimensions(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		r := openValidated(t, api)
		words, want := make([]uint32, 2*3*5*groupSize), []uint32{}
		for i := range words {
			words[i], want = uint32(i), append(want, uint32(3*i+9))
		}
		from, to := r.buffer(int64(4*len(words)), driver.Local), r.buffer(int64(4*len(words)), driver.Local)
		r.write(from, words...)
		dispatch := mix(r.kernel(mixSource(3)), from, to, 9)
		dispatch.Groups = [3]int{2, 3, 5}
		r.run(dispatch)
		assert.Equal(t, want, r.read(to))
	})
}

// Whatever barriers are left out, a list acts as if run in order, and the validation layer sees no hazard.
func TestCommandsActInOrder(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		r := openValidated(t, api)
		kernel, stride := r.kernel(mixSource(3)), r.Info().Limits.Alignment
		var slots []driver.Range
		for range 2 {
			whole := r.buffer(3*stride, driver.Local)
			slots = append(slots, part(whole, 0, 4), part(whole, stride, 4), part(whole, 2*stride, 4))
		}
		rapid.Check(t, func(t *rapid.T) {
			want := []uint32{1, 2, 3, 4, 5, 6}
			for i, slot := range slots {
				r.write(slot, want[i])
			}
			var commands []driver.Command
			for range rapid.IntRange(1, 12).Draw(t, "commands") {
				order := rapid.Permutation([]int{0, 1, 2, 3, 4, 5}).Draw(t, "slots")
				from, to := order[0], order[1]
				if rapid.Bool().Draw(t, "copy") {
					commands, want[to] = append(commands, driver.Copy{From: slots[from], To: slots[to]}), want[from]
				} else {
					commands, want[to] = append(commands, mix(kernel, slots[from], slots[to], 7)), 3*want[from]+7
				}
			}
			r.run(commands...)
			for i, slot := range slots {
				require.Equal(t, want[i], r.read(slot)[0], "slot %d", i)
			}
		})
	})
}

func TestMoreBuffersThanAllocations(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		r := open(t, api, driver.Options{})
		buffers := make([]driver.Range, 5000)
		for i := range buffers {
			buffers[i] = r.buffer(4, driver.Upload)
			r.write(buffers[i], uint32(i))
		}
		for i := 0; i < len(buffers); i += 97 {
			require.Equal(t, []uint32{uint32(i)}, r.read(buffers[i]))
		}
	})
}

// slow returns a dispatch that keeps a device busy for some milliseconds.
func (r rig) slow() driver.Dispatch {
	const size = 1 << 12
	dispatch := mix(r.kernel(mixSource(3)), r.buffer(size, driver.Local), r.buffer(size, driver.Local), 1)
	dispatch.Params[2] = 60000
	return dispatch
}

func TestTimes(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		r := openValidated(t, api)
		slow := r.slow()
		plain, timed := r.record(false, slow), r.record(true, slow, driver.Copy{From: slow.Buffers[1], To: slow.Buffers[0]})
		_, err := timed.Times()
		assert.ErrorContains(t, err, "until it has run")
		for range 2 {
			require.NoError(t, r.Submit(plain))
			require.NoError(t, r.Submit(timed))
			times, err := timed.Times()
			require.NoError(t, err)
			require.Len(t, times, 2)
			assert.Positive(t, times[0])
		}
		times, err := plain.Times()
		assert.NoError(t, err)
		assert.Nil(t, times)
	})
}

func TestBadKernel(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		r := open(t, api, driver.Options{})
		source := mixSource(3)
		source.SPIRV, source.OpenCL = []byte("not a module"), "kernel void mix_words() { undeclared_name = 1; }"
		_, err := r.NewKernel(source)
		assert.ErrorContains(t, err, "kernel mix_words")
		assert.Regexp(t, "not SPIR-V|undeclared_name", err)
		r.compute(3)
	})
}

func TestBadSizes(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		limits := open(t, api, driver.Options{}).Info().Limits
		bare, err := api.Open(0, driver.Options{})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, bare.Close()) })
		for _, size := range []int64{-1, 0, 2 * limits.MaxAlloc} {
			_, err := bare.NewBuffer(size, driver.Local)
			assert.ErrorContains(t, err, "the device allows from 1 to")
		}
		buffer := rig{bare, t}.buffer(8, driver.Upload).Buffer
		assert.ErrorContains(t, bare.Write(buffer, 5, make([]byte, 4)), "outside a buffer of 8")
		assert.ErrorContains(t, bare.Read(buffer, -1, make([]byte, 4)), "outside a buffer of 8")
	})
}

func TestOneDeviceOpenedSeveralTimes(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		var group sync.WaitGroup
		for _, r := range []rig{open(t, api, driver.Options{}), open(t, api, driver.Options{}), openValidated(t, api)} {
			group.Go(func() { r.compute(3) })
		}
		group.Wait()
	})
}

// The only wait is for work that takes minutes, so a slower machine changes nothing.
// That work is left running, so this test has a process to itself.
func TestTimeoutLosesTheDevice(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		if !inOwnProcess(t) {
			return
		}
		r := open(t, api, driver.Options{Timeout: time.Millisecond})
		endless := r.slow()
		list := r.record(false, slices.Repeat([]driver.Command{endless}, 20000)...)
		require.NoError(t, r.Submit(list))
		assert.ErrorIs(t, r.Wait(), driver.ErrLost)
		assert.ErrorContains(t, r.Submit(list), "did not finish its work in 1ms")
	})
}

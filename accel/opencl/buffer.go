package opencl

import (
	"slices"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/kernels/cl"
)

// A buffer of any kind lives on the device, and the host reaches it through staging.
type buffer struct {
	device *device
	handle cl.Mem
	size   int64
}

func (d *device) NewBuffer(size int64, _ driver.Memory) (driver.Buffer, error) {
	if d.lost != nil {
		return nil, d.lost
	}
	if err := d.info.Limits.CheckAlloc(size); err != nil {
		return nil, err
	}
	var result cl.Result
	handle := d.cl.CreateBuffer(d.context, cl.MemReadWrite, uintptr(size), nil, &result)
	if err := checkAllocation("clCreateBuffer", result); err != nil {
		return nil, err
	}
	b := &buffer{d, handle, size}
	// A driver may put off the allocation until the first use, where no other device could take over.
	if err := d.transfer(b, 0, []byte{0}, d.upload(b, checkAllocation)); err != nil {
		b.Free()
		return nil, err
	}
	return b, nil
}

func checkAllocation(command string, result cl.Result) error {
	if result == cl.OutOfResources {
		result = cl.MemObjectAllocationFailure // what it means here
	}
	return check(command, result)
}

func (b *buffer) Size() int64 { return b.size }

func (b *buffer) Free() { release(b.device, b.device.cl.ReleaseMemObject, b.handle) }

// staging is host memory that the driver owns and can copy at full speed. The
// driver never sees the caller's memory, so writes need not be waited for, and
// a transfer that times out can do no harm later.
type staging struct {
	handle cl.Mem
	mapped []byte
	used   int // by writes that are still queued
}

func (d *device) createStaging() error {
	size := uintptr(min(driver.StagingSize, d.info.Limits.MaxAlloc))
	var result cl.Result
	d.staging.handle = d.cl.CreateBuffer(d.context, cl.MemReadWrite|cl.MemAllocHostPtr, size, nil, &result)
	if err := check("clCreateBuffer", result); err != nil {
		return err
	}
	address := d.cl.EnqueueMapBuffer(d.queue, d.staging.handle, cl.False, cl.MapRead|cl.MapWrite, 0, size, 0, nil, nil, &result)
	if err := check("clEnqueueMapBuffer", result); err != nil {
		return err
	}
	d.staging.mapped = unsafe.Slice((*byte)(address), size)
	return d.finish(d.queue)
}

func (d *device) Write(to driver.Buffer, offset int64, data []byte) error {
	return d.transfer(to, offset, data, d.upload(to.(*buffer), check))
}

func (d *device) upload(to *buffer, check func(string, cl.Result) error) func(offset uintptr, staged, part []byte) error {
	return func(offset uintptr, staged, part []byte) error {
		copy(staged, part)
		return check("clEnqueueWriteBuffer", d.cl.EnqueueWriteBuffer(d.queue, to.handle, cl.False,
			offset, uintptr(len(part)), unsafe.Pointer(&staged[0]), 0, nil, nil))
	}
}

func (d *device) Read(from driver.Buffer, offset int64, data []byte) error {
	return d.transfer(from, offset, data, func(offset uintptr, staged, part []byte) error {
		if err := check("clEnqueueReadBuffer", d.cl.EnqueueReadBuffer(d.queue, from.(*buffer).handle, cl.False,
			offset, uintptr(len(part)), unsafe.Pointer(&staged[0]), 0, nil, nil)); err != nil {
			return err
		}
		if err := d.finish(d.queue); err != nil {
			return err
		}
		copy(part, staged)
		return nil
	})
}

// transfer cuts data into parts, and finds each a place in staging.
func (d *device) transfer(b driver.Buffer, offset int64, data []byte, move func(offset uintptr, staged, part []byte) error) error {
	if err := driver.CheckBounds(b, offset, int64(len(data))); err != nil {
		return err
	}
	if err := d.Wait(); err != nil {
		return err
	}
	const cacheLine = 64
	s := &d.staging
	for part := range slices.Chunk(data, len(s.mapped)) {
		if len(part) > len(s.mapped)-s.used {
			if err := d.finish(d.queue); err != nil {
				return err
			}
		}
		staged := s.mapped[s.used:][:len(part)]
		s.used += (len(part) + cacheLine - 1) &^ (cacheLine - 1)
		if err := move(uintptr(offset), staged, part); err != nil {
			return err
		}
		offset += int64(len(part))
	}
	return nil
}

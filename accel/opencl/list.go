package opencl

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/kernels/cl"
)

// A step puts one command on a queue. The event may be nil.
type step func(queue cl.CommandQueue, event *cl.Event) error

// A list is commands made ready to enqueue: OpenCL 1.2 cannot record them.
type list struct {
	device  *device
	steps   []step
	kernels []cl.Kernel
	views   map[view]cl.Mem

	timed bool
	times []time.Duration // of the last replay
}

// A view is a sub-buffer, which is how a kernel gets a range that starts inside a buffer.
type view struct {
	parent       cl.Mem
	offset, size uintptr
}

func (d *device) Record(commands []driver.Command, timed bool) (driver.List, error) {
	if d.lost != nil {
		return nil, d.lost
	}
	l := &list{device: d, views: map[view]cl.Mem{}, timed: timed}
	for _, command := range commands {
		switch command := command.(type) {
		case driver.Copy:
			l.addCopy(command)
		case driver.Dispatch:
			if err := l.addDispatch(command); err != nil {
				l.Free()
				return nil, fmt.Errorf("kernel %s: %w", command.Kernel.(*kernel).name, err)
			}
		}
	}
	return l, nil
}

func (l *list) addCopy(c driver.Copy) {
	from, to := c.From.Buffer.(*buffer).handle, c.To.Buffer.(*buffer).handle
	l.steps = append(l.steps, func(queue cl.CommandQueue, event *cl.Event) error {
		return check("clEnqueueCopyBuffer", l.device.cl.EnqueueCopyBuffer(queue, from, to,
			uintptr(c.From.Offset), uintptr(c.To.Offset), uintptr(c.From.Size), 0, nil, event))
	})
}

func (l *list) addDispatch(dispatch driver.Dispatch) error {
	d, k := l.device, dispatch.Kernel.(*kernel)
	instance, err := k.instantiate()
	if err != nil {
		return err
	}
	l.kernels = append(l.kernels, instance)
	for i, r := range dispatch.Buffers {
		memory, err := l.memoryOf(r)
		if err != nil {
			return err
		}
		if err := setArgument(d, instance, i, memory); err != nil {
			return err
		}
	}
	for i, param := range dispatch.Params {
		if err := setArgument(d, instance, len(dispatch.Buffers)+i, param); err != nil {
			return err
		}
	}
	local := [3]uintptr{uintptr(k.groupSize), 1, 1}
	var global [3]uintptr
	for i, groups := range dispatch.Groups {
		global[i] = uintptr(groups) * local[i]
	}
	l.steps = append(l.steps, func(queue cl.CommandQueue, event *cl.Event) error {
		return check("clEnqueueNDRangeKernel", d.cl.EnqueueNDRangeKernel(queue, instance, 3, nil, &global[0], &local[0], 0, nil, event))
	})
	return nil
}

func setArgument[T any](d *device, instance cl.Kernel, index int, value T) error {
	return check("clSetKernelArg", d.cl.SetKernelArg(instance, uint32(index), unsafe.Sizeof(value), unsafe.Pointer(&value)))
}

func (l *list) memoryOf(r driver.Range) (cl.Mem, error) {
	v := view{r.Buffer.(*buffer).handle, uintptr(r.Offset), uintptr(r.Size)}
	if r.Size == r.Buffer.Size() { // a kernel may not have a buffer beside a part of it that it writes
		return v.parent, nil
	}
	if l.views[v] == 0 {
		var result cl.Result
		region := [2]uintptr{v.offset, v.size}
		l.views[v] = l.device.cl.CreateSubBuffer(v.parent, cl.MemReadWrite, cl.BufferCreateTypeRegion, unsafe.Pointer(&region), &result)
		if err := check("clCreateSubBuffer", result); err != nil {
			return 0, err
		}
	}
	return l.views[v], nil
}

func (d *device) Submit(submitted driver.List) error {
	if d.lost != nil {
		return d.lost
	}
	l := submitted.(*list)
	if l.timed {
		return l.measure()
	}
	d.running = true
	for _, step := range l.steps {
		if err := step(d.queue, nil); err != nil {
			// The caller takes a failed list not to be in flight, and part of this one is.
			return errors.Join(err, d.Wait())
		}
	}
	return check("clFlush", d.cl.Flush(d.queue))
}

// measure runs a timed list to its end.
func (l *list) measure() error {
	d := l.device
	if err := d.finish(d.queue); err != nil {
		return err
	}
	events := make([]cl.Event, len(l.steps))
	defer release(d, d.cl.ReleaseEvent, events...)
	var err error
	for i := 0; i < len(events) && err == nil; i++ {
		err = l.steps[i](d.timedQueue, &events[i])
	}
	if err = errors.Join(err, d.finish(d.timedQueue)); err != nil {
		return err
	}
	l.times = make([]time.Duration, len(events))
	for i, event := range events {
		var start, end time.Duration
		for name, clock := range map[uint32]*time.Duration{cl.ProfilingCommandStart: &start, cl.ProfilingCommandEnd: &end} {
			if err := check("clGetEventProfilingInfo", d.cl.GetEventProfilingInfo(event, name, 8, unsafe.Pointer(clock), nil)); err != nil {
				return err
			}
		}
		l.times[i] = end - start
	}
	return nil
}

func (l *list) Times() ([]time.Duration, error) {
	if err := l.device.Wait(); err != nil {
		return nil, err
	}
	if l.timed && l.times == nil {
		return nil, errors.New("a list has no times until it has run")
	}
	return l.times, nil
}

func (l *list) Free() {
	d := l.device
	release(d, d.cl.ReleaseKernel, l.kernels...)
	for _, memory := range l.views {
		release(d, d.cl.ReleaseMemObject, memory)
	}
}

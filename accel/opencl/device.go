package opencl

import (
	"fmt"
	"sync"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/sys/dynlib"
	"github.com/lockstep/lockstep/kernels/cl"
)

type device struct {
	physical
	info     driver.Info
	timeout  time.Duration
	listener *dynlib.Listener // nil unless validating
	context  cl.Context

	// Commands run in order on one queue. Profiling slows some drivers, so
	// timed lists have a queue of their own, used while the other is idle.
	queue, timedQueue cl.CommandQueue
	staging           staging
	running           bool // a list has been submitted since the last wait

	lost error
	// hung says that work outlived the timeout and may still be running.
	// Releasing what it uses could block, so all of it is abandoned.
	hung bool
}

var onMessage = sync.OnceValue(func() uintptr {
	return dynlib.Callback(func(message *byte, _, _ uintptr, user unsafe.Pointer) uintptr {
		dynlib.Notify(user, message)
		return 0
	})
})

func openDevice(p physical, options driver.Options) (*device, error) {
	defer dynlib.RestoreSignals()
	d := &device{physical: p, info: p.describe()}
	d.timeout = driver.Options{}.Patience(d.info.Kind) // the first wait includes the driver's start
	if err := d.create(options.Validate); err != nil {
		d.release()
		return nil, err
	}
	d.timeout = options.Patience(d.info.Kind)
	return d, nil
}

func (d *device) create(validate func(string)) (err error) {
	var (
		notify   uintptr
		userData unsafe.Pointer
		result   cl.Result
	)
	if validate != nil {
		d.listener = dynlib.Listen(validate)
		notify, userData = onMessage(), d.listener.UserData()
	}
	properties := []uintptr{cl.ContextPlatform, uintptr(d.platform), 0}
	d.context = d.cl.CreateContext(&properties[0], 1, &d.id, notify, userData, &result)
	if err := check("clCreateContext", result); err != nil {
		return err
	}
	if d.queue, err = d.newQueue(0); err != nil {
		return err
	}
	if d.timedQueue, err = d.newQueue(cl.QueueProfilingEnable); err != nil {
		return err
	}
	return d.createStaging()
}

func (d *device) newQueue(properties uint64) (cl.CommandQueue, error) {
	var result cl.Result
	queue := d.cl.CreateCommandQueue(d.context, d.id, properties, &result)
	return queue, check("clCreateCommandQueue", result)
}

func (d *device) Info() driver.Info { return d.info }

func (d *device) Wait() error {
	if d.lost != nil || !d.running {
		return d.lost
	}
	return d.finish(d.queue)
}

// finish waits for a queue to empty. OpenCL's waits have no timeout, so another
// goroutine does the waiting, and is left behind if the device never answers.
func (d *device) finish(queue cl.CommandQueue) error {
	if d.lost != nil {
		return d.lost
	}
	done := make(chan error, 1)
	go func() { done <- d.drain(queue) }()
	select {
	case err := <-done:
		if err != nil {
			d.lost = fmt.Errorf("%w: %s", driver.ErrLost, err.Error())
		}
	case <-time.After(d.timeout):
		d.lost, d.hung = fmt.Errorf("%w: %s did not finish its work in %v", driver.ErrLost, d.info.Name, d.timeout), true
	}
	d.running, d.staging.used = false, 0
	if d.info.Kind == driver.Software { // which compiles as it runs
		dynlib.RestoreSignals()
	}
	return d.lost
}

// drain waits on a marker as well as the queue: some drivers report a fault only through events.
func (d *device) drain(queue cl.CommandQueue) error {
	var marker cl.Event
	if err := check("clEnqueueMarkerWithWaitList", d.cl.EnqueueMarkerWithWaitList(queue, 0, nil, &marker)); err != nil {
		return err
	}
	defer d.cl.ReleaseEvent(marker)
	if err := check("clFinish", d.cl.Finish(queue)); err != nil {
		return err
	}
	return check("clWaitForEvents", d.cl.WaitForEvents(1, &marker))
}

func (d *device) Close() error {
	d.release()
	return nil
}

func (d *device) release() {
	if d.staging.mapped != nil && !d.hung {
		d.cl.EnqueueUnmapMemObject(d.queue, d.staging.handle, unsafe.Pointer(&d.staging.mapped[0]), 0, nil, nil)
		_ = d.finish(d.queue) // a loss is for Wait to report, and does not stop the closing
	}
	release(d, d.cl.ReleaseMemObject, d.staging.handle)
	release(d, d.cl.ReleaseCommandQueue, d.queue, d.timedQueue)
	release(d, d.cl.ReleaseContext, d.context)
	d.listener.Close()
}

// release gives back those handles that were made.
func release[Handle ~uintptr](d *device, command func(Handle) cl.Result, handles ...Handle) {
	for _, handle := range handles {
		if handle != 0 && !d.hung {
			command(handle)
		}
	}
}

package strict

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/accel/driver"
)

// An object is the lifetime of a buffer, a kernel or a list.
type object struct {
	device *Device
	name   string
	memory int64
	free   func()
	freed  bool
}

func (d *Device) newObject(name string, memory int64, free func()) *object {
	d.count(func(c *Counts) {
		c.Live++
		c.Memory += memory
	})
	return &object{device: d, name: name, memory: memory, free: free}
}

// check returns the reason why a device may not use the object, if there is one.
func (o *object) check(d *Device) error {
	switch {
	case o.device != d:
		return fmt.Errorf("%s belongs to another device", o.name)
	case o.freed:
		return fmt.Errorf("%s has been freed", o.name)
	}
	return nil
}

func (o *object) Free() {
	d := o.device
	d.enter("Free")
	defer d.busy.Unlock()
	if d.breach("Free", o.check(d)) != nil {
		return
	}
	if slices.ContainsFunc(d.inFlight, func(l *list) bool { return l.uses[o] }) {
		_ = d.breach("Free", fmt.Errorf("%s is in flight", o.name))
		_ = d.drain() // so that the real device survives, and the test can report
	}
	o.freed = true
	o.free()
	d.count(func(c *Counts) {
		c.Live--
		c.Memory -= o.memory
	})
}

type buffer struct {
	*object
	inner driver.Buffer
}

func (b *buffer) Size() int64 { return b.memory }

type kernel struct {
	*object
	inner  driver.Kernel
	source driver.KernelSource
}

type list struct {
	*object
	inner              driver.List
	uses               map[*object]bool // itself included
	dispatches, copies int
}

// add notes what a checked command uses, and returns it in the real device's terms.
func (l *list) add(command driver.Command) driver.Command {
	if c, ok := command.(driver.Copy); ok {
		l.copies++
		return driver.Copy{From: l.addRange(c.From), To: l.addRange(c.To)}
	}
	l.dispatches++
	dispatch := command.(driver.Dispatch)
	k := dispatch.Kernel.(*kernel)
	l.uses[k.object] = true
	dispatch.Kernel, dispatch.Buffers = k.inner, slices.Clone(dispatch.Buffers)
	for i, r := range dispatch.Buffers {
		dispatch.Buffers[i] = l.addRange(r)
	}
	return dispatch
}

func (l *list) addRange(r driver.Range) driver.Range {
	b := r.Buffer.(*buffer)
	l.uses[b.object] = true
	r.Buffer = b.inner
	return r
}

func (l *list) Times() ([]time.Duration, error) {
	d := l.device
	d.enter("Times")
	defer d.busy.Unlock()
	if err := d.wait("Times", l.check(d)); err != nil {
		return nil, err
	}
	times, err := l.inner.Times()
	return times, d.observe(err)
}

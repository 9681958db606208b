package strict

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
)

// Info implements driver.Device.
func (d *Device) Info() driver.Info { return d.info }

// NewBuffer implements driver.Device.
func (d *Device) NewBuffer(size int64, memory driver.Memory) (driver.Buffer, error) {
	d.enter("NewBuffer")
	defer d.busy.Unlock()
	if err := d.admit("NewBuffer", d.checkAllocation(size)); err != nil {
		return nil, err
	}
	inner, err := d.inner.NewBuffer(size, memory)
	if err != nil {
		return nil, d.observe(err)
	}
	return &buffer{d.newObject(fmt.Sprintf("a buffer of %d bytes", size), size, inner.Free), inner}, nil
}

// Write implements driver.Device.
func (d *Device) Write(to driver.Buffer, offset int64, data []byte) error {
	d.count(func(c *Counts) { c.Writes++ })
	return d.transfer("Write", d.inner.Write, to, offset, data)
}

// Read implements driver.Device.
func (d *Device) Read(from driver.Buffer, offset int64, data []byte) error {
	d.count(func(c *Counts) { c.Reads++ })
	return d.transfer("Read", d.inner.Read, from, offset, data)
}

func (d *Device) transfer(call string, move func(driver.Buffer, int64, []byte) error, b driver.Buffer, offset int64, data []byte) error {
	d.enter(call)
	defer d.busy.Unlock()
	if err := d.admit(call, d.checkBounds(driver.Range{Buffer: b, Offset: offset, Size: int64(len(data))})); err != nil {
		_ = d.drain() // the wait comes first, whatever becomes of the transfer
		return err
	}
	d.inFlight = nil
	return d.observe(move(b.(*buffer).inner, offset, data))
}

// NewKernel implements driver.Device.
func (d *Device) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	d.enter("NewKernel")
	defer d.busy.Unlock()
	if err := d.admit("NewKernel", d.checkSource(source)); err != nil {
		return nil, err
	}
	inner, err := d.inner.NewKernel(source)
	if err != nil {
		return nil, d.observe(err)
	}
	d.counts.Kernels++
	return &kernel{d.newObject("kernel "+source.Name, 0, inner.Free), inner, source}, nil
}

// Record implements driver.Device.
func (d *Device) Record(commands []driver.Command, timed bool) (driver.List, error) {
	d.enter("Record")
	defer d.busy.Unlock()
	if err := d.admit("Record", d.checkCommands(commands)); err != nil {
		return nil, err
	}
	l := &list{uses: map[*object]bool{}}
	unwrapped := make([]driver.Command, len(commands))
	for i, command := range commands {
		unwrapped[i] = l.add(command)
	}
	var err error
	if l.inner, err = d.inner.Record(unwrapped, timed); err != nil {
		return nil, d.observe(err)
	}
	l.object = d.newObject(fmt.Sprintf("a list of %d commands", len(commands)), 0, l.inner.Free)
	l.uses[l.object] = true
	return l, nil
}

// Submit implements driver.Device.
func (d *Device) Submit(submitted driver.List) error {
	d.enter("Submit")
	defer d.busy.Unlock()
	l, _ := submitted.(*list)
	if err := d.admit("Submit", d.checkSubmission(l)); err != nil {
		return err
	}
	if err := d.inner.Submit(l.inner); err != nil {
		return d.observe(err)
	}
	d.inFlight = append(d.inFlight, l)
	d.count(func(c *Counts) {
		c.Submissions++
		c.Dispatches += l.dispatches
		c.Copies += l.copies
	})
	return nil
}

func (d *Device) checkSubmission(l *list) error {
	if l == nil {
		return errors.New("the list is nil or another device's")
	}
	if slices.Contains(d.inFlight, l) {
		return fmt.Errorf("%s is already in flight", l.name)
	}
	for used := range l.uses {
		if err := used.check(d); err != nil {
			return err
		}
	}
	return nil
}

// Wait implements driver.Device. As on a real device, no work is left in flight, even if it fails.
func (d *Device) Wait() error {
	d.enter("Wait")
	defer d.busy.Unlock()
	return d.wait("Wait", nil)
}

func (d *Device) wait(call string, problem error) error {
	err := d.admit(call, problem)
	return cmp.Or(err, d.observe(d.drain()))
}

// Close implements driver.Device.
func (d *Device) Close() error {
	d.enter("Close")
	defer d.busy.Unlock()
	if d.closed {
		return d.breach("Close", errors.New("the device is closed"))
	}
	_ = d.drain()
	d.closed = true
	if counts := d.Counts(); counts.Live > 0 {
		// Closing the real device over live objects would be a breach of our own.
		return d.breach("Close", fmt.Errorf("%d objects leaked, holding %d bytes", counts.Live, counts.Memory))
	}
	return d.inner.Close()
}

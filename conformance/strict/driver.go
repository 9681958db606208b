package strict

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/accel/driver"
)

// A Driver wraps each device that it opens.
type Driver struct {
	driver.Driver
	faults faults

	mutex  sync.Mutex
	opened []*Device
}

// NewDriver returns a driver whose devices are strict, with limits lowered by caps.
func NewDriver(inner driver.Driver, caps driver.Caps) *Driver {
	return &Driver{Driver: driver.Capped(inner, caps)}
}

// Open implements driver.Driver.
func (d *Driver) Open(index int, options driver.Options) (driver.Device, error) {
	inner, err := d.Driver.Open(index, options)
	if err != nil {
		return nil, err
	}
	device := Wrap(inner, driver.Caps{})
	device.faults = &d.faults
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.opened = append(d.opened, device)
	return device, nil
}

// Opened returns the devices opened so far, closed or not, in order.
func (d *Driver) Opened() []*Device {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Clone(d.opened)
}

// FailAt is Device.FailAt, counting the calls to all devices together, those yet to be opened too.
func (d *Driver) FailAt(n int, err error) { d.faults.arm(n, err) }

// Err returns the breaches on all devices.
func (d *Driver) Err() error {
	var errs []error
	for i, device := range d.Opened() {
		if err := device.Err(); err != nil {
			errs = append(errs, fmt.Errorf("device %d: %w", i, err))
		}
	}
	return errors.Join(errs...)
}

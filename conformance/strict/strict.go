// Package strict holds the GPU runtime to the letter of a device's contract.
// Its Device wraps a real one, reports small limits, refuses any breach of them
// or of an object's lifetime, counts what it is asked to do, and injects errors.
//
// It is one of Lockstep's insides, with no compatibility promise.
package strict

import (
	"errors"
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/accel/driver"
)

// ErrBreach marks a call that the contract forbids. The real device never sees it.
var ErrBreach = errors.New("breach of the device's contract")

// Counts say what a Device has been asked to do.
type Counts struct {
	Calls       int // those that can fail, and so those that FailAt counts
	Submissions int
	Dispatches  int // in submitted lists, again on each replay
	Copies      int // likewise
	Reads       int
	Writes      int
	Kernels     int // compiled

	Live       int   // buffers, kernels and lists not yet freed
	Memory     int64 // in live buffers
	PeakMemory int64
}

// A Device is a driver.Device that checks every call before passing it on.
type Device struct {
	inner  driver.Device
	info   driver.Info
	faults *faults

	// busy is held throughout a call, to catch two goroutines calling at once.
	busy     sync.Mutex
	inFlight []*list
	lost     error
	closed   bool

	// mutex guards what a test may ask for while a call is under way.
	mutex    sync.Mutex
	counts   Counts
	breaches []error
}

// Wrap returns a strict device whose limits are the inner one's, lowered by caps.
func Wrap(inner driver.Device, caps driver.Caps) *Device {
	info := inner.Info()
	info.Limits = caps.Lower(info.Limits)
	return &Device{inner: inner, info: info, faults: new(faults)}
}

// Counts returns the counts so far.
func (d *Device) Counts() Counts {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.counts
}

// Err returns every breach so far, including those that the caller ignored or
// could not be told of. After Close, that includes leaks.
func (d *Device) Err() error {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return errors.Join(d.breaches...)
}

// FailAt makes the n-th call from now, counting from 1, return err. If that is
// driver.ErrLost, so does every later call.
func (d *Device) FailAt(n int, err error) { d.faults.arm(n, err) }

func (d *Device) count(update func(*Counts)) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	update(&d.counts)
	d.counts.PeakMemory = max(d.counts.PeakMemory, d.counts.Memory)
}

// breach records a problem, unless it is nil, and returns it as a breach.
func (d *Device) breach(call string, problem error) error {
	if problem == nil {
		return nil
	}
	err := fmt.Errorf("%w: %s: %w", ErrBreach, call, problem)
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.breaches = append(d.breaches, err)
	return err
}

// enter takes the device for one call. Unlock busy to leave.
func (d *Device) enter(call string) {
	if !d.busy.TryLock() {
		_ = d.breach(call, errors.New("another goroutine is using the device"))
		d.busy.Lock()
	}
}

// admit decides whether a call goes on to the real device: it must be free of
// the given problem, the device must be sound, and no injected error be due.
func (d *Device) admit(call string, problem error) error {
	d.count(func(c *Counts) { c.Calls++ })
	if d.closed {
		problem = errors.New("the device is closed")
	}
	if problem != nil {
		return d.breach(call, problem)
	}
	if d.lost != nil {
		return d.lost
	}
	if err := d.faults.next(); err != nil {
		return d.observe(fmt.Errorf("%s: %w", call, err))
	}
	return nil
}

// observe notes whether an error means that the device is lost. Its work is
// then over, as far as the caller is concerned, and anything may be freed.
func (d *Device) observe(err error) error {
	if errors.Is(err, driver.ErrLost) {
		d.lost = err
		_ = d.drain()
	}
	return err
}

func (d *Device) drain() error {
	d.inFlight = nil
	return d.inner.Wait()
}

// faults counts down to an injected error.
type faults struct {
	mutex sync.Mutex
	left  int
	err   error
}

func (f *faults) arm(n int, err error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.left, f.err = n, err
}

func (f *faults) next() error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.left--; f.left == 0 {
		return f.err
	}
	return nil
}

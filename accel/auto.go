package accel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/probe"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

// openBest opens the best group of devices in which any works. A GPU that has
// several drivers is opened through the first that works.
func (b *backend) openBest() (places []int) {
	for group := range b.candidates {
		for _, f := range group {
			gpu := hardware(f.name(), f.info)
			if b.passedOver[f.name()] || b.passedOver[gpu] ||
				slices.ContainsFunc(b.places[1:], func(p *place) bool { return hardware(p.Name, p.Info) == gpu }) {
				continue
			}
			var at int
			err := b.race(f)
			if err == nil {
				at, err = b.openPlace(f)
			}
			if _, lost := errors.AsType[*slower](err); lost {
				b.passedOver[gpu] = true
			}
			if err != nil {
				b.passOver(f.name(), err)
			} else {
				places = append(places, at)
			}
		}
		if places != nil {
			return places
		}
	}
	return []int{onCPU}
}

// candidates yields what --device auto may take, in groups, the best first. A
// group has one API and one kind, since two APIs may list the same hardware. A
// driver is loaded only once it is needed, as that is slow and may go wrong.
func (b *backend) candidates(yield func(group []found) bool) {
	for _, kind := range []driver.Kind{driver.Discrete, driver.Integrated} {
		for _, d := range b.system.Drivers {
			if b.passedOver[string(d.API())] {
				continue
			}
			all, err := list(b.system.guard(d, false))
			if err != nil && !errors.Is(err, driver.ErrNoDriver) { // to have none is no news, and Devices says why
				b.passOver(string(d.API()), err)
			}
			if !yield(slices.DeleteFunc(all, func(f found) bool { return f.info.Kind != kind })) {
				return
			}
		}
	}
}

// guard puts a driver behind probes, if the program allows them. What the user asks for by name is tried again.
func (s System) guard(d driver.Driver, named bool) driver.Driver {
	if !s.Probed {
		return d
	}
	return probe.Driver{Driver: d, Retry: named}
}

// passOver leaves a device or an API out from now on, and says why in one line.
func (b *backend) passOver(name string, why error) {
	b.passedOver[name] = true
	// What wraps the driver's error or the difference is advice to use another device.
	for fault, ok := errors.AsType[*device.Fault](why); ok; fault, ok = errors.AsType[*device.Fault](why) {
		why = fault.Err
	}
	if difference, ok := errors.AsType[*check.Difference](why); ok {
		why = fmt.Errorf("it does not round as the oracle does (%w); please send us `lockstep check --report FILE`", difference)
	}
	b.settings.Noticef("%s is not used: %.400s", name, strings.Join(strings.Fields(why.Error()), " "))
}

// automatic is the backend of --device auto. When a device fails as a workload
// loads, it chooses again without that one.
type automatic struct {
	ref.Backend
	used    bool          // a machine has been loaded on it
	retired []ref.Backend // earlier choices, whose machines may still run
}

// Load implements ref.Backend.
func (a *automatic) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	wanted := pagesOf(w)
	for {
		m, err := a.Backend.Load(ctx, w)
		fault, blamed := errors.AsType[*device.Fault](err)
		b, onGPUs := a.Backend.(*backend)
		if !blamed || !onGPUs || ctx.Err() != nil || b.isNamed(fault.Device) {
			a.used = a.used || err == nil
			return m, err
		}
		b.passOver(fault.Device, fault)
		next, err := b.system.choose(b.settings, b.passedOver)
		if err != nil {
			return nil, fmt.Errorf("without %s: %w", fault.Device, err)
		}
		if a.used {
			a.retired = append(a.retired, b)
		} else {
			_ = b.Close() // it has failed already
		}
		a.Backend, a.used = next, false
		wanted.restore()
	}
}

// isNamed reports whether the user asked for a device by name, for the target or the draft.
func (b *backend) isNamed(name string) bool {
	return slices.ContainsFunc([]role{b.target, b.draft}, func(r role) bool {
		return r.named && slices.ContainsFunc(r.places, func(at int) bool { return at != onCPU && b.places[at].Name == name })
	})
}

// Close implements io.Closer.
func (a *automatic) Close() (err error) {
	for _, b := range append(a.retired, a.Backend) {
		if closer, ok := b.(io.Closer); ok {
			err = errors.Join(err, closer.Close())
		}
	}
	return err
}

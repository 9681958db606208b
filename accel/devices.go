package accel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/probe"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

// found is a device that a driver lists.
type found struct {
	driver driver.Driver
	index  int
	info   driver.Info
}

func (f found) name() string { return fmt.Sprintf("%s:%d", f.driver.API(), f.index) }

// hardware is the same for two devices that are one GPU.
func hardware(name string, info driver.Info) string { return cmp.Or(info.Hardware, name) }

func list(d driver.Driver) (all []found, err error) {
	infos, err := d.Devices()
	if err == nil && len(infos) == 0 {
		err = driver.ErrNoDriver
	}
	for i, info := range infos {
		all = append(all, found{d, i, info})
	}
	return all, err
}

var bestFirst = []driver.Kind{driver.Discrete, driver.Integrated, driver.Software}

// find returns the device that a name asks for. Without a number, that is the
// first of the best kind.
func (s System) find(flag string, n name) (found, error) {
	i := slices.IndexFunc(s.Drivers, func(d driver.Driver) bool { return d.API() == n.api })
	if i < 0 {
		return found{}, fmt.Errorf("%s %s: %w", flag, n.text, driver.ErrNoDriver)
	}
	all, err := list(s.guard(s.Drivers[i], true))
	if _, crashed := errors.AsType[*probe.Failure](err); crashed {
		err = device.Blame(n.text, err)
	}
	switch {
	case err != nil:
		return found{}, fmt.Errorf("%s %s: %w", flag, n.text, err)
	case n.index >= len(all):
		return found{}, fmt.Errorf("%s %s: the last device is %s; `lockstep devices` lists them", flag, n.text, all[len(all)-1].name())
	case n.index != anyIndex:
		return all[n.index], nil
	}
	return slices.MinFunc(all, func(a, b found) int {
		return slices.Index(bestFirst, a.info.Kind) - slices.Index(bestFirst, b.info.Kind)
	}), nil
}

// Devices returns the names of this machine's GPU devices, and a listing of
// them for a person, which says why an API has none.
func Devices(settings device.Settings) (names []string, listing string, err error) {
	return installed.Devices(settings)
}

// Devices is the function of that name, for these drivers.
func (s System) Devices(settings device.Settings) (names []string, listing string, err error) {
	caps, err := driver.ParseCaps(settings.Limits)
	if err != nil {
		return nil, "", err
	}
	var text strings.Builder
	for _, d := range s.Drivers {
		all, err := list(s.guard(d, true))
		if err != nil {
			fmt.Fprintf(&text, "%s: %s\n", d.API(), strings.TrimPrefix(err.Error(), string(d.API())+": "))
			continue
		}
		for _, f := range all {
			l := caps.Lower(f.info.Limits)
			fmt.Fprintf(&text, "%s: %s (%s; %s, driver %s)\n", f.name(), f.info.Name, f.info.Kind, f.info.Vendor, f.info.DriverVersion)
			fmt.Fprintf(&text, "  memory %s, max-alloc %s, max-binding %s\n", ref.Size(l.Memory), ref.Size(l.MaxAlloc), ref.Size(l.MaxBinding))
			fmt.Fprintf(&text, "  max-groups %d, group-size %d, local-memory %s, buffers %d, dot %t, matrix %t, promises rounding to nearest %t\n",
				l.MaxGroups[0], l.GroupSize, ref.Size(int64(l.LocalMemory)), l.Buffers, l.Dot, l.Matrix, f.info.RoundsToNearest)
			if err := single.Usable(l); err != nil {
				fmt.Fprintf(&text, "  not usable: %v\n", err)
				continue
			}
			if f.info.Kind == driver.Software {
				fmt.Fprintf(&text, "  it runs on the CPU, slowly, so only --device %s takes it\n", f.name())
			}
			names = append(names, f.name())
		}
	}
	return names, text.String(), nil
}

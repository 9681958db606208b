// Package accel runs programs on GPUs, through Vulkan or OpenCL, with the
// oracle's bits. It opens the devices, plans what goes where, and joins one
// machine for each (package single) into one for all (package split).
//
// It is one of Lockstep's insides, with no compatibility promise.
package accel

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/opencl"
	"github.com/lockstep/lockstep/accel/probe"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/accel/vulkan"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// System is the drivers to find devices with.
type System struct {
	Drivers []driver.Driver // --device auto prefers the earlier
	Options driver.Options

	// Unchecked leaves out the known-answer tests, for devices that only stand
	// in for others and compute nothing.
	Unchecked bool
	// Probed has a child process try each driver first. The program must call probe.Serve.
	Probed bool

	// time is how an integrated GPU and the CPU are compared. Without it, the GPU is taken.
	time func(device.Opener, device.Settings) (seconds float64, err error)
	// memory is the size of the host's. Without it, software drivers are taken at their word.
	memory func() int64
}

var installed = System{Drivers: []driver.Driver{vulkan.Driver{}, opencl.Driver{}}, time: timeRequest, memory: host.Memory}

// EnableProbes lets Open and Devices start this program again, as a child that
// tries each driver first, so that one that aborts or hangs costs only its GPUs.
// Call it first in main: in the child, it does that work and exits.
func EnableProbes() {
	probe.Serve(installed.Drivers)
	installed.Probed = true
}

// Open is the device.Opener of a program with GPU drivers.
func Open(settings device.Settings) (ref.Backend, error) { return installed.Open(settings) }

// backend is a ref.Backend over the CPU and some devices.
type backend struct {
	system   System
	settings device.Settings
	caps     driver.Caps
	mode     string

	cpu           ref.Backend
	places        []*place // the CPU's is nil
	target, draft role

	passedOver map[string]bool // the APIs, devices and hardware that --device auto has given up on
}

// onCPU is the CPU's place.
const onCPU = 0

// place is an open device.
type place struct {
	*single.Device
	limits  driver.Limits
	answers knownAnswers
	notice  func(format string, args ...any)
}

// role is what the user asked for the target, or for the draft.
type role struct {
	name, deviceFlag, layersFlag string

	places []int
	shares []float64 // for those places, or nil to go by their free memory
	layers *int      // nil for as many as fit
	named  bool      // the user named its devices, so it may not run on the CPU alone

	cpuExperts *int // the layers whose experts stay on the CPU, or nil for the plan to choose
}

func (r *role) hasGPU() bool { return !slices.Equal(r.places, []int{onCPU}) }

// Open is a device.Opener for these drivers.
func (s System) Open(settings device.Settings) (ref.Backend, error) {
	s.Unchecked = s.Unchecked || settings.Unchecked
	chosen, err := s.choose(settings, map[string]bool{})
	if b, ok := chosen.(*backend); ok && !b.target.named {
		return &automatic{Backend: b}, nil
	}
	return chosen, err
}

func (s System) choose(settings device.Settings, passedOver map[string]bool) (ref.Backend, error) {
	b := &backend{
		system: s, settings: settings, places: []*place{onCPU: nil}, passedOver: passedOver,
		target: role{name: "target", deviceFlag: "--device", layersFlag: "-ngl", layers: settings.Layers, cpuExperts: settings.CPUExperts},
		draft:  role{name: "draft", deviceFlag: "--device-draft", layersFlag: "-ngld", layers: settings.DraftLayers, cpuExperts: settings.DraftCPUExperts},
	}
	if err := b.open(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	if len(b.places) == 1 {
		return device.OpenCPU(settings)
	}
	return b, nil
}

func (b *backend) open() (err error) {
	if err := b.settings.Check(); err != nil {
		return err
	}
	if b.caps, err = driver.ParseCaps(b.settings.Limits); err != nil {
		return err
	}
	if b.mode, err = parseMode(b.settings.SplitMode); err != nil {
		return err
	}
	names, err := parseNames(b.target.deviceFlag, b.settings.Device)
	if err != nil {
		return err
	}
	draftNames, err := parseNames(b.draft.deviceFlag, b.settings.DraftDevice)
	if err != nil {
		return err
	}
	if names == nil {
		b.target.places = b.openBest()
	} else if err := b.openNamed(&b.target, names); err != nil {
		return err
	}
	if draftNames == nil {
		b.draft.places = b.target.places
	} else if err := b.openNamed(&b.draft, draftNames); err != nil {
		return err
	}
	if len(b.places) == 1 {
		return nil
	}
	if b.target.shares, err = parseShares(b.settings.TensorSplit, len(b.target.places)); err != nil {
		return err
	}
	if draftNames == nil {
		b.draft.shares = b.target.shares
	}
	b.shareMemory()
	b.noteIdleFlags()

	var tiers []string
	for _, n := range slices.Concat(names, draftNames) {
		if !n.isGPU() {
			tiers = append(tiers, n.text)
		}
	}
	b.cpu, err = device.OpenCPU(device.Settings{
		Device: strings.Join(tiers, ","), Threads: b.settings.Threads, Unchecked: b.settings.Unchecked, Notice: b.settings.Notice,
	})
	return err
}

// openNamed opens a role's devices. One that is named twice in a list is opened
// twice, but the draft shares those that the target has opened.
func (b *backend) openNamed(r *role, names []name) error {
	r.named = true
	for _, n := range names {
		if !n.isGPU() {
			if !slices.Contains(r.places, onCPU) {
				r.places = append(r.places, onCPU)
			}
			continue
		}
		f, err := b.system.find(r.deviceFlag, n)
		if err != nil {
			return err
		}
		at := onCPU + 1
		for at < len(b.places) && (b.places[at].Name != f.name() || slices.Contains(r.places, at)) {
			at++
		}
		if at == len(b.places) {
			if _, err := b.openPlace(f); err != nil {
				return fmt.Errorf("%s %s cannot be used: %w; use another device, or %s cpu", r.deviceFlag, f.name(), err, r.deviceFlag)
			}
		}
		r.places = append(r.places, at)
	}
	return nil
}

func (b *backend) openPlace(f found) (at int, err error) {
	if err := single.Usable(b.caps.Lower(f.info.Limits)); err != nil {
		return 0, err
	}
	opened, err := f.driver.Open(f.index, b.system.Options)
	if err != nil {
		return 0, device.Blame(f.name(), err)
	}
	p := &place{notice: b.settings.Noticef, Device: single.New(f.name(), watch(f.name(), opened, b.settings.Progress), b.caps)}
	if !b.system.Unchecked {
		if err := p.checkArithmetic(); err != nil {
			return 0, errors.Join(device.Blame(p.Name, err), p.Close())
		}
	}
	b.places = append(b.places, p)
	return len(b.places) - 1, nil
}

// shareMemory divides a GPU's memory among the times that it was opened.
func (b *backend) shareMemory() {
	times := map[string]int64{}
	for _, p := range b.places[1:] {
		times[hardware(p.Name, p.Info)]++
	}
	for _, p := range b.places[1:] {
		p.limits = driver.Caps{Memory: p.Uncapped().Memory / times[hardware(p.Name, p.Info)]}.Lower(p.Info.Limits)
	}
}

func (b *backend) noteIdleFlags() {
	for _, r := range []*role{&b.target, &b.draft} {
		if r.layers != nil && *r.layers != 0 && !r.hasGPU() {
			b.settings.Noticef("%s has no effect: the %s has no GPU", r.layersFlag, r.name)
		}
		if r.cpuExperts != nil && !r.hasGPU() {
			b.settings.Noticef("%s has no effect: the %s has no GPU", device.ExpertsFlag(*r.cpuExperts, r == &b.draft), r.name)
		}
	}
	several := len(b.target.places) > 1 || len(b.draft.places) > 1
	switch {
	case !several && b.mode == splitRow:
		b.settings.Noticef("--split-mode row has no effect: there is one device")
	case several && b.mode == splitNone:
		b.settings.Noticef("--split-mode none keeps each model on one device")
	}
	if b.target.shares != nil && (len(b.target.places) == 1 || b.mode == splitNone) {
		b.settings.Noticef("-ts has no effect: the target is on one device")
	}
}

// Close implements io.Closer. The machines must have been closed.
func (b *backend) Close() (err error) {
	for _, p := range b.places[1:] {
		err = errors.Join(err, p.Close())
	}
	b.places = b.places[:1]
	return err
}

package driver

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Caps lower the limits that a device reports, so that one machine can stand
// in for a smaller one. A zero field leaves its limit alone.
type Caps struct {
	Memory, MaxAlloc, MaxBinding               int64
	MaxGroups, GroupSize, LocalMemory, Buffers int64
	NoDot, NoMatrix                            bool
}

// ParseCaps reads the value of --device-limit, such as "max-alloc=1MiB,memory=64MiB,dot=0".
func ParseCaps(text string) (Caps, error) {
	var caps Caps
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		name, value, _ := strings.Cut(item, "=")
		if err := caps.set(strings.TrimSpace(name), strings.TrimSpace(value)); err != nil {
			return Caps{}, fmt.Errorf("--device-limit %s: %w", item, err)
		}
	}
	return caps, nil
}

func (c *Caps) set(name, value string) (err error) {
	switch name {
	case "memory":
		c.Memory, err = parseSize(value)
	case "max-alloc":
		c.MaxAlloc, err = parseSize(value)
	case "max-binding":
		c.MaxBinding, err = parseSize(value)
	case "local-memory":
		c.LocalMemory, err = parseSize(value)
	case "max-groups":
		c.MaxGroups, err = parseCount(value)
	case "group-size":
		c.GroupSize, err = parseCount(value)
	case "buffers":
		c.Buffers, err = parseCount(value)
	case "dot":
		c.NoDot, err = parseBan(value)
	case "matrix":
		c.NoMatrix, err = parseBan(value)
	default:
		return fmt.Errorf("no limit is called %q; use memory, max-alloc, max-binding, max-groups, group-size, local-memory, buffers, dot or matrix", name)
	}
	return err
}

func parseBan(text string) (bool, error) {
	allowed, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%q is not 0 or 1", text)
	}
	return !allowed, nil
}

func parseCount(text string) (int64, error) {
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count < 1 {
		return 0, fmt.Errorf("%q is not a whole number above zero", text)
	}
	return count, nil
}

var units = map[string]float64{
	"": 1, "b": 1,
	"k": 1 << 10, "kib": 1 << 10, "kb": 1e3,
	"m": 1 << 20, "mib": 1 << 20, "mb": 1e6,
	"g": 1 << 30, "gib": 1 << 30, "gb": 1e9,
	"t": 1 << 40, "tib": 1 << 40, "tb": 1e12,
}

func parseSize(text string) (int64, error) {
	unit := strings.TrimLeft(text, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, unit), 64)
	size := number * units[strings.ToLower(strings.TrimSpace(unit))]
	if err != nil || size < 1 || size >= math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size above zero, such as 4096, 64MiB or 7.4GiB", text)
	}
	return int64(size), nil
}

// Lower returns the limits with the caps applied. No limit is ever raised.
func (c Caps) Lower(l Limits) Limits {
	l.Memory = lower(l.Memory, c.Memory)
	l.MaxAlloc = min(lower(l.MaxAlloc, c.MaxAlloc), l.Memory)
	l.MaxBinding = min(lower(l.MaxBinding, c.MaxBinding), l.MaxAlloc)
	for i, groups := range l.MaxGroups {
		l.MaxGroups[i] = lower(groups, c.MaxGroups)
	}
	l.GroupSize = lower(l.GroupSize, c.GroupSize)
	l.LocalMemory = lower(l.LocalMemory, c.LocalMemory)
	l.Buffers = lower(l.Buffers, c.Buffers)
	l.Dot = l.Dot && !c.NoDot
	l.Matrix = l.Matrix && l.Dot && !c.NoMatrix
	return l
}

func lower[T int | int64](limit T, ceiling int64) T {
	if ceiling == 0 {
		return limit
	}
	return T(min(int64(limit), ceiling))
}

// Capped returns a driver whose devices report limits lowered by caps.
func Capped(inner Driver, caps Caps) Driver {
	return cappedDriver{inner, caps}
}

type cappedDriver struct {
	Driver
	caps Caps
}

func (d cappedDriver) Devices() ([]Info, error) {
	infos, err := d.Driver.Devices()
	for i := range infos {
		infos[i].Limits = d.caps.Lower(infos[i].Limits)
	}
	return infos, err
}

func (d cappedDriver) Open(index int, options Options) (Device, error) {
	device, err := d.Driver.Open(index, options)
	if err != nil {
		return nil, err
	}
	info := device.Info()
	info.Limits = d.caps.Lower(info.Limits)
	return cappedDevice{device, info}, nil
}

type cappedDevice struct {
	Device
	info Info
}

func (d cappedDevice) Info() Info { return d.info }

package accel

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

func ofKind(kind driver.Kind) driver.Info {
	info := gpu(gibibyte)
	info.Kind = kind
	return info
}

func TestChoiceOfDevice(t *testing.T) {
	software, integrated, discrete := ofKind(driver.Software), ofKind(driver.Integrated), ofKind(driver.Discrete)
	known := discrete
	known.Hardware = "one GPU"
	for _, c := range []struct {
		name, want string
		devices    []driver.Info
	}{
		{"auto", `cpu:\w+`, []driver.Info{software}},
		{"", "vulkan:1", []driver.Info{software, integrated}},
		{"auto", "vulkan:0,vulkan:2", []driver.Info{discrete, integrated, discrete}},
		{"auto", "vulkan:0,vulkan:2", []driver.Info{known, known, discrete}},
		{"vulkan", "vulkan:0", []driver.Info{software}},
		{"Vulkan", "vulkan:2", []driver.Info{software, integrated, discrete}},
		{"vulkan:0", "vulkan:0", []driver.Info{software, discrete}},
		{"cpu:scalar", "cpu:scalar", []driver.Info{discrete}},
		{"cpu:scalar, vulkan", "cpu:scalar,vulkan:0", []driver.Info{discrete}},
	} {
		settings := device.Settings{Device: c.name}
		if strings.Contains(c.want, ",") {
			settings.SplitMode = splitLayer // or one GPU would do
		}
		r := mustOpen(t, settings, c.devices...)
		assert.Regexp(t, "^"+c.want+"$", r.load(t, ref.Workload{Target: forward(small(2), 64, 64)}).Device(), c.name)
		assert.Empty(t, r.notices)
	}
}

func TestAutoLoadsNoDriverThatItDoesNotNeed(t *testing.T) {
	type panicking struct{ driver.Driver }
	backend, err := System{Drivers: []driver.Driver{nullDriver{gpu(gibibyte)}, panicking{}}, Unchecked: true}.Open(device.Settings{})
	require.NoError(t, err)
	assert.NoError(t, backend.(io.Closer).Close())
}

func TestAutoPassesOverADeviceThatFailsItsKnownAnswers(t *testing.T) {
	var notices []string
	backend, err := System{Drivers: []driver.Driver{nullDriver{gpu(gibibyte)}}}.Open(device.Settings{Notice: func(line string) { notices = append(notices, line) }})
	require.NoError(t, err)
	text, err := backend.Plan(ref.Workload{Target: forward(small(1), 64, 64)})
	require.NoError(t, err)
	assert.NotContains(t, text, "vulkan")
	require.Len(t, notices, 1)
	assert.Contains(t, notices[0], "vulkan:0 is not used: it does not round as the oracle does (op 1, Multiply by tiny weights (F16, 8×64), differs first")
}

func TestBadSettingsAreRefused(t *testing.T) {
	for want, settings := range map[string]device.Settings{
		`"cuda" is no device`:                       {Device: "cuda"},
		`"vulkan:-1" is no device`:                  {Device: "vulkan:-1"},
		`"" is no device`:                           {Device: "vulkan,"},
		`--device-draft auto,cpu: "auto" is no`:     {DraftDevice: "auto,cpu"},
		"the last device is vulkan:0":               {Device: "vulkan:1"},
		"--device opencl: no driver found":          {Device: "opencl"},
		"--split-mode column":                       {SplitMode: "column"},
		"has 2 shares":                              {TensorSplit: "1,1"},
		`"nan" is no share`:                         {TensorSplit: "nan"},
		"gives no device a share":                   {TensorSplit: "0"},
		"--device-limit speed=1":                    {Limits: "speed=1"},
		"it allows work-groups of 32":               {Device: "vulkan", Limits: "group-size=32"},
		"-t -1":                                     {Threads: -1},
		"--device cpu:avx2,cpu:scalar: name one CP": {Device: "vulkan,cpu:avx2", DraftDevice: "cpu:scalar"},
	} {
		_, err := openOn(t, settings, gpu(gibibyte))
		assert.ErrorContains(t, err, want)
	}
}

func TestNoFlagIsIgnoredInSilence(t *testing.T) {
	for want, settings := range map[string]device.Settings{
		"--split-mode row has no effect": {SplitMode: "row"},
		"-ts has no effect":              {TensorSplit: "1"},
		"-ngld has no effect":            {DraftDevice: "cpu", DraftLayers: new(3)},
		"-ngl has no effect":             {Device: "cpu", Layers: new(3)},
	} {
		assert.Contains(t, strings.Join(mustOpen(t, settings, gpu(gibibyte)).notices, "\n"), want)
	}
}

func TestDevicesListsLimitsAndReasons(t *testing.T) {
	weak := gpu(gibibyte)
	weak.Limits.Buffers = 3
	system := System{Drivers: []driver.Driver{nullDriver{ofKind(driver.Software), weak, gpu(0)}}}
	names, listing, err := system.Devices(device.Settings{Limits: "max-alloc=1MiB"})
	require.NoError(t, err)
	assert.Equal(t, []string{"vulkan:0"}, names)
	assert.Contains(t, listing, "memory 1.00 GiB, max-alloc 1.0 MiB, max-binding 1.0 MiB")
	assert.Contains(t, listing, "only --device vulkan:0 takes it")
	assert.Contains(t, listing, "not usable: it allows work-groups of 64, 16384 bytes of local memory and 3 buffers")
	assert.Contains(t, listing, "not usable: it has no free memory")
}

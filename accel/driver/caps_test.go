package driver_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/testing/need"
)

func TestCapsLowerLimits(t *testing.T) {
	large := driver.Limits{
		Memory: 8 << 30, MaxAlloc: 2 << 30, MaxBinding: 128 << 20, Alignment: 64,
		MaxGroups: [3]int{1 << 20, 65535, 32}, GroupSize: 1024, LocalMemory: 32 << 10, Buffers: 32, Dot: true,
	}
	for text, change := range map[string]func(*driver.Limits){
		"":                                   func(*driver.Limits) {},
		"memory=1TiB,group-size=4096,dot=1,": func(*driver.Limits) {},
		"memory=1.5GiB":                      func(l *driver.Limits) { l.Memory, l.MaxAlloc = 3<<29, 3<<29 },
		"max-binding=2 MB":                   func(l *driver.Limits) { l.MaxBinding = 2e6 },
		"max-alloc=1MiB,memory=64m,max-groups=64": func(l *driver.Limits) {
			l.Memory, l.MaxAlloc, l.MaxBinding, l.MaxGroups = 64<<20, 1<<20, 1<<20, [3]int{64, 64, 32}
		},
		"group-size=64, local-memory=16384, buffers=4, dot=0": func(l *driver.Limits) {
			l.GroupSize, l.LocalMemory, l.Buffers, l.Dot = 64, 16<<10, 4, false
		},
	} {
		caps, err := driver.ParseCaps(text)
		require.NoError(t, err, text)
		want := large
		change(&want)
		assert.Equal(t, want, caps.Lower(large), text)
	}
}

func TestBadCaps(t *testing.T) {
	for text, cause := range map[string]string{
		"speed=1":              "use memory, max-alloc",
		"memory":               "is not a size",
		"memory=0":             "is not a size",
		"memory=-1GiB":         "is not a size",
		"memory=1 parsec":      "is not a size",
		"memory=9999999999TiB": "is not a size",
		"buffers=1.5":          "whole number",
		"max-groups=0":         "whole number",
		"dot=maybe":            "0 or 1",
	} {
		_, err := driver.ParseCaps("max-alloc=1MiB," + text)
		assert.ErrorContains(t, err, "--device-limit "+text+": ")
		assert.ErrorContains(t, err, cause)
	}
}

func TestCappedDriver(t *testing.T) {
	eachDriver(t, func(t *testing.T, api driver.Driver) {
		capped := driver.Capped(api, driver.Caps{MaxAlloc: 4096})
		listed, err := capped.Devices()
		if err != nil {
			need.Missing(t, err.Error())
		}
		assert.EqualValues(t, 4096, listed[0].Limits.MaxAlloc)
		assert.EqualValues(t, 4096, open(t, capped, driver.Options{}).Info().Limits.MaxAlloc)
	})
}

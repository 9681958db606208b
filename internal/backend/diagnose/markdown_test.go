package diagnose

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// choosy is a backend whose machines have chosen variants.
type choosy struct{ ref.Backend }

type choosyMachine struct{ ref.Machine }

func (c choosy) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	m, err := c.Backend.Load(ctx, w)
	return choosyMachine{m}, err
}

func (choosyMachine) Variants() string { return "Multiply  wide\n" }

func TestTheDocumentHasEachOpsVerdictAndSpeeds(t *testing.T) {
	var text string
	o := Options{
		Version: "lockstep v1", Listing: "tried /home/ada/driver.so\n", Devices: []string{"drifting", "cpu"},
		Model:    synth.New(synth.Tiny("llama"), synth.Options{}),
		Document: func(part string) error { text += part; return nil },
		Open: func(s device.Settings) (ref.Backend, error) {
			if s.Device == "drifting" && !s.Unchecked {
				return nil, &check.Difference{Op: "a known answer"}
			}
			backend, err := open(s)
			return choosy{backend}, err
		},
	}
	_, passed, err := report(t.Context(), o)
	require.NoError(t, err)
	assert.False(t, passed)
	assert.Regexp(t, `(?s)^# Lockstep device report\n\n- lockstep v1\n.*tried \[path\]\n`+
		`.*## drifting\n\n\*\*FAILED\*\*.*a known answer.*\| Attend \| not shown \|.*\| Norm \| \*\*differs\*\* \|\n[^#]*`+
		`## cpu\n\nPassed.*\| Multiply F\d+ \| ok \|.*\| Norm \| ok \|.*### Speed.*\n\| 1 \| [\d.]+ \|.*### Variants chosen.*Multiply  wide`, text)
}

func TestNothingPrivateIsReported(t *testing.T) {
	t.Setenv("HOME", "/home/Ada Byron")
	t.Setenv("USERPROFILE", "/home/Ada Byron")
	t.Setenv("USER", "abyron")
	t.Setenv("LOCKSTEP_OPENCL_LIBRARY", "secret project/cl.so")
	for said, want := range map[string]string{
		"/home/Ada Byron/lib/vk.so: cannot open":       "[path]: cannot open",
		"  secret project/cl.so: no such file":         "  [path]: no such file",
		`after "error at /tmp/x/k.cl:3:1" (./a, ~/b)`:  `after "error at [path]:3:1" ([path], [path])`,
		`C:\Users\ada\vk.dll, \\server\share\vk.dll`:   "[path], [path]",
		"built by abyron":                              "built by [name]",
		`/usr/lib/libvulkan.so, C:\Windows\vulkan.dll`: `/usr/lib/libvulkan.so, C:\Windows\vulkan.dll`,
		"RX 6800/6900 (RADV), 3 GB/s; cmd/lockstep":    "RX 6800/6900 (RADV), 3 GB/s; cmd/lockstep",
	} {
		assert.Equal(t, want, anonymous(said))
	}
}

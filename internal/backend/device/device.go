// Package device turns the user's choice of devices into a backend. It knows
// the CPU; a program that has GPUs hands in an Opener of its own.
//
// It is one of Lockstep's insides, with no compatibility promise.
package device

import (
	"fmt"
	"math"
	"strings"

	"github.com/lockstep/lockstep/ref"
)

// Settings holds the device flags as the user gave them. The zero value leaves
// every choice to the Opener.
type Settings struct {
	Device      string // --device: "auto", "cpu[:TIER]", "vulkan[:N]", "opencl[:N]", or a list with commas
	DraftDevice string // --device-draft; empty follows Device
	Threads     int    // -t; zero follows the CPU quota
	Layers      *int   // -ngl: the target's layers on GPUs; nil is as many as fit
	DraftLayers *int   // -ngld
	SplitMode   string // -sm: "none", "layer" or "row"
	TensorSplit string // -ts: each device's share, such as "3,1"
	Limits      string // --device-limit, such as "max-alloc=1MiB,memory=64MiB"

	CPUExperts      *int // --n-cpu-moe: the target's first layers whose experts stay on the CPU; nil leaves it to the plan
	DraftCPUExperts *int // --n-cpu-moe-draft

	// Unchecked opens a device that fails its known answers, so that a check can say more about it.
	Unchecked bool

	Notice   func(line string) // may be nil
	Progress func(line string) // of slow work, such as compiling kernels; may be nil
}

// AllLayers is more layers than any model has.
const AllLayers = math.MaxInt32

// ExpertsFlag names the flag that keeps the experts of so many layers on the CPU.
func ExpertsFlag(layers int, draft bool) string {
	flag := "--n-cpu-moe"
	if layers >= AllLayers {
		flag = "--cpu-moe"
	}
	if draft {
		flag += "-draft"
	}
	return flag
}

// Check refuses the values that no device could take.
func (s Settings) Check() error {
	if s.Threads < 0 {
		return fmt.Errorf("-t %d: give a number of threads, or 0 for one a core", s.Threads)
	}
	for i, layers := range []*int{s.CPUExperts, s.DraftCPUExperts} {
		if layers != nil && *layers < 0 {
			return fmt.Errorf("%s %d: give a number of layers, from 0 up", ExpertsFlag(*layers, i == 1), *layers)
		}
	}
	return nil
}

// Noticef tells the user something that is not an error.
func (s Settings) Noticef(format string, args ...any) {
	if s.Notice != nil {
		s.Notice(fmt.Sprintf(format, args...))
	}
}

// Opener returns the backend that the settings ask for. If that is an
// io.Closer, the caller closes it after its machines.
type Opener func(Settings) (ref.Backend, error)

// OpenCPU is the Opener of a program without GPU drivers. It refuses a GPU that
// is asked for by name, and takes a tier only if that gives its known answers.
func OpenCPU(s Settings) (ref.Backend, error) {
	if err := s.Check(); err != nil {
		return nil, err
	}
	tier, err := cpuTier("--device", s.Device)
	if err != nil {
		return nil, err
	}
	draftTier, err := cpuTier("--device-draft", s.DraftDevice)
	if err != nil {
		return nil, err
	}
	for _, flag := range []struct {
		name string
		set  bool
	}{
		{"--device-draft", draftTier != "" && draftTier != tier},
		{"-ngl", s.Layers != nil && *s.Layers != 0},
		{"-ngld", s.DraftLayers != nil && *s.DraftLayers != 0},
		{"--split-mode", s.SplitMode != "" && s.SplitMode != "none"},
		{"-ts", s.TensorSplit != ""},
		{"--device-limit", s.Limits != ""},
	} {
		if flag.set {
			s.Noticef("%s has no effect: everything runs on one CPU backend", flag.name)
		}
	}
	for i, layers := range []*int{s.CPUExperts, s.DraftCPUExperts} {
		if layers != nil {
			s.Noticef("%s has no effect: everything runs on one CPU backend", ExpertsFlag(*layers, i == 1))
		}
	}
	return s.openTier(tier)
}

// cpuTier returns the tier that a list of devices names, or "" for the best.
func cpuTier(flag, list string) (tier string, err error) {
	for name := range strings.SplitSeq(list, ",") {
		kind, detail, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
		switch {
		case kind == "vulkan" || kind == "opencl":
			return "", fmt.Errorf("%s %s: this program has the CPU backends only; use cmd/lockstep for a GPU", flag, name)
		case kind == "cpu" && tier != "" && detail != "" && detail != tier:
			return "", fmt.Errorf("%s %s: name one CPU tier", flag, list)
		case kind == "cpu" && detail != "":
			tier = detail
		case detail != "" || (kind != "" && kind != "auto" && kind != "cpu" && kind != "none"):
			return "", fmt.Errorf("%s %s: no such device; use auto, cpu, cpu:TIER, vulkan[:N] or opencl[:N]", flag, name)
		}
	}
	return tier, nil
}

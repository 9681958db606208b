package device

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAGPUIsNeverSwappedForTheCPU(t *testing.T) {
	for want, settings := range map[string]Settings{
		"--device vulkan:1: this program has the CPU backends only":     {Device: "cpu,vulkan:1"},
		"--device-draft opencl: this program has the CPU backends only": {DraftDevice: "opencl"},
		"--device cuda: no such device":                                 {Device: "cuda"},
		"sse9":                                                          {Device: "cpu:sse9"},
		"-t -2":                                                         {Threads: -2},
	} {
		_, err := OpenCPU(settings)
		require.ErrorContains(t, err, want)
	}
}

func TestFlagsForGPUsAreNoted(t *testing.T) {
	var notices []string
	_, err := OpenCPU(Settings{Device: "cpu:scalar", Layers: new(99), DraftLayers: new(0), Notice: func(line string) { notices = append(notices, line) }})
	require.NoError(t, err)
	require.Equal(t, []string{"-ngl has no effect: everything runs on one CPU backend"}, notices)
}

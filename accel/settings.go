package accel

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
)

// name is one entry in a list of devices.
type name struct {
	api   driver.API // empty for the CPU
	index int        // or anyIndex
	text  string
}

const anyIndex = -1

func (n name) isGPU() bool { return n.api != "" }

// parseNames reads a list of devices. It returns nil for "auto".
func parseNames(flag, list string) (names []name, err error) {
	if list = strings.ToLower(strings.TrimSpace(list)); list == "" || list == "auto" {
		return nil, nil
	}
	for text := range strings.SplitSeq(list, ",") {
		n := name{index: anyIndex, text: strings.TrimSpace(text)}
		kind, detail, hasDetail := strings.Cut(n.text, ":")
		known := kind == "cpu" || n.text == "none"
		if api := driver.API(kind); api == driver.Vulkan || api == driver.OpenCL {
			if n.api, known = api, true; hasDetail {
				n.index, err = strconv.Atoi(detail)
				known = err == nil && n.index >= 0
			}
		}
		if !known {
			return nil, fmt.Errorf("%s %s: %q is no device; use auto alone, or a list of cpu[:TIER], vulkan[:N] and opencl[:N]", flag, list, n.text)
		}
		names = append(names, n)
	}
	return names, nil
}

// The values of --split-mode.
const (
	splitNone  = "none"
	splitLayer = "layer"
	splitRow   = "row"
)

func parseMode(text string) (string, error) {
	switch mode := strings.ToLower(text); mode {
	case "":
		return splitLayer, nil
	case splitNone, splitLayer, splitRow:
		return mode, nil
	}
	return "", fmt.Errorf("--split-mode %s: use none, layer or row", text)
}

// parseShares reads -ts. Devices beyond its end get no share.
func parseShares(text string, devices int) (shares []float64, err error) {
	if text == "" {
		return nil, nil
	}
	for part := range strings.SplitSeq(strings.ReplaceAll(text, "/", ","), ",") {
		share, err := strconv.ParseFloat(strings.TrimSpace(part), 32)
		if err != nil || !(share >= 0) || math.IsInf(share, 0) {
			return nil, fmt.Errorf("-ts %s: %q is no share; give a number for each device, such as 3,1", text, part)
		}
		shares = append(shares, share)
	}
	if len(shares) > devices {
		return nil, fmt.Errorf("-ts %s has %d shares, and the list of devices has %d; name each in --device", text, len(shares), devices)
	}
	if slices.Max(shares) == 0 {
		return nil, fmt.Errorf("-ts %s gives no device a share", text)
	}
	return append(shares, make([]float64, devices-len(shares))...), nil
}

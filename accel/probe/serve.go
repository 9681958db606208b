package probe

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/lockstep/lockstep/accel/driver"
)

// childVariable tells a child which API to probe.
const childVariable = "LOCKSTEP_PROBE_CHILD"

// The child's lines, among whatever the driver prints.
const (
	greeting = "lockstep probe: ready"
	answer   = "lockstep probe: done"
)

// Serve returns at once, unless this process is a probe's child. Then it answers
// requests until its parent closes the pipe, and exits.
func Serve(drivers []driver.Driver) {
	for _, d := range drivers {
		if os.Getenv(childVariable) == string(d.API()) {
			serve(d)
		}
	}
}

func serve(d driver.Driver) {
	requests := make(chan request)
	go func() { // apart from the driver's calls, so that one that hangs does not outlive the parent
		for decoder := json.NewDecoder(os.Stdin); ; {
			var r request
			if decoder.Decode(&r) != nil {
				os.Exit(0)
			}
			requests <- r
		}
	}()
	fmt.Print("\n" + greeting + "\n")
	var opened driver.Device // a child is asked about one device
	for r := range requests {
		if r.Step == loading {
			_, _ = d.Devices()
		} else if opened == nil {
			opened, _ = d.Open(r.Device, driver.Options{})
		}
		if r.Step == compiling && opened != nil {
			if kernel, err := opened.NewKernel(r.Kernel); err == nil {
				kernel.Free()
			}
		}
		fmt.Print("\n" + answer + "\n")
	}
}

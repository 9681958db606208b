package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref/cpu"
)

// listDevices returns every name that --device takes on this machine, and a description of them.
func (a *app) listDevices() (names []string, listing string, err error) {
	var text strings.Builder
	fmt.Fprintf(&text, "cpu: %d threads", host.Threads())
	if memory := host.Memory(); memory > 0 {
		fmt.Fprintf(&text, ", %.1f GiB of memory", float64(memory)/(1<<30))
	}
	for _, tier := range cpu.Tiers() {
		names = append(names, "cpu:"+tier)
	}
	fmt.Fprintf(&text, "\n  tiers, the fastest first: %s\n", strings.Join(names, ", "))
	if a.GPUs == nil {
		text.WriteString("vulkan, opencl: none, since this program has the CPU backends only; cmd/lockstep has both\n")
		return names, text.String(), nil
	}
	gpus, listing, err := a.GPUs(a.config.Device)
	return append(names, gpus...), text.String() + listing, err
}

func (a *app) devices(context.Context) error {
	if a.GPUs == nil && a.config.Device.Limits != "" {
		a.note("--device-limit has no effect: this program has the CPU backends only")
	}
	_, listing, err := a.listDevices()
	if err != nil {
		return err
	}
	return a.print(listing)
}

// check holds every device to the oracle, or those that --device names.
func (a *app) check(ctx context.Context) (err error) {
	o := check.Options{Version: versionLine(a.Name), Settings: a.config.Device, Open: a.Open}
	if o.Devices, o.Listing, err = a.listDevices(); err != nil {
		return err
	}
	if name := o.Settings.Device; name != "" {
		if err := a.tryDevice(); err != nil {
			return err
		}
		o.Devices = []string{name}
	}
	if a.config.Model != "" {
		location, err := a.locateModel(ctx)
		if err != nil {
			return err
		}
		file, err := model.Open(location.Path, location.Suffix)
		if err != nil {
			return err
		}
		defer file.Close()
		o.Model = file.Model
	}
	if passed, err := check.Report(ctx, a.print, o); passed || err != nil {
		return err
	}
	return errors.New("a device failed the check; choose another with --device, and paste the report into a bug")
}

// tryDevice opens and closes what --device names. A wrong name is no failure of the check, and no bug to report.
func (a *app) tryDevice() error {
	quiet := a.config.Device
	quiet.Notice = nil
	backend, err := a.Open(quiet)
	if closer, ok := backend.(io.Closer); ok && err == nil {
		return closer.Close()
	}
	return err
}

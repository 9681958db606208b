package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/backend/diagnose"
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
	o := diagnose.Options{Version: versionLine(a.Name), Settings: a.config.Device, Open: a.Open}
	if o.Devices, o.Listing, err = a.listDevices(); err != nil {
		return err
	}
	if name := o.Settings.Device; name != "" {
		err := a.tryDevice()
		if _, faulty := errors.AsType[*device.Fault](err); err != nil && (!faulty || a.reportFile == "") {
			return err
		}
		o.Devices = []string{name}
	}
	if a.config.Model != "" {
		location, err := runner.Locate(ctx, a.config)
		if err != nil {
			return err
		}
		file, err := model.Open(location.Path, location.Suffix)
		if err != nil {
			return err
		}
		defer file.Close()
		o.Model = file.Model
	} else if layers := o.Settings.CPUExperts; layers != nil {
		a.notef("%s has no effect without -m: each op is checked on the device", device.ExpertsFlag(*layers, false))
		o.Settings.CPUExperts = nil
	}
	if a.reportFile != "" {
		return a.checkIntoFile(ctx, o)
	}
	if passed, err := diagnose.Report(ctx, a.print, o); passed || err != nil {
		return err
	}
	return errors.New("a device failed the check; choose another with --device, and paste the report into a bug")
}

// checkIntoFile writes each part of the report as it comes, so that a crash leaves those before it.
func (a *app) checkIntoFile(ctx context.Context, o diagnose.Options) error {
	file, err := os.Create(a.reportFile)
	if err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	o.Document = func(text string) error {
		_, err := file.WriteString(text)
		return err
	}
	passed, err := diagnose.Report(ctx, a.print, o)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if !passed {
		return fmt.Errorf("a device failed the check; choose another with --device, and attach %s to a bug", a.reportFile)
	}
	a.notef("the report is in %s", a.reportFile)
	return nil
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

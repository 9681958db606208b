package accel

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/probe"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/internal/backend/check"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
	"github.com/lockstep/lockstep/ref/cpu"
)

// slower is why an integrated GPU that works is not used.
type slower struct {
	name  string
	ratio float64 // of its time to the CPU's
}

func (s *slower) Error() string {
	return fmt.Sprintf("the CPU is %.1f times as fast; --device %s takes it anyway", s.ratio, s.name)
}

// race returns an error if a GPU is integrated, and slower than the CPU. The two
// are timed once for each driver and number of threads.
func (b *backend) race(f found) error {
	wantsGPU := b.target.layers != nil && *b.target.layers >= 0 // -ngl has decided
	if f.info.Kind != driver.Integrated || b.system.time == nil || wantsGPU || single.Usable(b.caps.Lower(f.info.Limits)) != nil {
		return nil
	}
	threads := b.settings.Threads
	if threads <= 0 {
		threads = host.Threads()
	}
	record := driver.Remembered("race 1", probe.Program(), f.info.API, f.info.Name, f.info.DriverVersion, cpu.Tiers()[0], threads, b.caps)
	var ratio float64
	if _, err := fmt.Sscan(string(record.Load()), &ratio); err != nil {
		if b.settings.Progress != nil {
			b.settings.Progress(fmt.Sprintf("timing %s against the CPU, once", f.name()))
		}
		var seconds [2]float64
		for i, open := range []device.Opener{b.alone(f), device.OpenCPU} {
			if seconds[i], err = b.system.time(open, device.Settings{Threads: threads, Progress: b.settings.Progress}); err != nil {
				return err
			}
		}
		ratio = seconds[0] / seconds[1]
		record.Store(fmt.Append(nil, ratio))
	}
	if ratio > 1 {
		return &slower{f.name(), ratio}
	}
	return nil
}

// alone opens a backend of one device.
func (b *backend) alone(f found) device.Opener {
	return func(settings device.Settings) (ref.Backend, error) {
		settings.Device, settings.Limits = f.name(), b.settings.Limits
		// The device's own driver keeps to what probes have found before.
		return System{Drivers: []driver.Driver{f.driver}, Options: b.system.Options, Unchecked: b.system.Unchecked}.Open(settings)
	}
}

// timeRequest returns what a backend would take, in seconds, over a typical request to a small model.
func timeRequest(open device.Opener, settings device.Settings) (seconds float64, err error) {
	const promptTokens, replyTokens = 512, 256
	backend, err := open(settings)
	if err != nil {
		return 0, err
	}
	if closer, ok := backend.(io.Closer); ok {
		defer func() { err = errors.Join(err, closer.Close()) }()
	}
	speed, err := check.Measure(context.Background(), backend)
	if err != nil {
		return 0, err
	}
	return promptTokens/speed.Passes[len(speed.Passes)-1].Rate() + replyTokens/speed.Passes[0].Rate(), nil
}

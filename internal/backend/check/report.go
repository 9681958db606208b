package check

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// Options say what Report checks.
type Options struct {
	Version  string   // the line that --version prints
	Listing  string   // of the devices, as the devices command prints it
	Devices  []string // each a value of --device
	Settings device.Settings
	Open     device.Opener
	Model    *model.Model // nil for the built-in cases
}

// Report holds each device to the oracle, writes what a bug report needs, and
// says whether they all passed. An error is no device's fault: the model cannot
// be read, or write failed, or the context ended.
func Report(ctx context.Context, write func(text string) error, o Options) (passed bool, err error) {
	heading := fmt.Sprintf("%s, arithmetic %d\n\n", o.Version, ref.ArithmeticVersion)
	if o.Listing != "" {
		heading += strings.TrimRight(o.Listing, "\n") + "\n\n"
	}
	var cases []*Case
	if m := o.Model; m == nil {
		cases = BuiltIn()
	} else {
		cases = []*Case{OnModel(m)}
		heading += fmt.Sprintf("model: %s, %d layers, width %d, %d heads of %d\n\n", m.Architecture, m.Layers, m.Width, m.Heads, m.HeadDim)
	}
	if err := write(heading); err != nil {
		return false, err
	}
	for _, c := range cases {
		if err := c.askOracle(ctx, o.threads()); err != nil {
			return false, err
		}
	}
	passed = true
	for _, name := range o.Devices {
		verdict := "ok, every op gives the oracle's bits"
		if failures := o.failures(ctx, name, cases); len(failures) > 0 {
			passed, verdict = false, "FAILED\n  "+strings.Join(failures, "\n  ")
		}
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		if err := write(name + ": " + verdict + "\n"); err != nil {
			return false, err
		}
	}
	return passed, nil
}

func (o Options) threads() int { return cmp.Or(o.Settings.Threads, host.Threads()) }

func (o Options) failures(ctx context.Context, name string, cases []*Case) (failures []string) {
	o.Settings.Device = name
	backend, err := o.Open(o.Settings)
	if err != nil {
		return []string{err.Error()}
	}
	for _, c := range cases {
		if err := c.Compare(ctx, backend.Load, o.threads()); err != nil {
			failures = append(failures, fmt.Sprintf("%s: %v", c.Name, err))
		}
		if ctx.Err() != nil && failures != nil {
			break
		}
	}
	if closer, ok := backend.(io.Closer); ok {
		if err := closer.Close(); err != nil {
			failures = append(failures, err.Error())
		}
	}
	return failures
}

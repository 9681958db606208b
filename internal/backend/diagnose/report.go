// Package diagnose is `lockstep check`: it holds devices to the oracle, and writes what a bug report needs.
//
// It is one of Lockstep's insides, with no compatibility promise.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep/lockstep/internal/backend/check"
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

	// Document, unless nil, receives a fuller report in Markdown, part by part, with each device's speed.
	Document func(text string) error
}

// Report holds each device to the oracle, writes what a bug report needs, and
// says whether they all passed. An error is no device's fault: the model cannot
// be read, or write failed, or the context ended.
func Report(ctx context.Context, write func(text string) error, o Options) (passed bool, err error) {
	heading := fmt.Sprintf("%s, arithmetic %d\n\n", o.Version, ref.ArithmeticVersion)
	if o.Listing != "" {
		heading += strings.TrimRight(o.Listing, "\n") + "\n\n"
	}
	var cases []*check.Case
	if o.Model == nil {
		cases = check.BuiltIn()
	} else {
		cases = []*check.Case{check.OnModel(o.Model)}
		heading += "model: " + describeModel(o.Model) + "\n\n"
	}
	if err := cmp.Or(write(heading), o.document(o.preamble)); err != nil {
		return false, err
	}
	for _, c := range cases {
		if err := c.AskOracle(ctx, o.threads()); err != nil {
			return false, err
		}
	}
	passed = true
	for _, name := range o.Devices {
		found := o.examine(ctx, name, cases)
		if ctx.Err() != nil {
			return false, ctx.Err()
		}
		verdict := "ok, every op gives the oracle's bits"
		if len(found.failures) > 0 {
			passed, verdict = false, "FAILED\n  "+strings.Join(found.failures, "\n  ")
		}
		if err := cmp.Or(o.document(found.section), write(name+": "+verdict+"\n")); err != nil {
			return false, err
		}
	}
	return passed, nil
}

func (o Options) threads() int { return cmp.Or(o.Settings.Threads, host.Threads()) }

func (o Options) document(part func() string) error {
	if o.Document == nil {
		return nil
	}
	return o.Document(part())
}

func describeModel(m *model.Model) string {
	return fmt.Sprintf("%s, %d layers, width %d, %d heads of %d", m.Architecture, m.Layers, m.Width, m.Heads, m.HeadDim)
}

// findings are what became of one device.
type findings struct {
	device   string
	failures []string
	ops      check.Verdicts

	speed      check.Speed // of a device that passed
	unmeasured error
}

func (f *findings) fail(err error) {
	if err != nil {
		f.failures = append(f.failures, err.Error())
	}
}

func (o Options) examine(ctx context.Context, name string, cases []*check.Case) *findings {
	found := &findings{device: name, ops: check.Verdicts{}}
	o.Settings.Device = name
	backend, err := o.Open(o.Settings)
	found.fail(err)
	if _, differs := errors.AsType[*check.Difference](err); differs && o.Document != nil {
		o.Settings.Unchecked = true // to find out about its other ops
		backend, err = o.Open(o.Settings)
	}
	if err != nil {
		return found
	}
	for _, c := range cases {
		err := c.Compare(ctx, backend.Load, o.threads())
		if found.ops.Record(c, err); err != nil {
			found.fail(fmt.Errorf("%s: %w", c.Name, err))
		}
		if ctx.Err() != nil && found.failures != nil {
			break
		}
	}
	if o.Document != nil && found.failures == nil {
		found.speed, found.unmeasured = check.Measure(ctx, backend)
		if _, faulty := errors.AsType[*device.Fault](found.unmeasured); faulty {
			found.fail(fmt.Errorf("measuring its speed: %w", found.unmeasured))
		}
	}
	if closer, ok := backend.(io.Closer); ok {
		found.fail(closer.Close())
	}
	return found
}

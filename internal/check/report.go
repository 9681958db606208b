package check

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep/lockstep/internal/device"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/model"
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
// says whether they all passed.
func Report(ctx context.Context, out io.Writer, o Options) bool {
	fmt.Fprintf(out, "%s, arithmetic %d\n", o.Version, ref.ArithmeticVersion)
	if o.Listing != "" {
		fmt.Fprintf(out, "\n%s\n", strings.TrimRight(o.Listing, "\n"))
	}
	var cases []*Case
	if m := o.Model; m == nil {
		cases = BuiltIn()
	} else {
		cases = []*Case{OnModel(m)}
		fmt.Fprintf(out, "\nmodel: %s, %d layers, width %d, %d heads of %d\n", m.Architecture, m.Layers, m.Width, m.Heads, m.HeadDim)
	}
	fmt.Fprintln(out)
	passed := true
	for _, name := range o.Devices {
		failures := o.failures(ctx, name, cases)
		if len(failures) == 0 {
			fmt.Fprintf(out, "%s: ok, every op gives the oracle's bits\n", name)
			continue
		}
		passed = false
		fmt.Fprintf(out, "%s: FAILED\n  %s\n", name, strings.Join(failures, "\n  "))
	}
	return passed
}

func (o Options) failures(ctx context.Context, name string, cases []*Case) (failures []string) {
	o.Settings.Device = name
	backend, err := o.Open(o.Settings)
	if err != nil {
		return []string{err.Error()}
	}
	for _, c := range cases {
		if err := c.Compare(ctx, backend.Load, host.Threads()); err != nil {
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

package accel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/accel/split"
	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

// machine is a ref.Machine made of one for each place.
type machine struct {
	*split.Runner
	parts  []ref.Machine // nil where nothing runs
	device string
}

// Load implements ref.Backend.
func (b *backend) Load(ctx context.Context, w ref.Workload) (ref.Machine, error) {
	p, err := b.plan(w)
	if err != nil {
		return nil, err
	}
	for _, note := range slices.Concat(p.idle, p.notes) {
		b.settings.Noticef("%s", note)
	}
	m := &machine{parts: make([]ref.Machine, len(b.places))}
	var names []string
	for at, part := range p.split.Workloads {
		if len(part.Programs()) == 0 {
			continue
		}
		loaded, err := b.loadPart(ctx, at, part)
		if err != nil {
			return nil, errors.Join(err, m.Close())
		}
		p.split.GatherPages() // the CPU plans again
		if m.parts[at] = loaded; len(part.Target) > 0 {
			names = append(names, loaded.Device())
		}
	}
	m.Runner, m.device = p.split.On(m.parts), strings.Join(names, ",")
	return m, nil
}

func (b *backend) loadPart(ctx context.Context, at int, w ref.Workload) (ref.Machine, error) {
	if at == onCPU {
		return b.cpu.Load(ctx, w)
	}
	p := b.places[at]
	m, err := p.Load(ctx, w.Programs(), p.limits)
	if err != nil || b.system.Unchecked {
		return m, err
	}
	if err := p.tune(ctx, m, w.Programs()); err != nil {
		return nil, errors.Join(device.Blame(p.Name, err), m.Close())
	}
	return m, nil
}

func (m *machine) Device() string { return m.device }

func (m *machine) Close() (err error) {
	for _, part := range m.parts {
		if part != nil {
			err = errors.Join(err, part.Close())
		}
	}
	return err
}

// Variants returns a table of the tilings that were chosen, with the time of each that was timed.
func (m *machine) Variants() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "device\tmatrices\trows\ttiling\tµs")
	for _, part := range m.parts {
		if part, ok := part.(*single.Machine); ok {
			for _, c := range part.Choices() {
				if fmt.Fprintf(table, "%s\t%s\t%d\t%v", part.Device(), c.Shape, c.Rows, c.Tiling); c.Took > 0 {
					fmt.Fprintf(table, "\t%.1f", c.Took.Seconds()*1e6)
				}
				fmt.Fprintln(table)
			}
		}
	}
	_ = table.Flush() // a strings.Builder cannot fail
	return text.String()
}

// Profile runs a batch, and returns a table of each kernel's time and speed.
func (m *machine) Profile(p *ref.Program, b *ref.Batch) (string, error) {
	type key struct{ device, kernel string }
	type sum struct {
		calls, bytes int
		took         time.Duration
	}
	var lock sync.Mutex
	sums := map[key]sum{}
	for _, part := range m.parts {
		if part, ok := part.(*single.Machine); ok {
			part.Observe = func(kernel string, took time.Duration, bytes int) {
				lock.Lock()
				defer lock.Unlock()
				s := sums[key{part.Device(), kernel}]
				sums[key{part.Device(), kernel}] = sum{s.calls + 1, s.bytes + bytes, s.took + took}
			}
			defer func() { part.Observe = nil }()
		}
	}
	if _, err := m.Run(p, b); err != nil {
		return "", err
	}
	if len(sums) == 0 {
		return "no kernel was timed: none ran on a device that has a clock\n", nil
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "device\tkernel\tcalls\tms\tGB/s")
	for _, k := range slices.SortedFunc(maps.Keys(sums), func(a, b key) int { return cmp.Compare(sums[b].took, sums[a].took) }) {
		s := sums[k]
		fmt.Fprintf(table, "%s\t%s\t%d\t%.3f\t%.2f\n", k.device, k.kernel, s.calls, s.took.Seconds()*1e3, float64(s.bytes)/float64(max(s.took, 1)))
	}
	err := table.Flush()
	return text.String(), err
}

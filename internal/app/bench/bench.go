// Package bench measures a backend's speed on one model, beside llama-bench if
// that is given. It is one of Lockstep's insides, with no compatibility promise.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// Options says what to measure. Zero values take the defaults.
type Options struct {
	Path, Suffix string // a model on disk, as model.Open takes it
	Shape        string // or a built-in shape, such as "qwen3-0.6b:Q4_K_M"
	SavePath     string // where Save writes that

	Backend ref.Backend
	Threads int    // the backend's, which the peer and the streaming read get too
	Peer    string // a llama-bench program

	Rounds int   // each figure is the median of so many; 5
	Rows   []int // the passes to time; 1 to 32
	Depths []int // at which to time decoding; 4096 and 16384, and none if empty but not nil

	Progress func(line string) // may be nil
}

// What a round measures, as llama-bench's -p and -n do.
const (
	prefillTokens = 256
	decodeTokens  = 32
	depthTokens   = 8
)

// Limits on the options.
const (
	maxRounds = 1000
	maxDepth  = 1 << 20
)

// slowPass is the time for one token beyond which the defaults would take too long.
const slowPass = 500 * time.Millisecond

// Run takes the measurements.
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	if o.Threads <= 0 {
		o.Threads = host.Threads()
	}
	report := &Report{Model: o.Path, Threads: o.Threads}
	var other *peer
	if o.Peer != "" {
		if other, err = findPeer(ctx, o.Peer, o.Threads); err != nil {
			return nil, err
		}
	}
	if o.Shape != "" {
		report.Model = o.Shape + " (random weights)"
	} else if o.Suffix != "" {
		report.Model += ":" + o.Suffix
	}
	if o.Shape != "" && other != nil {
		folder, err := os.MkdirTemp("", "lockstep-bench-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(folder)
		if err := o.writeShape(filepath.Join(folder, "shape.gguf")); err != nil {
			return nil, err
		}
	}

	o.progress("loading")
	start := time.Now()
	m, file, err := o.open()
	if err != nil {
		return nil, err
	}
	if file != nil {
		defer func() { err = errors.Join(err, file.Close()) }()
	}
	s, err := load(ctx, o.Backend, m, o.mostRows(), slices.Max(append(o.depths(), 0)))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.machine.Close()) }()
	report.LoadSeconds = time.Since(start).Seconds()
	s.pass(0, 1, true)
	report.FirstTokenSeconds = time.Since(start).Seconds()
	report.Device, report.WeightBytes = s.machine.Device(), ref.FootprintOf([]*ref.Program{s.program}).Weights

	prefill := prefillTokens
	if s.pass(0, 1, true) > slowPass.Seconds() && other == nil {
		prefill = o.shorten(report)
	}
	if err := o.measure(s, other, prefill, report); err != nil || m.MTPLayers == 0 {
		return report, err
	}
	if err := o.measureMTP(s, m, file, report); err != nil {
		report.Notes = append(report.Notes, "the MTP layer was not measured: "+err.Error())
	}
	return report, ctx.Err()
}

// Validate finds those of Run's refusals that need no model, for a caller who has yet to download it.
func (o *Options) Validate(ctx context.Context) error {
	err := o.checkLimits()
	if err == nil && o.Peer != "" {
		_, err = findPeer(ctx, o.Peer, o.Threads)
	}
	return err
}

func (o *Options) check() error {
	switch {
	case (o.Path == "") == (o.Shape == ""):
		return errors.New("name what to measure with either -m or --shape")
	case o.Peer != "" && o.Path != "" && (o.Suffix != "" || !strings.EqualFold(filepath.Ext(o.Path), ".gguf")):
		return errors.New("--peer reads the same file, so -m must be a GGUF file with no suffix; or use --shape")
	}
	return o.checkLimits()
}

func (o *Options) checkLimits() error {
	switch {
	case o.Rounds < 0 || o.Rounds > maxRounds:
		return fmt.Errorf("--rounds must be from 1 to %d", maxRounds)
	case slices.ContainsFunc(o.Rows, func(n int) bool { return n < 1 || n > prefillTokens }):
		return fmt.Errorf("--rows must each be from 1 to %d", prefillTokens)
	case slices.ContainsFunc(o.Depths, func(n int) bool { return n < 1 || n > maxDepth }):
		return fmt.Errorf("--depths must each be from 1 to %d", maxDepth)
	}
	return nil
}

func (o *Options) progress(format string, args ...any) {
	if o.Progress != nil {
		o.Progress(fmt.Sprintf(format, args...))
	}
}

// rows lists the passes to time, in order, starting with the one that the others are compared to.
func (o *Options) rows() []int {
	rows := append([]int{1}, o.Rows...)
	for n := 2; o.Rows == nil && n <= 32; n++ {
		rows = append(rows, n)
	}
	slices.Sort(rows)
	return slices.Compact(rows)
}

func (o *Options) rounds() int { return cmp.Or(o.Rounds, 5) }

func (o *Options) mostRows() int { return slices.Max(o.rows()) }

func (o *Options) depths() []int {
	if o.Depths == nil {
		return []int{4096, 16384}
	}
	return slices.Sorted(slices.Values(o.Depths))
}

// shorten lowers the defaults for a slow device, and returns the prefill's length.
func (o *Options) shorten(report *Report) int {
	report.Notes = append(report.Notes, "a pass is slow here, so the defaults were cut; --rounds, --rows and --depths ask for more")
	o.Rounds = max(o.Rounds, 1)
	if o.Rows == nil {
		o.Rows = []int{4, 8}
	}
	if o.Depths == nil {
		o.Depths = []int{}
	}
	return 16
}

// writeShape puts the shape in a file, which both programs then read.
func (o *Options) writeShape(path string) error {
	m, err := synth.Shape(o.Shape)
	if err != nil {
		return err
	}
	o.progress("writing %s to a temporary file", o.Shape)
	_, err = synth.WriteGGUF(path, m, 1)
	o.Path, o.Shape = path, ""
	return err
}

// Save writes the shape to a new file, with any MTP layer, for the commands that take no shape.
func (o *Options) Save() error {
	path := o.SavePath
	m, err := synth.Shape(o.Shape)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("--save %s: the file exists; remove it, or give another name", path)
	}
	if m.MTPLayers == 0 {
		_, err := synth.WriteGGUF(path, m, 1)
		return err
	}
	layer, err := synth.ShapeMTP(o.Shape)
	if err != nil {
		return err
	}
	return synth.WriteWithMTP(path, m, layer)
}

// open returns the model, and its file unless it is a shape.
func (o *Options) open() (m *model.Model, file *model.File, err error) {
	if o.Shape != "" {
		m, err = synth.Shape(o.Shape)
		return m, nil, err
	}
	file, err = model.Open(o.Path, o.Suffix)
	if err != nil {
		return nil, nil, err
	}
	return file.Model, file, nil
}

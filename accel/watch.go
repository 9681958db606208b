package accel

import (
	"fmt"
	"time"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/internal/backend/device"
)

// A user first hears of compiling once it has taken firstReport, and then after each nextReport.
const (
	firstReport = 500 * time.Millisecond
	nextReport  = 3 * time.Second
)

// watched is a device whose errors are its own faults, and whose compiling shows progress.
type watched struct {
	driver.Device
	name     string
	progress func(line string) // may be nil

	compiled int
	quiet    time.Duration // how much more compiling may go unreported
	deferred string        // the line for a kernel that has not run yet: some drivers compile only then
}

func watch(name string, d driver.Device, progress func(string)) *watched {
	return &watched{Device: d, name: name, progress: progress, quiet: firstReport}
}

func (w *watched) blame(err error) error { return device.Blame(w.name, err) }

func (w *watched) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	w.compiled++
	w.deferred = fmt.Sprintf("compiling kernels for %s: number %d, %s", w.name, w.compiled, source.Name)
	defer w.report(w.deferred)()
	kernel, err := w.Device.NewKernel(source)
	return kernel, w.blame(err)
}

// report shows a line if the quiet time runs out before done is called.
func (w *watched) report(line string) (done func()) {
	if line == "" || w.progress == nil {
		return func() {}
	}
	start, shown := time.Now(), make(chan struct{})
	timer := time.AfterFunc(w.quiet, func() {
		w.progress(line)
		close(shown)
	})
	return func() {
		if w.quiet -= time.Since(start); !timer.Stop() {
			<-shown
			w.quiet = max(w.quiet+nextReport, firstReport)
		}
	}
}

func (w *watched) NewBuffer(size int64, memory driver.Memory) (driver.Buffer, error) {
	buffer, err := w.Device.NewBuffer(size, memory)
	return buffer, w.blame(err)
}

func (w *watched) Write(buffer driver.Buffer, offset int64, data []byte) error {
	return w.blame(w.Device.Write(buffer, offset, data))
}

func (w *watched) Read(buffer driver.Buffer, offset int64, data []byte) error {
	return w.blame(w.Device.Read(buffer, offset, data))
}

func (w *watched) Record(commands []driver.Command, timed bool) (driver.List, error) {
	list, err := w.Device.Record(commands, timed)
	return list, w.blame(err)
}

func (w *watched) Submit(list driver.List) error {
	defer w.report(w.deferred)()
	return w.blame(w.Device.Submit(list))
}

func (w *watched) Wait() error {
	defer w.report(w.deferred)()
	w.deferred = ""
	return w.blame(w.Device.Wait())
}

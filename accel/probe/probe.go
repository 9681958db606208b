// Package probe keeps a driver that aborts or hangs from taking the program with
// it. A child process is the first to load the driver, to open each device and to
// compile each kernel, and what became of it is remembered until the driver changes.
//
// It is one of Lockstep's insides, with no compatibility promise.
package probe

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/lockstep/lockstep/accel/driver"
)

// A Failure is a driver's crash or hang in a child process.
type Failure struct {
	What string
	// Remembered says that it happened in an earlier run.
	Remembered bool
}

func (f *Failure) Error() string {
	if f.Remembered {
		return "in an earlier run, " + f.What + "; `lockstep check` tries it again"
	}
	return f.What
}

// Driver is a driver.Driver whose risky calls a child makes first. The program must call Serve.
type Driver struct {
	driver.Driver
	// Retry probes again what has failed before.
	Retry bool
}

// Devices implements driver.Driver.
func (d Driver) Devices() ([]driver.Info, error) {
	if err := d.once(request{Step: loading}); err != nil {
		return nil, err
	}
	return d.Driver.Devices()
}

// Open implements driver.Driver.
func (d Driver) Open(index int, options driver.Options) (driver.Device, error) {
	if err := d.once(request{Step: opening, Device: index}); err != nil {
		return nil, err
	}
	opened, err := d.Driver.Open(index, options)
	if err != nil || opened.Info().Kind == driver.Software { // which compiles too slowly to do so twice
		return opened, err
	}
	return &device{Device: opened, session: d.newSession(), index: index}, nil
}

func (d Driver) once(r request) error {
	s := d.newSession()
	defer s.stop()
	return s.try(r)
}

// device has its kernels compiled by a child first, which leaves them in the disk cache.
type device struct {
	driver.Device
	session *session
	index   int
}

func (d *device) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	if err := d.session.try(request{Step: compiling, Device: d.index, Kernel: source}); err != nil {
		return nil, err
	}
	return d.Device.NewKernel(source)
}

func (d *device) Close() error {
	d.session.stop()
	return d.Device.Close()
}

// A step is a risky call, in the words of a message.
type step string

const (
	loading   step = "loading"
	opening   step = "opening the device"
	compiling step = "compiling a kernel"
)

// A request is a step for the child to take.
type request struct {
	Step   step
	Device int
	Kernel driver.KernelSource
}

const timeoutVariable = "LOCKSTEP_PROBE_TIMEOUT"

func (r request) timeout() (limit time.Duration, err error) {
	limit = 15 * time.Second
	if text := os.Getenv(timeoutVariable); text != "" {
		if limit, err = time.ParseDuration(text); err != nil || limit <= 0 {
			return 0, fmt.Errorf("%s=%s: give a time above zero, such as 30s", timeoutVariable, text)
		}
	}
	if r.Step == compiling {
		limit *= 8
	}
	return limit, nil
}

// survived is the record of a step that did no harm. Any other record is a Failure's What.
const survived = "ok"

// try returns an error if the request would crash or hang this process. The
// driver's ordinary errors are left for the caller to meet for itself.
func (s *session) try(r request) error {
	limit, err := r.timeout()
	if err != nil {
		return err
	}
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	record := driver.Remembered("probe 1", s.installation, sha256.Sum256(line))
	switch what := string(record.Load()); {
	case what == survived:
		return nil
	case what != "" && !s.Retry:
		return &Failure{what, true}
	}
	switch ending := s.ask(line, limit); {
	case ending == nil:
		record.Store([]byte(survived))
		return nil
	case !ending.started: // no child can be had here, which says nothing about the driver
		return nil
	default:
		what := ending.describe(r.Step, limit)
		if !ending.interrupted() {
			record.Store([]byte(what))
		}
		return &Failure{What: what}
	}
}

package strict

import (
	"time"

	"github.com/lockstep/lockstep/accel/driver"
)

// Null returns a device that holds no memory, runs nothing and reads back
// zeros. Wrapped, it checks a plan for hardware that is not there.
func Null(info driver.Info) driver.Device { return nullDevice{info} }

type nullDevice struct{ info driver.Info }

// A nullObject is a buffer, a kernel or a list.
type nullObject struct{ size int64 }

func (o nullObject) Size() int64                   { return o.size }
func (nullObject) Times() ([]time.Duration, error) { return nil, nil }
func (nullObject) Free()                           {}

func (d nullDevice) Info() driver.Info { return d.info }

func (nullDevice) NewBuffer(size int64, _ driver.Memory) (driver.Buffer, error) {
	return nullObject{size}, nil
}

func (nullDevice) Read(_ driver.Buffer, _ int64, data []byte) error {
	clear(data)
	return nil
}

func (nullDevice) Write(driver.Buffer, int64, []byte) error             { return nil }
func (nullDevice) NewKernel(driver.KernelSource) (driver.Kernel, error) { return nullObject{}, nil }
func (nullDevice) Record([]driver.Command, bool) (driver.List, error)   { return nullObject{}, nil }
func (nullDevice) Submit(driver.List) error                             { return nil }
func (nullDevice) Wait() error                                          { return nil }
func (nullDevice) Close() error                                         { return nil }

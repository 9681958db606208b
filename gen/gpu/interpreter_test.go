package main

import (
	"errors"
	"slices"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/gen/gpu/ir"
)

// interpreted is a driver whose one device interprets the kernels' IR. It passes
// for a large GPU with a matrix unit, so it gets the variants that no software driver does.
type interpreted struct {
	info driver.Info
	// Faults, or nil.
	skips, rejects, loses func(*hostKernel) bool
}

func largeGPU() interpreted {
	return interpreted{info: driver.Info{API: driver.Vulkan, Name: "interpreter", Kind: driver.Discrete, RoundsToNearest: true, Limits: driver.Limits{
		Memory: 1 << 30, MaxAlloc: 1 << 30, MaxBinding: 1 << 30, Alignment: 16, MaxGroups: [3]int{65535, 1, 1},
		GroupSize: 1024, LocalMemory: 48 << 10, Buffers: 4, Dot: true, Matrix: true,
	}}}
}

func (d interpreted) API() driver.API                                 { return d.info.API }
func (d interpreted) Devices() ([]driver.Info, error)                 { return []driver.Info{d.info}, nil }
func (d interpreted) Open(int, driver.Options) (driver.Device, error) { return d, nil }
func (d interpreted) Info() driver.Info                               { return d.info }
func (interpreted) Wait() error                                       { return nil }
func (interpreted) Close() error                                      { return nil }

type freed struct{}

func (freed) Free() {}

type hostBuffer struct {
	freed
	words []uint32
}

func (b *hostBuffer) Size() int64 { return 4 * int64(len(b.words)) }

func bytesOf(b driver.Buffer) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&b.(*hostBuffer).words[0])), b.Size())
}

func wordsOf(r driver.Range) []uint32 { return r.Buffer.(*hostBuffer).words[r.Offset/4:][:r.Size/4] }

func (interpreted) NewBuffer(size int64, _ driver.Memory) (driver.Buffer, error) {
	return &hostBuffer{words: slices.Repeat([]uint32{0xfffefffe}, int(size/4))}, nil
}

func (interpreted) Write(b driver.Buffer, offset int64, data []byte) error {
	copy(bytesOf(b)[offset:], data)
	return nil
}

func (interpreted) Read(b driver.Buffer, offset int64, data []byte) error {
	copy(data, bytesOf(b)[offset:])
	return nil
}

type hostKernel struct {
	freed
	*ir.Kernel
	specials []uint32
}

func (k *hostKernel) special(name string) uint32 {
	if i := slices.IndexFunc(k.Specials, func(f ir.Field) bool { return f.Name == name }); i >= 0 {
		return k.specials[i]
	}
	return 0
}

var described = kernels()

func (d interpreted) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	k := described[slices.IndexFunc(described, func(k *ir.Kernel) bool { return k.Name == source.Name })]
	compiled := &hostKernel{Kernel: k, specials: source.Constants}
	if d.rejects != nil && d.rejects(compiled) {
		return nil, errors.New("too many registers")
	}
	return compiled, nil
}

type hostList struct {
	freed
	commands []driver.Command
}

func (*hostList) Times() ([]time.Duration, error) { return nil, nil }

func (interpreted) Record(commands []driver.Command, _ bool) (driver.List, error) {
	return &hostList{commands: commands}, nil
}

func (device interpreted) Submit(list driver.List) error {
	for _, command := range list.(*hostList).commands {
		switch c := command.(type) {
		case driver.Copy:
			copy(wordsOf(c.To), wordsOf(c.From))
		case driver.Dispatch:
			k := c.Kernel.(*hostKernel)
			if device.loses != nil && device.loses(k) {
				return driver.ErrLost
			}
			if device.skips != nil && device.skips(k) {
				continue
			}
			d := ir.Dispatch{Specials: k.specials, Params: c.Params, Groups: c.Groups[0]}
			for _, r := range c.Buffers {
				d.Buffers = append(d.Buffers, wordsOf(r))
			}
			if err := k.Interpret(d); err != nil {
				return err
			}
		}
	}
	return nil
}

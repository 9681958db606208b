package main

import (
	"context"
	"errors"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/conformance/strict"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/ref"
)

// findings are what a model asks of a device.
type findings struct {
	kernels    []driver.KernelSource
	dispatches map[int]int // a layer, by rows
	readBack   int
}

// counting is a device that runs nothing.
type counting struct {
	driver.Device
	kernels          []driver.KernelSource
	dispatches, read int
}

func (c *counting) NewKernel(source driver.KernelSource) (driver.Kernel, error) {
	c.kernels = append(c.kernels, source)
	return c.Device.NewKernel(source)
}

func (c *counting) Record(commands []driver.Command, timed bool) (driver.List, error) {
	for _, command := range commands {
		if _, ok := command.(driver.Dispatch); ok {
			c.dispatches++
		}
	}
	return c.Device.Record(commands, timed)
}

func (c *counting) Read(buffer driver.Buffer, offset int64, data []byte) error {
	c.read += len(data)
	return c.Device.Read(buffer, offset, data)
}

const depth = 8192

// survey runs two and three layers of a shape, and then has every rival tiling compiled.
func survey(shape string, api driver.API, matrixUnit bool, formats synth.Formats) (f findings, err error) {
	const gibibyte = 1 << 30
	c := &counting{Device: strict.Null(driver.Info{API: api, Kind: driver.Discrete, RoundsToNearest: true, Limits: driver.Limits{
		Memory: 8 * gibibyte, MaxAlloc: gibibyte, MaxBinding: gibibyte, Alignment: 16, MaxGroups: [3]int{1 << 20, 1, 1},
		GroupSize: 1024, LocalMemory: 48 << 10, Buffers: 4, Dot: true, Matrix: matrixUnit,
	}})}
	device, ctx := single.New("null", c, driver.Caps{}), context.Background()
	whole, err := synth.Shape(shape)
	if err != nil {
		return f, err
	}
	f.dispatches = map[int]int{}
	for layers, sign := range map[int]int{2: -1, 3: 1} {
		config := whole.Config
		config.Layers, config.Vocabulary = layers, 8192
		m := synth.New(config, synth.Options{Formats: formats, Tied: true})
		cache := ref.NewCache(&config, 2*depth/ref.PageSize)
		programs := []*ref.Program{{Cache: cache, MaxRows: 256, MaxGathered: 64}}
		ref.Forward(programs[0], m, ref.Taps{})
		machine, err := device.Load(ctx, programs, c.Info().Limits)
		if err != nil {
			return f, err
		}
		for _, position := range []int{depth, 0} {
			for _, rows := range []int{256, 8, 1} {
				c.dispatches, c.read = 0, 0
				if _, err := machine.Run(programs[0], chain(position, rows)); err != nil {
					return f, err
				}
				if position == 0 {
					f.dispatches[rows], f.readBack = f.dispatches[rows]+sign*c.dispatches, c.read
				}
			}
		}
		if err := errors.Join(machine.Tune(ctx, programs, func(single.Trial) error { return nil }), machine.Close()); err != nil {
			return f, err
		}
	}
	f.kernels = c.kernels
	return f, nil
}

func chain(position, rows int) *ref.Batch {
	b := &ref.Batch{Sequences: [][]int32{nil}, Best: true}
	for i := range rows {
		b.Rows = append(b.Rows, ref.Row{Position: int32(position + i), Logits: rows-i <= 8})
	}
	for page := range (position+rows-1)/ref.PageSize + 1 {
		b.Sequences[0] = append(b.Sequences[0], int32(page))
	}
	return b
}

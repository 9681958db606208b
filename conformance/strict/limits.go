package strict

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/accel/driver"
)

// within returns an error unless least ≤ value ≤ most.
func within[T int | int64](what string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %d, and must be from %d to %d", what, value, least, most)
	}
	return nil
}

func (d *Device) checkAllocation(size int64) error {
	limits := d.info.Limits
	return cmp.Or(limits.CheckAlloc(size), within("the memory in use", d.Counts().Memory+size, 0, limits.Memory))
}

func (d *Device) checkSource(source driver.KernelSource) error {
	limits := d.info.Limits
	err := cmp.Or(
		within("the work-group size", source.GroupSize, 1, limits.GroupSize),
		within("the local memory", source.LocalMemory, 0, limits.LocalMemory),
		within("the number of buffers", len(source.Buffers), 1, limits.Buffers),
		within("the number of parameters", source.Params, 0, driver.MaxParams),
		checkSPIRV(source.SPIRV, d.info),
		checkOpenCL(source.OpenCL, d.info),
	)
	if err != nil {
		return fmt.Errorf("kernel %s: %w", source.Name, err)
	}
	return nil
}

func (d *Device) checkCommands(commands []driver.Command) error {
	for i, command := range commands {
		err := errors.New("it is neither a Dispatch nor a Copy")
		switch command := command.(type) {
		case driver.Dispatch:
			err = d.checkDispatch(command)
		case driver.Copy:
			err = d.checkCopy(command)
		}
		if err != nil {
			return fmt.Errorf("command %d: %w", i, err)
		}
	}
	return nil
}

func (d *Device) checkDispatch(dispatch driver.Dispatch) error {
	k, ok := dispatch.Kernel.(*kernel)
	if !ok {
		return errors.New("the kernel is nil or another device's")
	}
	limits := d.info.Limits
	err := cmp.Or(
		k.check(d),
		within("the number of buffers", len(dispatch.Buffers), len(k.source.Buffers), len(k.source.Buffers)),
		within("the number of parameters", len(dispatch.Params), k.source.Params, k.source.Params),
	)
	for i, groups := range dispatch.Groups {
		err = cmp.Or(err, within("the number of groups along "+"xyz"[i:i+1], groups, 1, limits.MaxGroups[i]))
	}
	for i, r := range dispatch.Buffers {
		if problem := d.checkBinding(r); err == nil && problem != nil {
			err = fmt.Errorf("buffer %d: %w", i, problem)
		}
	}
	if err == nil {
		err = checkOverlaps(dispatch.Buffers, k.source.Buffers)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", k.name, err)
	}
	return nil
}

func (d *Device) checkBinding(r driver.Range) error {
	limits := d.info.Limits
	if r.Offset%limits.Alignment != 0 {
		return fmt.Errorf("offset %d is not a multiple of %d", r.Offset, limits.Alignment)
	}
	err := cmp.Or(d.checkBounds(r), within("the range's size", r.Size, 1, limits.MaxBinding))
	if err == nil && r.Size%4 != 0 {
		return fmt.Errorf("a range of %d bytes ends inside a word", r.Size)
	}
	return err
}

// checkOverlaps allows a range that is written to be bound twice, but not to overlap
// another. In OpenCL the two are different objects, which a device may keep apart.
func checkOverlaps(ranges []driver.Range, access []driver.Access) error {
	for i, written := range ranges {
		for j, other := range ranges {
			if access[i] == driver.ReadWrite && written != other && written.Overlaps(other) {
				return fmt.Errorf("buffer %d is written, and overlaps buffer %d in part", i, j)
			}
		}
	}
	return nil
}

func (d *Device) checkCopy(c driver.Copy) error {
	if c.From.Size < 1 || c.From.Size != c.To.Size {
		return fmt.Errorf("it copies %d bytes to a range of %d", c.From.Size, c.To.Size)
	}
	if c.From.Overlaps(c.To) {
		return errors.New("the copy's ranges overlap")
	}
	return cmp.Or(d.checkBounds(c.From), d.checkBounds(c.To))
}

func (d *Device) checkBounds(r driver.Range) error {
	b, ok := r.Buffer.(*buffer)
	if !ok {
		return errors.New("the buffer is nil or another device's")
	}
	return cmp.Or(b.check(d), driver.CheckBounds(b, r.Offset, r.Size))
}

package vulkan

import (
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
)

// A footprint is the memory that some commands read and write.
type footprint struct {
	reads, writes []driver.Range
}

func footprintOf(command driver.Command) (f footprint) {
	switch command := command.(type) {
	case driver.Copy:
		f.reads, f.writes = []driver.Range{command.From}, []driver.Range{command.To}
	case driver.Dispatch:
		for i, access := range command.Kernel.(*kernel).access {
			if access == driver.ReadOnly {
				f.reads = append(f.reads, command.Buffers[i])
			} else {
				f.writes = append(f.writes, command.Buffers[i])
			}
		}
	}
	return f
}

// admit adds a command to those since the last barrier. If it conflicts with
// them, admit starts afresh from it and reports that a barrier must come first.
func (f *footprint) admit(next footprint) (barrier bool) {
	if overlap(f.writes, next.reads) || overlap(f.writes, next.writes) || overlap(f.reads, next.writes) {
		*f = next
		return true
	}
	f.reads, f.writes = append(f.reads, next.reads...), append(f.writes, next.writes...)
	return false
}

func overlap(these, those []driver.Range) bool {
	return slices.ContainsFunc(these, func(r driver.Range) bool { return slices.ContainsFunc(those, r.Overlaps) })
}

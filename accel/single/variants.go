package single

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/ref"
)

// Pretence makes a small batch take the variants of a large one, so that known answers can try them.
type Pretence struct {
	Crowded bool // it has work-groups enough to fill a GPU
	Deep    bool // its attention has too many spans to keep apart
}

// Pretences lists them all.
var Pretences = []Pretence{{}, {Crowded: true}, {Deep: true}, {Crowded: true, Deep: true}}

// Pretend must come before the machine's first pass.
func (m *Machine) Pretend(p Pretence) { m.pretence = p }

// crowded reports whether so many work-groups fill a large GPU.
func (r *recorder) crowded(groups int) bool { return groups >= 2048 || r.pretence.Crowded }

// threads is the size of the work-groups of a kernel that takes a span each. A
// few of them are done soonest with a thread for each column.
func (r *recorder) threads(groups int) int {
	if r.plain || r.crowded(groups) || r.layout.limits.GroupSize < ref.MatrixSpan {
		return kernel.GroupSize
	}
	return ref.MatrixSpan
}

// ahead is the number of loads that a norm over so many columns keeps in flight.
func (r *recorder) ahead(width int) int {
	if r.plain {
		return 1
	}
	const most = 64
	loads := over(width, ref.Lanes)
	return over(loads, over(loads, most))
}

package single

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
)

// A submission is bounded so that no watchdog ends it. It holds the work of a
// decoding pass of decodingRows, or leastBudget multiply-adds if that is more.
// An integrated GPU can hold a model that is large for its speed, so there it
// holds at most integratedBudget.
const (
	leastBudget      = 1 << 26
	integratedBudget = 1 << 34
	mostCommands     = 4096
)

// A program keeps up to mostRecordings. Each takes memory from the driver, so the
// hundreds of small programs of a split by rows share sharedRecordings.
const (
	mostRecordings   = 64
	sharedRecordings = 2048
)

// cost is what a command does, for bounding submissions and for profiles.
type cost struct {
	label string
	work  int // multiply-adds
	bytes int
}

// recording is a pass, ready to replay.
type recording struct {
	outline     outline
	submissions []submission
}

type submission struct {
	commands []driver.Command // until they are recorded
	costs    []cost
	work     int
	list     driver.List
}

// recorder collects the commands of a pass.
type recorder struct {
	*program
	recording
	layout   *layout
	device   *Device
	kind     driver.Kind
	plain    bool // it takes one variant of each kernel but Multiply
	pretence Pretence
	uploaded map[*buffer]int // how much of each upload buffer is spoken for
	err      error
}

func (r *recorder) budget() int {
	budget := max(leastBudget, decodingRows*r.rowWork)
	if r.kind == driver.Integrated {
		return int(min(int64(budget), integratedBudget))
	}
	return budget
}

func (r *recorder) add(command driver.Command, c cost) {
	last := len(r.submissions) - 1
	if last < 0 || r.submissions[last].work+c.work > r.budget() || len(r.submissions[last].commands) == mostCommands {
		r.submissions, last = append(r.submissions, submission{}), last+1
	}
	s := &r.submissions[last]
	if s.commands, s.work = append(s.commands, command), s.work+c.work; r.outline.timed {
		s.costs = append(s.costs, c)
	}
}

func (r *recorder) copy(from, to driver.Range) {
	r.add(driver.Copy{From: from, To: to}, cost{label: "upload", bytes: int(from.Size)})
}

// launch cuts a launch into dispatches that the device and the budget allow.
func (r *recorder) launch(l kernel.Launch, c cost) {
	if l.Groups == 0 || r.err != nil {
		return
	}
	var compiled driver.Kernel
	if compiled, r.err = r.device.compiled(l.Variant); r.err != nil {
		return
	}
	each := min(r.layout.limits.MaxGroups[0], over(l.Groups, max(over(c.work, r.budget()), 1)))
	for first := 0; first < l.Groups; first += each {
		groups, params := min(each, l.Groups-first), slices.Clone(l.Params)
		params[0] = uint32(first)
		r.add(driver.Dispatch{Kernel: compiled, Buffers: l.Buffers, Params: params, Groups: [3]int{groups, 1, 1}},
			cost{cmp.Or(c.label, l.Variant.Name), c.work / l.Groups * groups, c.bytes * groups / l.Groups})
	}
}

// recorded returns the recording for an outline, and makes it if need be.
// Nothing is in flight, so an old one can be freed.
func (m *Machine) recorded(p *program, o outline) (*recording, error) {
	for i, old := range slices.Backward(p.recordings) {
		if old.outline.sizes == o.sizes && slices.Equal(old.outline.gathered, o.gathered) && slices.Equal(old.outline.legs, o.legs) {
			p.recordings = append(slices.Delete(p.recordings, i, i+1), old)
			return old, nil
		}
	}
	if len(p.recordings) == min(mostRecordings, over(sharedRecordings, len(m.layout.programs))) {
		p.recordings[0].free()
		p.recordings = slices.Delete(p.recordings, 0, 1)
	}
	r := m.newRecorder(p, o)
	r.pass()
	made, err := r.finish()
	if err == nil {
		p.recordings = append(p.recordings, made)
	}
	return made, err
}

func (m *Machine) newRecorder(p *program, o outline) *recorder {
	kind := m.device.Info.Kind
	return &recorder{
		program: p, recording: recording{outline: o}, layout: m.layout, device: m.device,
		kind: kind, plain: kind == driver.Software || m.device.plain, pretence: m.pretence,
	}
}

// finish hands the commands to the driver.
func (r *recorder) finish() (*recording, error) {
	for i := 0; i < len(r.submissions) && r.err == nil; i++ {
		s := &r.submissions[i]
		s.list, r.err = r.device.driver.Record(s.commands, r.outline.timed)
		s.commands = nil
	}
	if r.err != nil {
		r.free()
		return nil, r.err
	}
	return &r.recording, nil
}

func (r *recording) free() {
	for _, s := range r.submissions {
		if s.list != nil {
			s.list.Free()
		}
	}
}

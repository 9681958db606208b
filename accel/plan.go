package accel

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/accel/split"
	"github.com/lockstep/lockstep/ref"
)

// roomyPages is the context that a model keeps when it is too large for its
// devices anyway, in place of one more layer on them.
const roomyPages = 4096 / ref.PageSize

// plan is where a workload goes. The target is placed as if there were no
// draft, then the draft, both with their least caches. The caches get the rest.
type plan struct {
	*backend
	w          ref.Workload
	wanted     pages
	only       int // the one place that the target may take, or onCPU for any of its own
	placements map[*ref.Program]split.Placement

	split  *split.Split
	used   []ref.Footprint // by place, when last measured
	spared []int64         // by place, the memory that the caches may not grow into
	notes  []string        // of what did not go as the user would expect
	idle   []string        // of flags that this workload gives no effect
}

// shortage is a device's lack of memory, which fewer layers may cure.
type shortage struct {
	*place
	need ref.Footprint
}

func (s *shortage) Error() string {
	return fmt.Sprintf("%s would need %s (weights %s, cache %s, scratch %s) and has %s",
		s.Name, ref.Size(total(s.need)), ref.Size(s.need.Weights), ref.Size(s.need.Cache), ref.Size(s.need.Scratch), ref.Size(s.room()))
}

func isShortage(err error) bool {
	_, ok := errors.AsType[*shortage](err)
	return ok
}

func total(f ref.Footprint) int64 { return f.Weights + f.Cache + f.Scratch }

// room leaves the driver some memory: for compiled kernels and recorded commands,
// and for rounding each of some hundred buffers up to its large pages.
func (p *place) room() int64 { return p.limits.Memory - min(p.limits.Memory/16, 512<<20) }

func (b *backend) plan(w ref.Workload) (*plan, error) {
	p, err := b.planOn(w, onCPU)
	if err != nil {
		return nil, err
	}
	return b.narrowed(w, p), nil
}

func (b *backend) planOn(w ref.Workload, only int) (*plan, error) {
	p := &plan{
		backend: b, wanted: pagesOf(w), only: only, placements: map[*ref.Program]split.Placement{},
		used: make([]ref.Footprint, len(b.places)), spared: make([]int64, len(b.places)),
	}
	if err := p.decide(w); err != nil {
		p.wanted.restore()
		return nil, err
	}
	return p, nil
}

func (p *plan) decide(w ref.Workload) error {
	p.w.Target = w.Target
	if err := p.place(&p.target, w.Target); err != nil {
		return err
	}
	if p.w.Draft = w.Draft; len(w.Draft) > 0 {
		if err := p.place(&p.draft, w.Draft); err != nil {
			return err
		}
	}
	for at, place := range p.places {
		// Its memory is the system's too, and a driver may commit a cache at once.
		if at != onCPU && place.Info.Kind == driver.Integrated {
			p.spared[at] = (place.room() - total(p.used[at])) / 2
		}
	}
	for _, programs := range [][]*ref.Program{w.Programs(), w.Target, w.Draft} {
		p.grow(ref.Caches(programs))
	}
	if host := p.split.Workloads[onCPU]; len(host.Programs()) > 0 {
		if _, err := p.cpu.Plan(host); err != nil {
			return fmt.Errorf("the part that stays on the CPU does not fit there: %w", err)
		}
		p.split.GatherPages()
	}
	if err := p.measure(); err != nil {
		return err
	}
	return p.fitHost()
}

// fitHost refuses weights that the host cannot hold. A software driver takes the host's memory, whatever
// size it reports. So does an integrated GPU, unless it reports so much that the firmware must have set it aside.
func (p *plan) fitHost() error {
	if p.system.memory == nil {
		return nil
	}
	memory, weights := p.system.memory(), p.used[onCPU].Weights
	var sharer string
	for at, used := range p.used {
		if at == onCPU {
			continue
		}
		if place := p.places[at]; place.Info.Kind == driver.Software || place.Info.Kind == driver.Integrated && place.Info.Limits.Memory < memory {
			weights, sharer = weights+used.Weights, place.Name
		}
	}
	if sharer != "" && memory > 0 && weights > memory {
		return fmt.Errorf("weights of %s do not fit in this machine's %s of memory, which %s uses too; choose a smaller model or format",
			ref.Size(weights), ref.Size(memory), sharer)
	}
	return nil
}

// measure finds what each device holds, or why it cannot.
func (p *plan) measure() (err error) {
	p.split.SpreadPages()
	for at, w := range p.split.Workloads {
		if p.used[at], err = p.footprint(at, w.Programs()); err != nil {
			return err
		}
		if at != onCPU && total(p.used[at]) > p.places[at].room()-p.spared[at] {
			return &shortage{p.places[at], p.used[at]}
		}
	}
	return nil
}

func (p *plan) footprint(at int, programs []*ref.Program) (ref.Footprint, error) {
	if at == onCPU {
		return ref.FootprintOf(programs), nil
	}
	f, err := single.Footprint(programs, p.places[at].limits)
	if err != nil {
		return f, fmt.Errorf("on %s, %w", p.places[at].Name, err)
	}
	return f, nil
}

// resize gives the caches so many pages, or as near as they allow.
func (p *plan) resize(caches []*ref.Cache, pages int) {
	for _, cache := range caches {
		cache.Pages = min(max(pages, cache.MinPages, 1), p.wanted[cache])
	}
}

// grow raises the caches together, as far as they fit.
func (p *plan) grow(caches []*ref.Cache) {
	before, most := map[*ref.Cache]int{}, 0
	for _, cache := range caches {
		if before[cache] = cache.Pages; cache.Pages < p.wanted[cache] {
			most = max(most, p.wanted[cache])
		}
	}
	fits := func(pages int) bool {
		for _, cache := range caches {
			cache.Pages = max(before[cache], min(pages, p.wanted[cache]))
		}
		return p.measure() == nil
	}
	if most > 0 && !fits(most) {
		fits(sort.Search(most, func(pages int) bool { return !fits(pages + 1) }))
	}
}

// place finds room for a role's programs, beside those placed before.
func (p *plan) place(r *role, programs []*ref.Program) error {
	s := &search{plan: p, role: r, programs: programs, ways: p.ways(r), units: 1}
	for _, program := range programs {
		_, _, units := split.Units(program)
		s.units = max(s.units, len(units))
		for i, unit := range units {
			if unit.Experts > 0 && !slices.Contains(s.routed, i) {
				s.routed = append(s.routed, i)
			}
		}
	}
	placed := ref.Caches(p.w.Programs()[:len(p.w.Programs())-len(programs)])
	caches := slices.DeleteFunc(ref.Caches(programs), func(c *ref.Cache) bool { return slices.Contains(placed, c) })

	asked, shrink := offload{layers: s.units}, s.cheapest
	layersGiven := r.layers != nil && *r.layers >= 0
	if layersGiven {
		asked.layers = min(*r.layers, s.units)
	}
	if r.cpuExperts != nil {
		asked.cpuExperts, shrink = *r.cpuExperts, s.fewerLayers
	}
	s.noteIdleExperts(asked)

	p.resize(caches, 0)
	cause := s.try(asked)
	if cause == nil {
		return nil
	}
	if layersGiven {
		return s.refusal(cause, asked, s.cheapest(asked))
	}
	var o offload
	if isShortage(cause) {
		for _, pages := range []int{roomyPages, 0} {
			p.resize(caches, pages)
			if o = shrink(asked); o.layers > 1 {
				break
			}
		}
	}
	if o.layers == 0 && r.named {
		return s.refusal(cause, asked, o)
	}
	p.notes = append(p.notes, fmt.Sprintf("%s run on the CPU: for all of them %v", s.describe(o), cause))
	if err := s.try(o); err != nil {
		return s.refusal(err, asked, offload{})
	}
	return nil
}

func (p *plan) cut() { p.split = split.Cut(p.w, len(p.places), p.placements) }

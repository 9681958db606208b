package accel

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/ref"
)

// offload says how much of a model goes on its devices.
type offload struct {
	layers     int // the last so many go, counting the output matrix as one
	cpuExperts int // but the experts of the first so many layers do not
}

// crossingBytes is what a CPU could read while a pass leaves a GPU and comes
// back: a wait and a submission, taken as 40 µs, at 50 GB/s.
const crossingBytes = 2 << 20

// search looks for the offload of a role's programs.
type search struct {
	*plan
	role     *role
	programs []*ref.Program
	ways     []way
	units    int   // the layers, and the output matrix
	routed   []int // the layers that have experts
}

// allExperts is the least cpuExperts that leaves none on a device.
func (s *search) allExperts() int {
	if s.routed == nil {
		return 0
	}
	return slices.Max(s.routed) + 1
}

// try cuts the workload in the first way that fits, or else says why the best does not.
func (s *search) try(o offload) (first error) {
	for _, way := range s.ways {
		for _, program := range s.programs {
			s.placements[program] = way.placement(program, o)
		}
		s.cut()
		err := s.measure()
		if err == nil {
			return nil
		}
		if first == nil {
			first = err
		}
	}
	return first
}

// fewerLayers lowers the layers of an offload that does not fit, until it does or has none.
func (s *search) fewerLayers(o offload) offload {
	o.layers = sort.Search(o.layers-1, func(layers int) bool { return s.try(offload{layers + 1, o.cpuExperts}) != nil })
	return o
}

// cheapest gives up whole layers of an offload that does not fit, or else experts
// first: whichever leaves a token less to wait for.
func (s *search) cheapest(tooMuch offload) offload {
	byLayers := s.fewerLayers(tooMuch)
	if tooMuch.cpuExperts >= s.allExperts() {
		return byLayers
	}
	o := offload{tooMuch.layers, s.allExperts()}
	if s.try(o) != nil {
		o = s.fewerLayers(o)
	}
	o.cpuExperts = tooMuch.cpuExperts + sort.Search(s.allExperts()-tooMuch.cpuExperts, func(more int) bool {
		return s.try(offload{o.layers, tooMuch.cpuExperts + more}) == nil
	})
	if s.cost(o) < s.cost(byLayers) {
		return o
	}
	return byLayers
}

// cost is a token's time outside the GPUs, as bytes that the CPU reads.
func (s *search) cost(o offload) int64 {
	_ = s.try(o) // only for the cut
	host := s.split.Workloads[onCPU].Programs()
	return ref.BytesRead(host, 1) + crossingBytes*int64(len(host))
}

// apart is the number of layers that run on a device without their experts.
func (s *search) apart(o offload) (count int) {
	for _, layer := range s.routed {
		if s.units-o.layers <= layer && layer < o.cpuExperts {
			count++
		}
	}
	return count
}

// describe says what an offload leaves to the CPU.
func (s *search) describe(o offload) string {
	layers := fmt.Sprintf("%d of the %s's %d layers, counting its output matrix as one,", s.units-o.layers, s.role.name, s.units)
	switch {
	case s.apart(o) == 0:
		return layers
	case o.layers < s.units:
		return fmt.Sprintf("%s and the experts of %d more", layers, s.apart(o))
	}
	return fmt.Sprintf("the experts of %d of the %s's %d layers", s.apart(o), s.role.name, s.units-1)
}

// refusal explains why what was asked for does not fit, and names the flags of an offload that does.
func (s *search) refusal(cause error, asked, fitting offload) error {
	r := s.role
	if !isShortage(cause) {
		return fmt.Errorf("the %s does not fit: %w", r.name, cause)
	}
	var flags []string
	if fitting.layers < asked.layers {
		flags = append(flags, fmt.Sprintf("%s %d", r.layersFlag, fitting.layers))
	}
	switch {
	case s.apart(fitting) == 0:
	case fitting.cpuExperts >= s.allExperts():
		flags = append(flags, s.expertsFlag(device.AllLayers))
	default:
		flags = append(flags, fmt.Sprintf("%s %d", s.expertsFlag(fitting.cpuExperts), fitting.cpuExperts))
	}
	cure := strings.Join(flags, " ") + " fits"
	if fitting.layers == 0 {
		cure = r.deviceFlag + " cpu runs it on the CPU"
	}
	return fmt.Errorf("the %s does not fit: %w; %s, and a lower -c or -b needs less", r.name, cause, cure)
}

// noteIdleExperts says so if the user has kept experts on the CPU that are there anyway, or that do not exist.
func (s *search) noteIdleExperts(asked offload) {
	r, why := s.role, ""
	switch {
	case r.cpuExperts == nil || !r.hasGPU(): // which was said on opening
		return
	case s.routed == nil:
		why = fmt.Sprintf("the %s has no experts", r.name)
	case asked.cpuExperts > 0 && s.apart(asked) == 0:
		why = "none of those layers has experts on a GPU"
	default:
		return
	}
	s.idle = append(s.idle, fmt.Sprintf("%s has no effect: %s", s.expertsFlag(*r.cpuExperts), why))
}

func (s *search) expertsFlag(layers int) string {
	return device.ExpertsFlag(layers, s.role == &s.draft)
}

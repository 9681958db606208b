package accel

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/accel/single"
	"github.com/lockstep/lockstep/accel/split"
	"github.com/lockstep/lockstep/ref"
)

// Plan implements ref.Backend.
func (b *backend) Plan(w ref.Workload) (string, error) {
	p, err := b.plan(w)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	targets := make([]ref.Footprint, len(b.places))
	for at, part := range p.split.Workloads {
		if targets[at], err = p.footprint(at, part.Target); err != nil {
			return "", err
		}
		p.describeRole(&text, &b.target, w.Target, at, part.Target, targets[at])
	}
	for at, part := range p.split.Workloads {
		all, target := p.used[at], targets[at]
		p.describeRole(&text, &b.draft, w.Draft, at, part.Draft,
			ref.Footprint{Weights: all.Weights - target.Weights, Cache: all.Cache - target.Cache, Scratch: all.Scratch - target.Scratch})
	}
	for at, place := range b.places {
		if at != onCPU {
			fmt.Fprintf(&text, "%s (%s): %s of %s, in buffers of at most %s\n", p.placeName(at), place.Info.Name,
				ref.Size(total(p.used[at])), ref.Size(place.limits.Memory), ref.Size(min(place.limits.MaxAlloc, place.limits.MaxBinding)))
		}
	}
	text.WriteString("the CPU looks up each token's embedding, works out its rotary angles, and samples\n")
	for _, note := range slices.Concat(p.idle, p.notes) {
		text.WriteString(note + "\n")
	}
	return text.String(), nil
}

// placeName tells apart the times that one device was opened.
func (b *backend) placeName(at int) string {
	if at == onCPU {
		return "cpu"
	}
	name, nth := b.places[at].Name, 0
	for _, earlier := range b.places[1 : at+1] {
		if earlier.Name == name {
			nth++
		}
	}
	if nth > 1 {
		name += fmt.Sprintf(" #%d", nth)
	}
	return name
}

func (p *plan) describeRole(text *strings.Builder, r *role, whole []*ref.Program, at int, parts []*ref.Program, f ref.Footprint) {
	if len(parts) == 0 {
		return
	}
	var holds []string
	placement := p.placements[whole[0]]
	output := len(placement.Places) - 1
	if first := slices.Index(placement.Places[:output], at); first >= 0 {
		last := first
		for last+1 < output && placement.Places[last+1] == at {
			last++
		}
		holds = append(holds, fmt.Sprintf("%s of %d", layerRange(first, last), output))
	}
	if apart := expertsApart(whole[0], placement, at); apart != nil && at == onCPU {
		holds = append(holds, "the experts of "+layerRange(apart[0], apart[len(apart)-1]))
	} else if apart != nil {
		holds = append(holds, "less the experts of "+layerRange(apart[0], apart[len(apart)-1]))
	}
	if at < len(placement.Shares) && placement.Shares[at] > 0 && placement.FirstShared <= output {
		holds = append(holds, "a share of each matrix's rows")
	} else if placement.Places[output] == at {
		holds = append(holds, "the output matrix")
	}
	holds = append(holds, "weights "+ref.Size(f.Weights), "scratch "+ref.Size(f.Scratch))
	if caches := ref.Caches(parts); len(caches) > 0 && f.Cache > 0 { // an assistant has only the target's
		holds = append(holds, fmt.Sprintf("cache %s for %s", ref.Size(f.Cache), caches[0].Capacity()))
		if first := single.StartingPages(caches[0]); at != onCPU && first < caches[0].Pages {
			holds = append(holds, fmt.Sprintf("taken as needed beyond the first %d", first*ref.PageSize))
		}
	}
	fmt.Fprintf(text, "%s on %s: %s\n", r.name, p.placeName(at), strings.Join(holds, ", "))
}

// expertsApart lists the layers of a device whose experts are on the CPU. For the CPU, it lists those of every device.
func expertsApart(p *ref.Program, placement split.Placement, at int) (layers []int) {
	_, _, units := split.Units(p)
	for i, unit := range units[:min(placement.ExpertsApart, len(units))] {
		if home := placement.Places[i]; unit.Experts > 0 && home != onCPU && (at == home || at == onCPU) {
			layers = append(layers, i)
		}
	}
	return layers
}

func layerRange(first, last int) string {
	if first == last {
		return fmt.Sprintf("layer %d", first)
	}
	return fmt.Sprintf("layers %d-%d", first, last)
}

package accel

import (
	"slices"

	"github.com/lockstep/lockstep/accel/split"
	"github.com/lockstep/lockstep/ref"
)

// way is one way to spread a program over places.
type way struct {
	places []int
	shares []float64
	byRows bool
}

// ways lists those that a role may take, the best first.
func (p *plan) ways(r *role) (ways []way) {
	shares := r.shares
	if shares == nil {
		shares = p.freeMemory(r.places)
	}
	var alone []way
	for i, at := range r.places {
		if shares[i] > 0 || p.mode == splitNone {
			alone = append(alone, way{places: []int{at}, shares: []float64{1}})
		}
	}
	isDraft := r == &p.draft
	if p.only != onCPU && !r.named {
		only := way{places: []int{p.only}, shares: []float64{1}}
		if !isDraft {
			return []way{only}
		}
		return append([]way{only}, alone...)
	}
	if len(r.places) == 1 || p.mode == splitNone && !isDraft {
		return alone[:1]
	}
	if isDraft && !r.named && p.mode == splitLayer {
		slices.Reverse(alone) // a head is best beside the target's output matrix
	}
	spread := way{r.places, shares, p.mode == splitRow}
	switch {
	case p.mode == splitNone:
		return alone
	case isDraft && !r.named && p.mode == splitLayer: // crossing devices would slow a small model most
		return append(alone, spread)
	case !isDraft && r.shares != nil:
		return []way{spread}
	}
	return append([]way{spread}, alone...)
}

// freeMemory is the room left in each place. The CPU counts as the mean of the others.
func (p *plan) freeMemory(places []int) []float64 {
	free, sum := make([]float64, len(places)), 0.0
	for i, at := range places {
		if at != onCPU {
			free[i] = float64(max(p.places[at].room()-total(p.used[at]), 1))
			sum += free[i]
		}
	}
	if i := slices.Index(places, onCPU); i >= 0 {
		free[i] = max(sum, 1) / float64(max(len(places)-1, 1))
	}
	return free
}

// placement deals a program's last so many units to the places, by size. The
// units before those stay on the CPU, and so may some experts.
func (w way) placement(p *ref.Program, o offload) split.Placement {
	_, _, units := split.Units(p)
	bytes := make([]int64, len(units))
	for i, unit := range units {
		if bytes[i] = unit.Bytes; i < o.cpuExperts {
			bytes[i] -= unit.Experts
		}
	}
	placement := split.Placement{Places: make([]int, len(bytes)), FirstShared: max(len(bytes)-o.layers, 0), ExpertsApart: o.cpuExperts}
	var allBytes, allShares float64
	for _, size := range bytes[placement.FirstShared:] {
		allBytes += float64(size + 1)
	}
	for _, share := range w.shares {
		allShares += share
	}
	i, dealt, reach := 0, 0.0, w.shares[0]
	for unit := placement.FirstShared; unit < len(bytes); unit++ {
		size := float64(bytes[unit] + 1)
		for i < len(w.places)-1 && (dealt+size/2)/allBytes > reach/allShares {
			i++
			reach += w.shares[i]
		}
		placement.Places[unit], dealt = w.places[i], dealt+size
	}
	if w.byRows {
		placement.Shares = make([]float64, slices.Max(w.places)+1)
		for i, at := range w.places {
			placement.Shares[at] = w.shares[i]
		}
	}
	return placement
}

package split

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// route is the way that one program takes through the places.
type route struct {
	*ref.Program
	stages [][]*segment // one after another; the segments of a stage run together

	// By tensor:
	onHost []bool
	owners []*segment // which computes it, unless it is an input or is sharded
}

// columns is part of one of the whole program's tensors.
type columns struct {
	tensor       ref.Tensor
	first, width int
}

func (r *route) all(t ref.Tensor) columns { return columns{t, 0, r.Shapes[t].Width} }

// segment is a run of ops in one place.
type segment struct {
	*ref.Program
	route *route
	place int

	own             map[ref.Tensor]ref.Tensor // its names for the whole program's tensors
	inputs, outputs []columns
	moves           bool // it makes the batch's moves
	striped         bool // it may skip the columns that the batch's stripes leave out
	final           bool // its outputs are whole, and go to the caller alone, who may need only their best
}

func (r *route) newSegment(place int) *segment {
	p := &ref.Program{MaxRows: r.MaxRows, MaxGathered: r.MaxGathered, Shapes: []ref.Shape{ref.None: {}}}
	return &segment{Program: p, route: r, place: place, own: map[ref.Tensor]ref.Tensor{ref.None: ref.None}}
}

func (r *route) bringToHost(t ref.Tensor) {
	if !r.onHost[t] {
		owner := r.owners[t]
		owner.Output(owner.own[t])
		owner.outputs, r.onHost[t] = append(owner.outputs, r.all(t)), true
	}
}

func (g *segment) input(c columns) ref.Tensor {
	g.route.bringToHost(c.tensor)
	g.inputs = append(g.inputs, c)
	return g.Input(ref.Shape{Width: c.width, Gathered: g.route.Shapes[c.tensor].Gathered})
}

// add appends a clone of an op, and renames its tensors.
func (g *segment) add(op ref.Op) {
	reads, writes := op.Needs().Tensors()
	for _, t := range reads {
		if _, ok := g.own[*t]; !ok {
			g.own[*t] = g.input(g.route.all(*t))
		}
		*t = g.own[*t]
	}
	for _, t := range writes {
		g.own[*t], g.route.owners[*t] = g.New(g.route.Shapes[*t]), g
		*t = g.own[*t]
	}
	g.Ops = append(g.Ops, op)
}

// markShortcuts finds the segments whose outputs go to the caller alone, with
// their columns numbered as the caller does.
func (r *route) markShortcuts() {
	segments, passedOn := slices.Concat(r.stages...), make([]bool, len(r.Shapes))
	for _, g := range segments {
		for _, input := range g.inputs {
			passedOn[input.tensor] = true
		}
	}
	for _, g := range segments {
		g.striped = !slices.ContainsFunc(g.outputs, func(c columns) bool { return c.first > 0 || passedOn[c.tensor] })
		g.final = g.striped && len(g.outputs) > 0 && !slices.ContainsFunc(g.outputs, func(c columns) bool { return c != r.all(c.tensor) })
	}
}

// Package split runs a workload on several backends. It cuts each program into
// segments, which are programs of their own, joined through the host by Input
// and Output ops. Matrices are cut by rows, never along a sum, so no bit changes.
//
// It is one of Lockstep's insides, with no compatibility promise.
package split

import (
	"slices"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// Placement says where a program runs. A place is the number of a backend.
type Placement struct {
	Places []int // by unit

	// ExpertsApart is the number of units, from the first, whose mixtures run in place 0.
	ExpertsApart int

	// Shares, unless nil, has each place's share of every matrix's rows, in the
	// units from FirstShared on. A mixture stays whole.
	Shares      []float64
	FirstShared int
}

// Split is a workload, cut up.
type Split struct {
	Workloads []ref.Workload // by place

	routes map[*ref.Program]*route
	caches map[cacheAt]*ref.Cache
	layers map[layerOf]layerAt
	homes  map[*ref.Store]int
	shards map[rowsOf]*model.Matrix
}

type (
	cacheAt struct {
		cache *ref.Cache
		place int
	}
	layerOf struct {
		cache *ref.Cache
		layer int
	}
	layerAt struct{ place, layer int }
	rowsOf  struct {
		matrix      *model.Matrix
		first, rows int
	}
)

// Cut cuts up a workload. A store, or a layer of a cache, lies where it is first
// used, and draws the other ops that use it there.
func Cut(w ref.Workload, places int, placements map[*ref.Program]Placement) *Split {
	s := &Split{
		Workloads: make([]ref.Workload, places), routes: map[*ref.Program]*route{}, caches: map[cacheAt]*ref.Cache{},
		layers: map[layerOf]layerAt{}, homes: map[*ref.Store]int{}, shards: map[rowsOf]*model.Matrix{},
	}
	for _, p := range w.Programs() {
		s.routes[p] = s.cut(p, placements[p])
	}
	for i, p := range w.Programs() {
		s.assignMoves(s.routes[p])
		for _, segment := range slices.Concat(s.routes[p].stages...) {
			if at := &s.Workloads[segment.place]; i < len(w.Target) {
				at.Target = append(at.Target, segment.Program)
			} else {
				at.Draft = append(at.Draft, segment.Program)
			}
		}
	}
	return s
}

// SpreadPages gives the parts of each cache the size that the cache has now.
func (s *Split) SpreadPages() {
	for at, part := range s.caches {
		part.Pages = at.cache.Pages
	}
}

// GatherPages lowers each cache, and all its parts, to the size of the smallest.
func (s *Split) GatherPages() {
	for at, part := range s.caches {
		at.cache.Pages = min(at.cache.Pages, part.Pages)
	}
	s.SpreadPages()
}

func (s *Split) cut(p *ref.Program, placement Placement) *route {
	r := &route{Program: p, onHost: make([]bool, len(p.Shapes)), owners: make([]*segment, len(p.Shapes))}
	unitOf, inMixture, _ := Units(p)
	var open *segment
	for i, op := range p.Ops {
		place := placement.Places[unitOf[i]]
		if inMixture[i] && unitOf[i] < placement.ExpertsApart {
			place = 0
		}
		switch op := op.(type) {
		case *ref.Input:
			r.onHost[op.Out] = true
			continue
		case *ref.Output:
			r.bringToHost(op.X)
			continue
		}
		op = op.Clone()
		needs := op.Needs()
		if needs.Products != nil && !inMixture[i] && placement.Shares != nil && unitOf[i] >= placement.FirstShared {
			r.stages, open = append(r.stages, s.shard(r, op, placement.Shares)), nil
			continue
		}
		place = s.settle(p.Cache, needs, place)
		if open == nil || open.place != place {
			open = r.newSegment(place)
			r.stages = append(r.stages, []*segment{open})
		}
		if needs.Layer != nil {
			open.Cache = s.caches[cacheAt{p.Cache, place}]
		}
		open.add(op)
	}
	r.markShortcuts()
	return r
}

// settle returns the place where an op must run, and renumbers its layer for there.
func (s *Split) settle(cache *ref.Cache, needs ref.Needs, wanted int) (place int) {
	switch {
	case needs.Store != nil:
		if _, ok := s.homes[needs.Store]; !ok {
			s.homes[needs.Store] = wanted
		}
		return s.homes[needs.Store]
	case needs.Layer != nil:
		at := s.layerHome(cache, cache.Holder(*needs.Layer), wanted)
		*needs.Layer = at.layer
		return at.place
	}
	return wanted
}

// layerHome adds a layer to the wanted place's part of the cache, unless it lies somewhere already.
func (s *Split) layerHome(cache *ref.Cache, layer, wanted int) layerAt {
	if at, ok := s.layers[layerOf{cache, layer}]; ok {
		return at
	}
	part := s.caches[cacheAt{cache, wanted}]
	if part == nil {
		part = &ref.Cache{Pages: cache.Pages, MinPages: cache.MinPages, Window: cache.Window, Snapshots: cache.Snapshots, Journal: cache.Journal}
		s.caches[cacheAt{cache, wanted}] = part
	}
	at := layerAt{wanted, len(part.Layers)}
	s.layers[layerOf{cache, layer}], part.Layers = at, append(part.Layers, cache.Layers[layer])
	return at
}

// assignMoves has each part of the cache moved once, by the first segment that
// uses it, or else by an empty one.
func (s *Split) assignMoves(r *route) {
	segments := slices.Concat(r.stages...)
	for place := range s.Workloads {
		part := s.caches[cacheAt{r.Cache, place}]
		if part == nil {
			continue
		}
		if i := slices.IndexFunc(segments, func(g *segment) bool { return g.Cache == part }); i >= 0 {
			segments[i].moves = true
			continue
		}
		empty := r.newSegment(place)
		empty.Cache, empty.moves = part, true
		r.stages = append(r.stages, []*segment{empty})
	}
}

// shard cuts an op's matrices by rows. A place whose share is no rows gets no segment.
func (s *Split) shard(r *route, op ref.Op, shares []float64) (stage []*segment) {
	products := *op.Needs().Products
	for place := range shares {
		g, part := r.newSegment(place), op.Clone()
		needs := part.Needs()
		*needs.Products = nil
		var outputs []columns
		for _, product := range products {
			first, end := boundary(product.Matrix.Rows, shares, place), boundary(product.Matrix.Rows, shares, place+1)
			if first == end {
				continue
			}
			outputs = append(outputs, columns{product.Out, first, end - first})
			product.Matrix = s.rows(product.Matrix, first, end-first)
			if product.Bias != nil {
				product.Bias = product.Bias[first:end]
			}
			if product.Residual != ref.None {
				product.Residual = g.input(columns{product.Residual, first, end - first})
			}
			product.Out = g.New(ref.Shape{Width: end - first, Gathered: r.Shapes[product.Out].Gathered})
			*needs.Products = append(*needs.Products, product)
		}
		if len(outputs) == 0 {
			continue
		}
		for _, t := range needs.Reads {
			*t = g.input(r.all(*t))
		}
		g.Ops, g.outputs = append(g.Ops, part), outputs
		for _, product := range *needs.Products {
			g.Output(product.Out)
		}
		stage = append(stage, g)
	}
	for _, product := range products {
		r.onHost[product.Out] = true
	}
	return stage
}

// boundary is the first row of a place's share. Shares are whole stripes.
func boundary(rows int, shares []float64, place int) int {
	var before, total float64
	for i, share := range shares {
		if total += share; i < place {
			before = total
		}
	}
	stripes := (rows + ref.StripeSize - 1) / ref.StripeSize
	return min(int(before/total*float64(stripes)+0.5)*ref.StripeSize, rows)
}

// rows returns some of a matrix's rows: the same *Matrix for the same rows, so
// that programs which share a matrix share its shards.
func (s *Split) rows(m *model.Matrix, first, rows int) *model.Matrix {
	if rows == m.Rows {
		return m
	}
	key := rowsOf{m, first, rows}
	if s.shards[key] == nil {
		s.shards[key] = &model.Matrix{Name: m.Name, Format: m.Format, Rows: rows, Cols: m.Cols, Source: key}
	}
	return s.shards[key]
}

// ReadRows implements model.Source.
func (r rowsOf) ReadRows(dst []byte, first int) error {
	return r.matrix.Source.ReadRows(dst, r.first+first)
}

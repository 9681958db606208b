package single

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/ref"
)

// A walk is cut into stretches where it passes to another slab's rows, or has run
// long. Its state waits for the next stretch in the carry, which comes before the cache's snapshots.
const carry = 0

// mostSteps bounds a stretch. Lavapipe ends a thread's loops after 65,535 turns in all.
func mostSteps(kind driver.Kind) int {
	if kind == driver.Software {
		return 128
	}
	return 1024
}

// leg is the stretches that one launch takes side by side. Most passes have one leg.
type leg struct {
	slab, stretches int
	carries         bool // one of them uses the carry
}

// course is a batch's walks, as the kernels take them.
type course struct {
	legs    []leg
	slabs   []stretches
	entries []uint32 // by row
	stretch []uint32 // the one being made
}

// stretches are those of all the legs in one slab.
type stretches struct {
	steps []uint32
	ends  []int
}

func (p *program) walks() bool {
	return slices.ContainsFunc(p.Ops, func(op ref.Op) bool { return is[*ref.Convolve](op) || is[*ref.Delta](op) })
}

// walkWords is the room for the walks of so many rows, each of which may follow a replay of the whole journal.
func (p *program) walkWords(rows int) int {
	if !p.walks() {
		return 0
	}
	return (rows + 1) * (p.cache.EntryCount() + 16)
}

func stepWord(kind ref.StepKind, number int32) uint32 {
	return uint32(kind) | uint32(number)<<kernel.StepBits
}

// planWalks makes the program's course that of a batch, and completes the batch's outline.
func (p *program) planWalks(o *outline, b *ref.Batch, mostSteps int) error {
	c, room := &p.course, p.walkWords(p.slabRows)
	if room == 0 {
		return nil
	}
	c.legs, c.slabs, c.entries = nil, resized(c.slabs, len(o.gathered)), resized(c.entries, o.rows)
	for i, s := range c.slabs {
		c.slabs[i] = stretches{s.steps[:0], s.ends[:0]}
	}
	for _, walk := range b.Walks {
		c.addWalk(walk, int32(p.slabRows), mostSteps)
	}
	for _, s := range c.slabs {
		words := min(p.slabRows, o.rows) + 1 + len(s.ends) + len(s.steps)
		if words > room {
			return fmt.Errorf("a batch's walks are longer than was planned for a journal of %d entries", p.cache.EntryCount())
		}
		o.walkWords = max(o.walkWords, min(coarse(max(words, longestPath)), room))
	}
	o.legs = c.legs
	return nil
}

func (c *course) addWalk(walk ref.Walk, slabRows int32, mostSteps int) {
	slab, carried := kernel.None, false
	for _, step := range walk {
		next := int(step.Row / slabRows)
		if len(c.stretch) == mostSteps || step.Kind == ref.Advance && slab != kernel.None && slab != next {
			c.stretch = append(c.stretch, stepWord(ref.Save, carry))
			c.endStretch(slab, true)
			c.stretch, slab, carried = append(c.stretch, stepWord(ref.Load, carry)), kernel.None, true
		}
		kind, number := step.Kind, step.Place
		switch {
		case kind == ref.Advance:
			slab, number, c.entries[step.Row] = next, step.Row%slabRows, uint32(step.Place)
		case step.Place == ref.Nowhere:
			kind, number = kernel.Clear, 0
		case kind != ref.Replay:
			number += carry + 1
		}
		c.stretch = append(c.stretch, stepWord(kind, number))
	}
	c.endStretch(slab, carried)
}

// endStretch adds the stretch to the last leg if it can. One that has no rows suits any slab.
func (c *course) endStretch(slab int, carries bool) {
	last := len(c.legs) - 1
	if slab == kernel.None {
		if slab = 0; last >= 0 {
			slab = c.legs[last].slab
		}
	}
	if last < 0 || c.legs[last].slab != slab || c.legs[last].carries && carries {
		c.legs, last = append(c.legs, leg{slab: slab}), last+1
	}
	c.legs[last].stretches++
	c.legs[last].carries = c.legs[last].carries || carries
	s := &c.slabs[slab]
	s.steps, c.stretch = append(s.steps, c.stretch...), c.stretch[:0]
	s.ends = append(s.ends, len(s.steps))
}

// writeWalks writes a slab's table: each row's entry, the bounds of the stretches, and their steps.
func (p *program) writeWalks(table []uint32, b *slab) {
	s := p.course.slabs[b.firstRow/p.slabRows]
	copy(table, p.course.entries[b.firstRow:][:b.rows])
	steps := b.rows + 1 + len(s.ends)
	table[b.rows] = uint32(steps)
	for i, end := range s.ends {
		table[b.rows+1+i] = uint32(steps + end)
	}
	copy(table[steps:], s.steps)
}

// eachLeg gives each leg's slab, where the bounds of its stretches lie, and their number.
// It waits for the last slab, since a walk may take its rows in any order.
func (r *recorder) eachLeg(current *slab, record func(b *slab, starts, stretches int)) {
	if current.firstRow+current.rows < r.outline.rows {
		return
	}
	slabs := r.layout.slabs(r.program, r.outline)
	taken := make([]int, len(slabs))
	for _, leg := range r.outline.legs {
		b := &slabs[leg.slab]
		record(b, b.walks+b.rows+taken[leg.slab], leg.stretches)
		taken[leg.slab] += leg.stretches
	}
}

package vulkan

import (
	"cmp"
	"slices"
)

type span struct {
	offset, size int64
}

func (s span) end() int64 { return s.offset + s.size }

// holes are the free parts of a block: in order, never empty, and never adjacent.
type holes []span

// take cuts an aligned span from the first hole that has room.
func (h *holes) take(size, alignment int64) (span, bool) {
	for i, hole := range *h {
		taken := span{roundUp(hole.offset, alignment), size}
		if taken.end() > hole.end() {
			continue
		}
		rest := []span{{hole.offset, taken.offset - hole.offset}, {taken.end(), hole.end() - taken.end()}}
		*h = slices.Replace(*h, i, i+1, slices.DeleteFunc(rest, func(s span) bool { return s.size == 0 })...)
		return taken, true
	}
	return span{}, false
}

// give returns a span, merging it with the holes on either side.
func (h *holes) give(freed span) {
	first, _ := slices.BinarySearchFunc(*h, freed, func(a, b span) int { return cmp.Compare(a.offset, b.offset) })
	last := first
	if last < len(*h) && (*h)[last].offset == freed.end() {
		freed.size += (*h)[last].size
		last++
	}
	if first > 0 && (*h)[first-1].end() == freed.offset {
		first--
		freed = span{(*h)[first].offset, (*h)[first].size + freed.size}
	}
	*h = slices.Replace(*h, first, last, freed)
}

func roundUp(n, multiple int64) int64 {
	return (n + multiple - 1) / multiple * multiple
}

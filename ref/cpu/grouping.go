package cpu

import "github.com/lockstep/lockstep/ref"

// grouping sorts a batch's choices of experts into slots, so that each expert's
// rows are consecutive. A pass has one, which its layers use in turn.
type grouping struct {
	chosen []ref.Choice // by row, then by rising expert
	slots  []int32      // of each choice
	rows   []int32      // of each slot
	next   []int32      // by expert, while sorting

	awake  []awakeExpert
	groups []tokens // the slots, cut so that a kernel can take each group

	bytesRead int64 // of all the experts that have been awake

	// By slot, and made when first needed.
	tensors map[scratchTensor]*ref.Values
}

// ExpertBytesRead is how much of the experts' weights all the passes so far have read.
func (m *machine) ExpertBytesRead() int64 { return m.grouping.bytesRead }

// awakeExpert is one that some rows have chosen.
type awakeExpert struct {
	index  int
	slots  tokens
	groups int
}

// resize makes room for so many choices among so many experts.
func (g *grouping) resize(choices, experts int) {
	g.chosen, g.slots, g.rows = resized(g.chosen, choices), resized(g.slots, choices), resized(g.rows, choices)
	g.next = resized(g.next, experts)
}

// sort takes the choices, of which each row has made so many. No group gets more than most slots.
func (g *grouping) sort(used, most int) {
	clear(g.next)
	for _, c := range g.chosen {
		g.next[c.Expert]++
	}
	g.awake, g.groups = g.awake[:0], g.groups[:0]
	first := 0
	for expert, count := range g.next {
		if count == 0 {
			continue
		}
		e := awakeExpert{expert, tokens{first, int(count)}, ceilDiv(int(count), most)}
		for group := range e.groups {
			g.groups = append(g.groups, e.slots.group(group, e.groups))
		}
		g.awake, g.next[expert], first = append(g.awake, e), int32(first), first+int(count)
	}
	for i, c := range g.chosen {
		slot := g.next[c.Expert]
		g.next[c.Expert]++
		g.slots[i], g.rows[slot] = slot, int32(i/used)
	}
}

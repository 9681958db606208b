package split

import (
	"slices"

	"github.com/lockstep/lockstep/ref"
)

// noMixture marks an op that goes with no experts.
const noMixture = -1

// mixtures returns, for each op, the index of the op with experts that it stays
// beside. Such a run of ops starts and ends where least is alive, and has no
// state and no matrix but the router's. So when a layer's experts lie apart from
// the rest of it, the residual alone goes to them, and comes back with their sum added.
func mixtures(p *ref.Program, needs []ref.Needs) (beside []int) {
	beside, alive := slices.Repeat([]int{noMixture}, len(needs)), aliveBefore(p, needs)
	for at, experts := range needs {
		if experts.Experts == nil {
			continue
		}
		follows := func(i int) bool {
			if i < 0 || i == len(needs) || beside[i] != noMixture || needs[i].Store != nil || needs[i].Layer != nil {
				return false
			}
			_, writes := needs[i].Tensors()
			return needs[i].Matrices() == nil || len(writes) == 1 && *writes[0] == experts.Logits
		}
		first, end := at, at+1
		for i := at - 1; follows(i); i-- {
			if alive[i] < alive[first] {
				first = i
			}
		}
		for i := at + 1; follows(i); i++ {
			if alive[i+1] < alive[end] {
				end = i + 1
			}
		}
		for i := first; i < end; i++ {
			beside[i] = at
		}
	}
	return beside
}

// aliveBefore is the width of all the tensors that a cut before each op, or after the last, would part from a reader.
func aliveBefore(p *ref.Program, needs []ref.Needs) []int {
	alive, isRead := make([]int, len(needs)+1), make([]bool, len(p.Shapes))
	for i, n := range slices.Backward(needs) {
		alive[i] = alive[i+1]
		reads, writes := n.Tensors()
		for _, t := range writes {
			if isRead[*t] {
				alive[i] -= p.Shapes[*t].Width
			}
		}
		for _, t := range reads {
			if !isRead[*t] {
				alive[i], isRead[*t] = alive[i]+p.Shapes[*t].Width, true
			}
		}
	}
	return alive
}

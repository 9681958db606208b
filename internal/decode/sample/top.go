package sample

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/kernels/cpu"
)

// Candidate is a token and its logit.
type Candidate struct {
	Token int32
	Logit float32
}

// byRank puts higher logits first, and lower ids among equals.
func byRank(a, b Candidate) int {
	switch {
	case a.Logit > b.Logit:
		return -1
	case a.Logit < b.Logit:
		return 1
	}
	return byToken(a, b)
}

func byToken(a, b Candidate) int { return cmp.Compare(a.Token, b.Token) }

// Top overwrites dst with the k best of a dense row, best first. Ties go to the lowest id.
func Top(dst []Candidate, logits []float32, k int) []Candidate {
	dst = selectTop(dst[:0], logits, k, func(int) bool { return true })
	slices.SortFunc(dst, byRank)
	return dst
}

// selectTop finds the k best indices that admits accepts, in no order. It keeps them in a heap with the
// worst on top; nearly every logit is below that one, and is passed over without asking admits.
func selectTop(heap []Candidate, logits []float32, k int, admits func(index int) bool) []Candidate {
	if k <= 0 {
		return heap
	}
	i := 0
	for ; i < len(logits) && len(heap) < k; i++ {
		if admits(i) {
			heap = append(heap, Candidate{int32(i), logits[i]})
		}
	}
	for node := len(heap)/2 - 1; node >= 0; node-- {
		siftDown(heap, node)
	}
	for ; i < len(logits); i++ {
		i += cpu.FirstAbove(logits[i:], heap[0].Logit)
		if i < len(logits) && admits(i) {
			heap[0] = Candidate{int32(i), logits[i]}
			siftDown(heap, 0)
		}
	}
	return heap
}

func siftDown(heap []Candidate, node int) {
	for child := 2*node + 1; child < len(heap); node, child = child, 2*child+1 {
		if child+1 < len(heap) && byRank(heap[child+1], heap[child]) > 0 {
			child++
		}
		if byRank(heap[child], heap[node]) < 0 {
			return
		}
		heap[node], heap[child] = heap[child], heap[node]
	}
}

// greatest returns the maximum of a row that is not empty.
func greatest(logits []float32) float32 {
	var best float32
	for len(logits) > 0 {
		best = logits[0]
		logits = logits[1+cpu.FirstAbove(logits[1:], best):]
	}
	return best
}

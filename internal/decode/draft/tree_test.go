package draft

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnEstimateOfAcceptanceTempersTheVotes(t *testing.T) {
	for estimate, want := range map[float64][]float64{0.6: {0.6, 0.2, 0}, 1: {0.8, 0.1, 0}, 0: {0.3, 0.1, 0}} {
		c := &Controller{}
		root := (&Tree{controller: c}).newNode(nil, 0)
		another := root.vote(3, 0.9)
		c.voter = 1
		best, second := root.vote(1, 0.6), root.vote(2, 0.2)
		root.temper(estimate)
		assert.InDeltaSlice(t, want, []float64{best.votes[1], second.votes[1], another.votes[1]}, 1e-9)
		assert.Equal(t, 0.9, another.votes[0])
	}
}

package single

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep/lockstep/accel/driver"
)

func TestAnIntegratedGPUsSubmissionsDoNotGrowWithTheModel(t *testing.T) {
	submissions := func(kind driver.Kind, weights, rows int) int {
		const commands = 100
		r := recorder{program: &program{rowWork: weights}, kind: kind}
		for range commands {
			r.add(driver.Dispatch{}, cost{work: rows * weights / commands})
		}
		return len(r.submissions)
	}
	assert.Equal(t, 1, submissions(driver.Discrete, 8e9, decodingRows))
	assert.Equal(t, 1, submissions(driver.Integrated, 8e9, 1))
	assert.GreaterOrEqual(t, submissions(driver.Integrated, 8e9, decodingRows), 15)
}

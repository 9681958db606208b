package engine

import "time"

const (
	// longestPass is how long a pass should take at most, since a cancel, Close
	// and every new request wait for its end.
	longestPass = 2 * time.Second
	// chunkUnit is the fewest rows of prompts that a pass may be cut to. With
	// fewer, a large model would spend its time reading weights.
	chunkUnit = 16
)

// pace is how many rows the device is known to get through in longestPass.
type pace struct{ rows int }

// chunk bounds the rows of prompts in the next pass.
func (p *pace) chunk() int { return max(p.rows/chunkUnit, 1) * chunkUnit }

// observe learns from a pass. A row costs less in a larger pass, so a short pass
// only shows that at least so many fit, and cannot lower the bound.
func (p *pace) observe(rows int, took time.Duration) {
	fit := int(min(time.Duration(rows)*longestPass/max(took, 1), maxBatch))
	if took > longestPass || fit > p.rows {
		p.rows = fit
	}
}

package draft

import (
	"math"
	"slices"
	"time"
)

// knots are the numbers of rows at which a curve is estimated.
var knots = [...]int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 80, 96, 128, 192, 256}

// Variances of the logarithm of a pass's time.
const (
	timingNoise = 0.08 * 0.08 // of one measurement
	levelPrior  = 9.0         // of the whole curve, before any measurement
	shapePrior  = 0.25 * 0.25 // between two sizes, one e times the other
	levelDrift  = 0.03 * 0.03 // from pass to pass, as the context grows and neighbours come and go
	shapeDrift  = 0.01 * 0.01
)

// curve learns the time of a pass by its number of rows.
//
// It is a Kalman filter over the logarithms of the times at the knots. Near
// sizes are correlated, so a few passes give the whole curve, and a machine
// that slows down as a whole moves the level without bending the shape.
type curve struct {
	mean       [len(knots)]float64
	covariance [len(knots)][len(knots)]float64
	seconds    [len(knots)]float64
	last       int // the knot of the latest pass
	passes     int
}

var logKnots = func() (logs [len(knots)]float64) {
	for i, rows := range knots {
		logs[i] = math.Log(float64(rows))
	}
	return logs
}()

// shape is the logarithm of a pass's time at each knot, in passes of one row.
type shape [len(knots)]float64

// usualShape guesses at a pass that is bound by memory up to about ten rows, and by arithmetic after.
// reads is as in Config: in a mixture of experts, more rows also read more.
func usualShape(reads func(rows int) float64) (s shape) {
	for i, rows := range knots {
		memory := 1.0
		if reads != nil {
			memory = reads(rows)
		}
		s[i] = math.Log(math.Hypot(memory, float64(rows-1)/10))
	}
	return s
}

// shape leaves out what only noise can have taught: no row is cheaper than nothing, or dearer than a pass.
func (c *curve) shape() (s shape) {
	for i := range knots {
		s[i] = min(max(c.mean[i]-c.mean[0], 0), logKnots[i])
	}
	return s
}

// start doubts an earlier run's shape as much as a guess, since it may be stale.
func (c *curve) start(oneRow float64, guess shape) {
	*c = curve{}
	for i := range knots {
		c.mean[i] = math.Log(oneRow) + guess[i]
	}
	c.loosen(levelPrior, shapePrior)
	c.tabulate(0)
}

func (c *curve) loosen(level, shape float64) {
	for i := range knots {
		for j := range knots {
			c.covariance[i][j] += level + shape*logKnots[min(i, j)]
		}
	}
}

// locate returns the knot at or below rows, and how far rows lies towards the next.
func locate(rows int) (knot int, fraction float64) {
	above, exact := slices.BinarySearch(knots[:], rows)
	if exact {
		return above, 0
	}
	knot = max(0, min(above-1, len(knots)-2))
	return knot, float64(rows-knots[knot]) / float64(knots[knot+1]-knots[knot])
}

func between(values *[len(knots)]float64, knot int, fraction float64) float64 {
	if fraction == 0 {
		return values[knot]
	}
	return values[knot] + fraction*(values[knot+1]-values[knot])
}

// cost is the expected time of a pass, in seconds.
func (c *curve) cost(rows int) float64 {
	knot, fraction := locate(max(rows, 1))
	return between(&c.seconds, knot, fraction)
}

func (c *curve) observe(rows int, elapsed time.Duration) {
	seconds := max(elapsed.Seconds(), 1e-9)
	if most := knots[len(knots)-1]; rows > most {
		rows, seconds = most, seconds*float64(most)/float64(rows)
	}
	c.loosen(levelDrift, shapeDrift)
	knot, fraction := locate(rows)
	var link [len(knots)]float64
	for i := range knots {
		link[i] = between(&c.covariance[i], knot, fraction)
	}
	variance := between(&link, knot, fraction) + timingNoise
	surprise := math.Log(seconds) - between(&c.mean, knot, fraction)
	// A pass is often held up, and never hurried: doubt a slow one more than a fast one.
	if excess := surprise / (1.5 * math.Sqrt(variance)); excess > 1 {
		variance *= excess
	}
	for i := range knots {
		c.mean[i] += link[i] / variance * surprise
		for j := range knots {
			c.covariance[i][j] -= link[i] * link[j] / variance
		}
	}
	c.last = knot
	c.passes++
	c.tabulate(0)
}

// tabulate sets the times that cost returns. With optimism they are so many
// standard deviations low, relative to the latest size, which makes the
// controller try the sizes that it knows little about.
func (c *curve) tabulate(optimism float64) {
	for i := range knots {
		doubt := c.covariance[i][i] + c.covariance[c.last][c.last] - 2*c.covariance[i][c.last]
		c.seconds[i] = math.Exp(c.mean[i] - optimism*math.Sqrt(max(doubt, 0)))
		if i > 0 {
			// No row is free, whatever the noise says.
			c.seconds[i] = max(c.seconds[i], c.seconds[i-1]+0.002*c.seconds[0]*float64(knots[i]-knots[i-1]))
		}
	}
}

package cpu

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/numeric/tile"
	kernels "github.com/lockstep/lockstep/kernels/cpu"
)

// Peak is threads for measuring how fast a tier multiplies and adds bytes, which is the limit on a pass of many rows.
type Peak struct {
	kernel func(rounds int)
	pool   *pool
}

// A thread's share is some tens of milliseconds, in items so small that fast and slow cores end together.
const peakItems, peakRounds = 256, 1 << 14

// NewPeak prepares the threads for a device such as "cpu:avx2". It returns nil if that has no kernel to measure with.
func NewPeak(device string, threads int) *Peak {
	supported := kernels.Supported()
	i := slices.IndexFunc(supported, func(k *tile.Kernels) bool { return device == backend{kernels: k}.device() })
	if i < 0 || supported[i].Peak == nil {
		return nil
	}
	return &Peak{supported[i].Peak, newPool(threads)}
}

// Rate keeps all the threads busy for a moment, and returns the multiply-adds per second.
func (p *Peak) Rate() float64 {
	items := peakItems * p.pool.threads()
	seconds := timeAlone(func() { p.pool.run(items, func(*worker, int) { p.kernel(peakRounds) }) })
	return float64(items) * peakRounds * tile.PeakMultiplyAdds / seconds
}

// Close frees the threads.
func (p *Peak) Close() { p.pool.close() }

// timeAlone returns the seconds that one pool's work takes, while the threads of any other are asleep.
func timeAlone(work func()) float64 {
	time.Sleep(2 * patience)
	defer time.Sleep(2 * patience)
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

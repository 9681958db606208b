package cpu

import (
	"bytes"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/host"
	kernels "github.com/lockstep/lockstep/kernels/cpu"
)

// Bandwidth measures the bytes per second at which so many threads stream
// through memory, which is the limit on decoding.
func Bandwidth(threads int) (float64, error) {
	const size, item, rounds = 1 << 30, 1 << 20, 9
	var arena host.Arena
	memory, err := arena.Allocate(size, true)
	if err != nil {
		return 0, err
	}
	stream := func(data []byte) { _ = bytes.IndexByte(data, 0xff) }
	if supported := kernels.Supported(); len(supported) > 0 {
		stream = supported[0].Stream
	}
	p := newPool(threads)
	defer p.close()
	p.run(size/item, func(_ *worker, i int) { clear(memory[i*item:][:item]) }) // unwritten pages are all one page

	var rates [rounds]float64
	for round := range rates {
		start := time.Now()
		p.run(size/item, func(_ *worker, i int) { stream(memory[i*item:][:item]) })
		rates[round] = size / time.Since(start).Seconds()
	}
	slices.Sort(rates[:])
	return rates[rounds/2], arena.Free()
}

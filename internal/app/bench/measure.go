package bench

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/kv"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref"
)

// samples holds one program's figures from every round.
type samples struct {
	prefill, decode []float64         // tokens per second
	passes          map[int][]float64 // seconds, by rows
}

func newSamples() *samples { return &samples{passes: map[int][]float64{}} }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func (s *samples) speed() Speed {
	speed := Speed{Prefill: median(s.prefill), Decode: median(s.decode)}
	for _, rows := range slices.Sorted(maps.Keys(s.passes)) {
		seconds := median(s.passes[rows])
		speed.Passes = append(speed.Passes, Pass{Rows: rows, Milliseconds: 1000 * seconds, Cost: seconds / median(s.passes[1])})
	}
	return speed
}

// measure takes turns with the peer, so that a noisy machine slows both alike.
func (o *Options) measure(s *subject, other *peer, prefill int, report *Report) (err error) {
	rounds, ours := o.rounds(), newSamples()
	s.pass(0, prefill, false) // touches the scratch and the cache
	s.pass(0, o.mostRows(), true)
	touched := *s.program.Cache
	touched.Pages, touched.Journal.Least = kv.Pages(s.filled), int(s.journaled[0]+s.journaled[1])
	report.PeakMemoryBytes, report.CacheBytes = host.PeakMemory(), touched.Bytes()

	limits, err := newLimits(report.Device, o.Threads)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, limits.close()) }()
	works := map[int]work{} // by rows
	var prefillWork work
	for round := range rounds {
		o.progress("round %d of %d", round+1, rounds)
		var seconds float64
		seconds, prefillWork = s.countedPass(prefill, false)
		ours.prefill = append(ours.prefill, float64(prefill)/seconds)
		ours.decode = append(ours.decode, s.decode(0, min(decodeTokens, prefill/4)))
		limits.round(report)
		for _, rows := range o.rows() {
			seconds, works[rows] = s.countedPass(rows, true)
			ours.passes[rows] = append(ours.passes[rows], seconds)
			ours.passes[1] = append(ours.passes[1], s.pass(0, 1, true))
		}
		if s.err == nil && other != nil {
			s.err = other.round(s.ctx, o.Path, o.rows())
		}
		if s.err != nil {
			return s.err
		}
	}
	report.PrefillTokens, report.Speed = prefill, ours.speed()
	report.PrefillUtilization = report.utilization(prefillWork, float64(prefill)/report.Prefill)
	for i, p := range report.Passes {
		report.Passes[i].Utilization = report.utilization(works[p.Rows], p.Milliseconds/1000)
	}
	if other != nil {
		report.Peer = other.best()
	}
	if err := o.measureDepths(s, other, rounds, report); err != nil {
		return err
	}

	if profiler, ok := s.machine.(interface {
		Profile(*ref.Program, *ref.Batch) (string, error)
	}); ok {
		if report.Kernels, err = profiler.Profile(s.program, s.batch(0, 1, true)); err != nil {
			return err
		}
	}
	report.WeightsRead = report.Decode * float64(ref.BytesRead([]*ref.Program{s.program}, 1))
	return nil
}

// measureDepths runs the peer at the first depth only, and once, since it has
// to read a prompt that long. Our rounds go on both sides of it.
func (o *Options) measureDepths(s *subject, other *peer, rounds int, report *Report) error {
	for i, depth := range o.depths() {
		if kv.Pages(depth+depthTokens) > len(s.pages) {
			report.Notes = append(report.Notes, fmt.Sprintf("a cache for depth %d does not fit in memory", depth))
			continue
		}
		o.progress("depth %d", depth)
		s.fill(depth)
		var rates []float64
		for round := range rounds {
			rates = append(rates, s.decode(depth, depthTokens))
			if s.err == nil && other != nil && i == 0 && round == rounds/2 {
				s.err = other.atDepth(s.ctx, o.Path, depth, report.Peer)
			}
		}
		report.Depths = append(report.Depths, Depth{depth, median(rates)})
	}
	return s.err
}

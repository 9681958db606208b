package bench

import (
	"slices"
	"strings"

	"github.com/lockstep/lockstep/ref/cpu"
)

// limits measures what bounds a pass on a CPU. On any other device it measures nothing.
type limits struct {
	stream *cpu.Stream
	peak   *cpu.Peak // nil for the oracle too

	bandwidths, peaks []float64
}

func newLimits(device string, threads int) (l *limits, err error) {
	if l = new(limits); !strings.HasPrefix(device, "cpu") {
		return l, nil
	}
	if l.stream, err = cpu.NewStream(threads); err != nil {
		return nil, err
	}
	l.peak = cpu.NewPeak(device, threads)
	return l, nil
}

// round takes a few more samples, and puts the medians so far in the report.
func (l *limits) round(report *Report) {
	if l.stream != nil {
		l.bandwidths = append(l.bandwidths, l.stream.Rate(), l.stream.Rate(), l.stream.Rate())
		report.Bandwidth = median(l.bandwidths)
	}
	if l.peak != nil {
		l.peaks = append(l.peaks, l.peak.Rate(), l.peak.Rate(), l.peak.Rate())
		report.PeakMultiplyAdds = median(l.peaks)
	}
}

func (l *limits) close() error {
	if l.peak != nil {
		l.peak.Close()
	}
	if l.stream == nil {
		return nil
	}
	return l.stream.Close()
}

// utilization holds some work, done in so many seconds, against the limits that the report has.
// They do not apply to a model of which a GPU has any part.
func (r *Report) utilization(w work, seconds float64) (u Utilization) {
	if !slices.Contains(cpu.Tiers(), strings.TrimPrefix(r.Device, "cpu:")) {
		return u
	}
	u.Bytes = float64(w.bytes) / seconds
	u.StreamShare = u.Bytes / r.Bandwidth
	if r.PeakMultiplyAdds > 0 {
		u.MultiplyAdds = float64(w.multiplyAdds) / seconds
		u.PeakShare = u.MultiplyAdds / r.PeakMultiplyAdds
	}
	return u
}

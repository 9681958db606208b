package quant

import (
	"encoding/binary"
	"math"
)

// Random fills dst with whole blocks of seeded random weights. Their mean is
// near zero, their standard deviation near spread, and every code occurs.
func (f Format) Random(dst []byte, seed uint64, spread float32) {
	t := f.Traits()
	stream := splitMix(seed)
	stream = splitMix(stream.next()) // so that neighbouring seeds share nothing
	if f.IsFloat() {
		var one [1]float32
		for ; len(dst) > 0; dst = dst[t.Bytes:] {
			one[0] = float32(int32(stream.next())>>8) * 0x1p-23 * spread * 1.7320508
			f.Quantize(dst, one[:])
		}
		return
	}
	stream.fill(dst)
	d, m := t.randomScales(spread)
	for ; len(dst) > 0; dst = dst[t.Bytes:] {
		// Flipping signs keeps the mean at zero, whatever the codes' own mean.
		r := stream.next()
		factor := float32(192+r&127) / 256 * float32(1-int(r>>7&2))
		f.SetScales(dst, d*factor, m*factor)
	}
}

// SetScales stores the factors of a block of an integer format, as it keeps them.
// An exponent keeps only the power of two nearest to d's size.
func (f Format) SetScales(block []byte, d, m float32) {
	t := f.Traits()
	if t.DIsExponent {
		_, exponent := math.Frexp(float64(d) * math.Sqrt2)
		block[t.dAt] = byte(min(max(exponent-1+exponentBias, leastPower), greatestPower))
		return
	}
	binary.LittleEndian.PutUint16(block[t.dAt:], ToHalf(d))
	if t.HasMin {
		binary.LittleEndian.PutUint16(block[t.mAt:], ToHalf(m))
	}
}

// randomScales returns the stored D and M under which uniformly random codes,
// scales and minimums give weights of the given spread around zero.
func (t *Traits) randomScales(spread float32) (d, m float32) {
	codes, scales := float32(int(1)<<t.Bits), float32(int(1)<<t.ScaleBits)
	deviation := codes / float32(math.Sqrt(12))
	switch {
	case t.Values != nil:
		return spread * float32(int(1)<<t.DShift) / t.tableDeviation(), 0
	case t.ScaleBits == 0:
		d = spread / deviation
		return d, -d * (codes - 1) / 2
	case t.HasMin:
		d = spread / (deviation * scales * 0.85)
		return d, d * (codes - 1) / 2
	}
	return spread / (deviation * scales * 0.29), 0
}

// tableDeviation is the root mean square of a random scale times a random code's value.
func (t *Traits) tableDeviation() float32 {
	var values, count, scales int64
	add := func(code uint8) { values, count = values+int64(t.Value(code)*t.Value(code)), count+1 }
	if t.Grid == nil {
		for code := range uint8(len(t.Values)) {
			add(code)
		}
	} else {
		for _, entry := range t.Grid.Entries {
			for i := range t.Grid.Run {
				add(uint8(entry >> (4 * i) & 15))
			}
		}
	}
	for stored := range uint8(1) << t.ScaleBits {
		scales += int64(t.Scale(stored) * t.Scale(stored))
	}
	return float32(math.Sqrt(float64(values*max(scales, 1)) / float64(count<<t.ScaleBits)))
}

// splitMix is the SplitMix64 generator.
type splitMix uint64

func (s *splitMix) next() uint64 {
	*s += 0x9e3779b97f4a7c15
	z := uint64(*s)
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

func (s *splitMix) fill(dst []byte) {
	for ; len(dst) >= 8; dst = dst[8:] {
		binary.LittleEndian.PutUint64(dst, s.next())
	}
	for i := range dst {
		dst[i] = byte(s.next())
	}
}

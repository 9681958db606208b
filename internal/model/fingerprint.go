package model

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
)

// Fingerprint is 16 hex digits that tell models apart, whatever their files are
// called and however they are split. To be quick it covers the shape, the
// vectors, and one row of each matrix, so it is a label and not a checksum.
func (m *Model) Fingerprint() string {
	h := sha256.New()
	fmt.Fprint(h, m.label())
	var vectors [][]float32
	linears := []Linear{{Matrix: m.Embedding}, {Matrix: m.Output}}
	for _, w := range m.Weights() {
		if w.Vector != nil {
			vectors = append(vectors, *w.Vector)
		}
		for _, part := range w.Parts {
			linears = append(linears, *part.Linear)
		}
	}
	for _, l := range linears {
		row := make([]byte, l.Matrix.RowBytes())
		_ = l.Matrix.Read(row, l.Matrix.Rows/2) // a backend reports a row that cannot be read
		fmt.Fprint(h, l.Matrix.Format)
		h.Write(row)
		vectors = append(vectors, l.Bias)
	}
	for _, vector := range vectors {
		_ = binary.Write(h, binary.LittleEndian, vector) // a hash does not fail
	}
	return hex.EncodeToString(h.Sum(nil)[:8])
}

// label spells out the settings. Users keep fingerprints, so this text is fixed:
// a new setting goes at its end, and only for the models that use it.
func (c *Config) label() string {
	label := fmt.Sprintf("{Architecture:%s Vocabulary:%d Width:%d FeedForward:%d Layers:%d Heads:%d KVHeads:%d HeadDim:%d "+
		"Context:%d Epsilon:%g Rope:{Base:%g Factors:%g}}",
		c.Architecture, c.Vocabulary, c.Width, c.FeedForward, c.Layers, c.Heads, c.KVHeads, c.HeadDim,
		c.Context, c.Epsilon, c.Rope.Base, c.Rope.Factors)
	if c.Rope.Still != 0 || c.Rope.Scale() != 1 || len(c.NoRope) > 0 {
		label += fmt.Sprintf(" still %d amplitude %g no RoPE %d", c.Rope.Still, c.Rope.Scale(), c.NoRope)
	}
	if c.QueryScale != (QueryScale{}) || c.ScoreCap != 0 || c.NormValues {
		label += fmt.Sprintf(" query %g growth %g every %d cap %g value norm %t",
			c.QueryScale.Factor, c.QueryScale.Growth, c.QueryScale.Period, c.ScoreCap, c.NormValues)
	}
	for layer := 0; layer < c.Layers && c.PerLayer != nil; layer++ {
		l := c.Layer(layer)
		label += fmt.Sprintf(" layer kind %d from %d window %d heads %d %d of %d key as value %t rope %g %g %d %g %t",
			l.Kind, l.From, l.Window, l.Heads, l.KVHeads, l.HeadDim, l.KeyAsValue,
			l.Rope.Base, l.Rope.Factors, l.Rope.Still, l.Rope.Scale(), l.Rope.Proportional)
	}
	if c.GELU || c.LogitCap != 0 {
		label += fmt.Sprintf(" GELU %t logit cap %g", c.GELU, c.LogitCap)
	}
	if c.BranchScale != 0 {
		label += fmt.Sprintf(" embedding scale %g branch scale %g logit divisor %g", c.EmbeddingScale, c.BranchScale, c.LogitDivisor)
	}
	if m := c.Mixture; m.Experts > 0 {
		label += fmt.Sprintf(" experts %d of %d by %d over all %t clamped %t shared %d dense %d",
			m.Used, m.Experts, m.FeedForward, m.OverAll, m.Clamped, m.Shared, c.DenseLayers)
	}
	if r := c.Recurrence; r.Taps > 0 {
		label += fmt.Sprintf(" taps %d delta %d of %d by %d of %d", r.Taps, r.KeyHeads, r.KeyDim, r.ValueHeads, r.ValueDim)
	}
	return label
}

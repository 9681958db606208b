package runner

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// dearStep is the share of the target's bytes above which a draft gains more from
// steps of 4 bits than it loses in right guesses.
const dearStep = 1.0 / 12

// narrows reports whether a draft model may be quantized. A CPU's step takes as long as
// its bytes do, which a GPU's does not, and --draft-fixed measures a draft as it is.
func (l *loader) narrows() bool { return l.onCPU && !l.Speculation.Fixed }

// narrow quantizes a draft model for which the user has named no format. It leaves one that
// has under 8 bits, which a second rounding would spoil, and a model that drafts for itself.
func (l *loader) narrow(m *model.Model) {
	stored, format := m.Format(), quant.Q8_0
	if !l.narrows() || !stored.IsFloat() && stored != format || m.Sketch() == l.target.Sketch() {
		return
	}
	block := format.BlockSize()
	if passBytes(m)*float64(format.Bytes(block))/float64(stored.Bytes(block)) > dearStep*passBytes(l.target.Model) {
		format = quant.Q4_0
	}
	if m.Narrow(format); m.Format() != stored {
		l.draftFile += format.String()
		l.Notice(fmt.Sprintf("the draft is loaded as %v, for faster steps; the suffix :%v keeps it as it is", format, stored))
	}
}

// passBytes is how much of its weights a model reads for one token.
func passBytes(m *model.Model) float64 {
	p := &ref.Program{MaxRows: 1, MaxGathered: 1, Cache: &ref.Cache{Layers: m.States()}}
	ref.Forward(p, m, ref.Taps{})
	return float64(ref.BytesRead([]*ref.Program{p}, 1))
}

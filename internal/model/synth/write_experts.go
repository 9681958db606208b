package synth

import (
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// mxfp4MoE is llama.cpp's MXFP4_MOE, in which gpt-oss is published.
func mxfp4MoE(_ model.Config, s Slot) quant.Format {
	if strings.HasSuffix(s.Kind, "_exps") {
		return quant.MXFP4
	}
	return quant.Q8_0
}

// mixtureKeys returns the keys that a model with experts adds, without their prefix.
func mixtureKeys(c *model.Config) gguf.Metadata {
	m := c.Mixture
	if m.Experts == 0 {
		return nil
	}
	keys := gguf.Metadata{"expert_count": uint32(m.Experts), "expert_used_count": uint32(m.Used), "expert_feed_forward_length": uint32(m.FeedForward)}
	if m.Shared > 0 {
		keys["expert_shared_feed_forward_length"] = uint32(m.Shared)
	}
	if m.OverAll {
		keys["expert_weights_norm"] = false
	}
	if m.Clamped {
		keys["attention.sliding_window"] = uint32(c.Layer(0).Window)
	}
	return keys
}

// experts adds a stack of matrices, as one tensor or as one for each expert.
func (list *tensorList) experts(stem string, w model.Weight, isGGUF bool) {
	l, name, rows := fused(w), stem+w.Suffix(isGGUF), w.Rows()/w.Experts
	switch size := l.Matrix.Bytes(); {
	case model.OfExpert(name, 0) != name:
		size /= int64(w.Experts)
		for expert := range w.Experts {
			list.matrix(model.OfExpert(name, expert), l.Matrix, int64(expert)*size, size, rows, w.Cols)
		}
	case w.Transposed:
		turned := &model.Matrix{Format: l.Matrix.Format, Rows: w.Experts, Cols: rows * w.Cols, Source: transposing{l.Matrix, rows}}
		list.matrix(name, turned, 0, size, w.Experts, w.Cols, rows)
	default:
		list.matrix(name, l.Matrix, 0, size, w.Experts, rows, w.Cols)
	}
	list.vector(stem+w.BiasSuffix(), l.Bias, w.BiasShape()...)
}

// transposing gives each expert's float matrix, transposed, as one row.
type transposing struct {
	from *model.Matrix
	rows int
}

func (t transposing) ReadRows(dst []byte, expert int) error {
	stored, size := make([]byte, len(dst)), t.from.Format.Bytes(1)
	err := t.from.Source.ReadRows(stored, expert*t.rows)
	for i := range len(dst) / size {
		row, col := i/t.from.Cols, i%t.from.Cols
		to := (row/t.rows*t.from.Cols+col)*t.rows + row%t.rows
		copy(dst[to*size:], stored[i*size:][:size])
	}
	return err
}

package synth

import (
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

const chatTemplate = `{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// WriteGGUF writes m as a GGUF file that llama.cpp loads too, with the vocabulary
// of [tokenizer.Tiny] and a ChatML template. It returns the names of the files,
// of which there are several if shards is above 1.
func WriteGGUF(path string, m *model.Model, shards int) ([]string, error) {
	return gguf.WriteFile(path, Metadata(m), Tensors(m), shards)
}

// Metadata returns the keys that WriteGGUF writes, for tests that alter them.
func Metadata(m *model.Model) gguf.Metadata {
	metadata := gguf.Metadata{
		"general.architecture":         m.Architecture,
		"general.name":                 "Random " + m.Architecture,
		"general.quantization_version": uint32(2),
		"tokenizer.chat_template":      chatTemplate,
	}
	for key, value := range (gguf.Metadata{
		"vocab_size":                       uint32(m.Vocabulary),
		"context_length":                   uint32(m.Context),
		"embedding_length":                 uint32(m.Width),
		"feed_forward_length":              uint32(m.FeedForward),
		"block_count":                      uint32(m.Layers),
		"attention.head_count":             uint32(m.Heads),
		"attention.head_count_kv":          uint32(m.KVHeads),
		"attention.key_length":             uint32(m.HeadDim),
		"attention.value_length":           uint32(m.HeadDim),
		"attention.layer_norm_rms_epsilon": m.Epsilon,
		"rope.dimension_count":             uint32(2 * m.Rope.Turning(m.HeadDim)),
		"rope.freq_base":                   float32(m.Rope.Base),
	}) {
		metadata[m.Architecture+"."+key] = value
	}
	if m.Rope.Amplitude != 0 {
		metadata[m.Architecture+".rope.scaling.attn_factor"] = m.Rope.Amplitude
	}
	if m.NoRope != nil {
		rotates := slices.Repeat([]bool{true}, m.Layers)
		for _, layer := range m.NoRope {
			rotates[layer] = false
		}
		metadata[m.Architecture+".attention.rope_pattern"] = rotates
	}
	if strings.HasPrefix(m.Architecture, "gemma") {
		for key, value := range gemmaKeys(&m.Config) {
			metadata[m.Architecture+"."+key] = value
		}
	}
	if m.BranchScale != 0 {
		metadata[m.Architecture+".embedding_scale"], metadata[m.Architecture+".attention.scale"] = m.EmbeddingScale, m.QueryScale.Factor
		metadata[m.Architecture+".residual_scale"], metadata[m.Architecture+".logit_scale"] = m.BranchScale, m.LogitDivisor
	}
	for key, value := range mixtureKeys(&m.Config) {
		metadata[m.Architecture+"."+key] = value
	}
	for key, value := range recurrentKeys(&m.Config) {
		metadata[m.Architecture+"."+key] = value
	}
	maps.Copy(metadata, tokenizer.Tiny(m.Vocabulary).Metadata())
	return metadata
}

// Tensors returns the tensors that WriteGGUF writes, for tests that alter them.
func Tensors(m *model.Model) []tensor.Tensor { return Respelled(m, true, 0) }

// FolderTensors returns m's tensors as transformers saves them.
func FolderTensors(m *model.Model) []tensor.Tensor { return Respelled(m, false, 0) }

// Respelled is Tensors or FolderTensors, with the nth spelling of each tensor that has several.
func Respelled(m *model.Model, isGGUF bool, n int) []tensor.Tensor {
	var list tensorList
	if !isGGUF {
		list.decoder(m, false, n, func(prefix, name model.Name) string {
			if name == model.OutputName {
				return name.Folder
			}
			return "model." + prefix.Folder + name.Folder
		})
		return list
	}
	if factors := proportionalFactors(&m.Config); factors != nil {
		list.vector("rope_freqs.weight", factors)
	} else if m.Rope.Amplitude == 0 {
		list.vector("rope_freqs.weight", m.Rope.Factors)
	} else { // as LongRoPE, which can have any factors and amplitude
		list.vector("rope_factors_short.weight", m.Rope.Factors)
		list.vector("rope_factors_long.weight", m.Rope.Factors)
	}
	list.decoder(m, true, n, ggufStem)
	return list
}

func ggufStem(prefix, name model.Name) string { return prefix.GGUF + name.GGUF }

type tensorList []tensor.Tensor

// decoder undoes a loader's work.
func (list *tensorList) decoder(m *model.Model, isGGUF bool, spelling int, stem func(prefix, name model.Name) string) {
	list.linear(stem(model.Name{}, model.EmbeddingName), model.Linear{Matrix: m.Embedding})
	list.weights(&m.Config, spelled(m.Weights(), isGGUF, spelling), isGGUF, stem)
	if m.Output != m.Embedding {
		list.linear(stem(model.Name{}, model.OutputName), model.Linear{Matrix: m.Output})
	}
}

func (list *tensorList) weights(c *model.Config, weights []model.Weight, isGGUF bool, stem func(prefix, name model.Name) string) {
	for _, w := range weights {
		order := c.Order(w, isGGUF).Inverse()
		if w.Vector != nil {
			values := order.Vector(*w.Vector)
			for i := 0; i < len(values) && !isGGUF; i++ {
				if w.Name == model.DecayRateName {
					values[i] = logOfRate(values[i])
				} else if model.Families[c.Architecture].GainsLessOne && !w.AsIs {
					values[i]--
				}
			}
			list.vector(stem(w.Prefix, w.Name)+w.Suffix(isGGUF), values, w.VectorShape(isGGUF)...)
		} else if w.Experts > 0 {
			list.experts(stem(w.Prefix, w.Name), w, isGGUF)
		} else {
			list.linear(stem(w.Prefix, w.Name), order.Linear(fused(w)))
		}
	}
}

// fused is a weight's parts as one matrix. They have the same format.
func fused(w model.Weight) model.Linear {
	whole := *w.Parts[0].Matrix
	whole.Rows, whole.Source = w.Rows(), inTurns{w}
	l := model.Linear{Matrix: &whole}
	for row := 0; row < whole.Rows && w.Parts[0].Bias != nil; row++ {
		part, first, _ := inTurns{w}.find(row)
		l.Bias = append(l.Bias, part.Bias[first])
	}
	return l
}

type inTurns struct{ model.Weight }

// find returns the part that has a row of the whole, its row there, and how many rows are left of its turn.
func (t inTurns) find(row int) (_ model.Part, first, left int) {
	period := t.Rows() / t.Turns()
	turn, row := row/period, row%period
	for i := 0; ; i++ {
		rows := t.Parts[i].Rows / t.Turns()
		if row < rows {
			return t.Parts[i], turn*rows + row, rows - row
		}
		row -= rows
	}
}

func (t inTurns) ReadRows(dst []byte, row int) error {
	for len(dst) > 0 {
		part, first, left := t.find(row)
		size := min(len(dst), left*part.Matrix.RowBytes())
		if err := part.Matrix.Source.ReadRows(dst[:size], first); err != nil {
			return err
		}
		dst, row = dst[size:], row+left
	}
	return nil
}

func (list *tensorList) linear(stem string, l model.Linear) {
	list.matrix(stem+".weight", l.Matrix, 0, l.Matrix.Bytes(), l.Matrix.Rows, l.Matrix.Cols)
	list.vector(stem+".bias", l.Bias)
}

// matrix adds some of m's bytes, as a tensor of the given shape.
func (list *tensorList) matrix(name string, m *model.Matrix, start, size int64, shape ...int) {
	*list = append(*list, tensor.Tensor{Name: name, Type: m.Format.String(), Shape: shape, Data: io.NewSectionReader(matrixBytes{m}, start, size)})
}

func (list *tensorList) vector(name string, values []float32, shape ...int) {
	if values == nil {
		return
	}
	if shape == nil {
		shape = []int{len(values)}
	}
	stored := make([]byte, quant.F32.Bytes(len(values)))
	quant.F32.Quantize(stored, values)
	data := io.NewSectionReader(bytes.NewReader(stored), 0, int64(len(stored)))
	*list = append(*list, tensor.Tensor{Name: name, Type: quant.F32.String(), Shape: shape, Data: data})
}

// matrixBytes reads any range of bytes within a matrix.
type matrixBytes struct{ *model.Matrix }

func (m matrixBytes) ReadAt(dst []byte, offset int64) (int, error) {
	size := m.RowBytes()
	first, skip := int(offset/int64(size)), int(offset%int64(size))
	rows := make([]byte, (skip+len(dst)+size-1)/size*size)
	if err := m.Source.ReadRows(rows, first); err != nil {
		return 0, err
	}
	return copy(dst, rows[skip:]), nil
}

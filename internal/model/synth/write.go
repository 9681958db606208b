package synth

import (
	"bytes"
	"fmt"
	"io"
	"maps"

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
		"rope.dimension_count":             uint32(m.HeadDim),
		"rope.freq_base":                   float32(m.Rope.Base),
	}) {
		metadata[m.Architecture+"."+key] = value
	}
	maps.Copy(metadata, tokenizer.Tiny(m.Vocabulary).Metadata())
	return metadata
}

// Tensors returns the tensors that WriteGGUF writes, for tests that alter them.
func Tensors(m *model.Model) []tensor.Tensor {
	var list tensorList
	names := model.GGUFNames
	list.vector("rope_freqs.weight", m.Rope.Factors)
	list.linear(names.Embedding, model.Linear{Matrix: m.Embedding})
	for layer, b := range m.Blocks {
		if model.Architectures[m.Architecture].Interleaved {
			b.Query, b.Key = b.Query.Interleaved(m.HeadDim), b.Key.Interleaved(m.HeadDim)
		}
		prefix := fmt.Sprintf(names.Block, layer)
		list.vector(prefix+names.AttentionNorm+".weight", b.AttentionNorm)
		list.linear(prefix+names.Query, b.Query)
		list.linear(prefix+names.Key, b.Key)
		list.linear(prefix+names.Value, b.Value)
		list.vector(prefix+names.QueryNorm+".weight", b.QueryNorm)
		list.vector(prefix+names.KeyNorm+".weight", b.KeyNorm)
		list.linear(prefix+names.Out, b.Out)
		list.vector(prefix+names.FeedForwardNorm+".weight", b.FeedForwardNorm)
		list.linear(prefix+names.Gate, b.Gate)
		list.linear(prefix+names.Up, b.Up)
		list.linear(prefix+names.Down, b.Down)
	}
	list.vector(names.OutputNorm+".weight", m.OutputNorm)
	if m.Output != m.Embedding {
		list.linear(names.Output, model.Linear{Matrix: m.Output})
	}
	return list
}

type tensorList []tensor.Tensor

func (list *tensorList) linear(stem string, l model.Linear) {
	m := l.Matrix
	data := io.NewSectionReader(matrixBytes{m}, 0, m.Bytes())
	*list = append(*list, tensor.Tensor{Name: stem + ".weight", Type: m.Format.String(), Shape: []int{m.Rows, m.Cols}, Data: data})
	list.vector(stem+".bias", l.Bias)
}

func (list *tensorList) vector(name string, values []float32) {
	if values == nil {
		return
	}
	stored := make([]byte, quant.F32.Bytes(len(values)))
	quant.F32.Quantize(stored, values)
	data := io.NewSectionReader(bytes.NewReader(stored), 0, int64(len(stored)))
	*list = append(*list, tensor.Tensor{Name: name, Type: quant.F32.String(), Shape: []int{len(values)}, Data: data})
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

package model_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

type object = map[string]any

func small(architecture string, format quant.Format, tied bool) *model.Model {
	c := synth.Tiny(architecture)
	c.Width, c.FeedForward, c.Heads, c.HeadDim = 64, 96, 6, 16
	return synth.New(synth.Example(c), synth.Options{Seed: 1, Formats: synth.Uniform(format), Tied: tied})
}

func write(t testing.TB, path string, data []byte) string {
	require.NoError(t, os.WriteFile(path, data, 0o666))
	return path
}

func marshal(t testing.TB, value any) []byte {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}

func open(t *testing.T, path, suffix string) *model.File {
	f, err := model.Open(path, suffix)
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

// An edit changes the tensors on their way to a file.
type edit func([]tensor.Tensor) []tensor.Tensor

func unchanged(tensors []tensor.Tensor) []tensor.Tensor { return tensors }

func without(name string) edit {
	return func(tensors []tensor.Tensor) []tensor.Tensor {
		return slices.DeleteFunc(tensors, func(t tensor.Tensor) bool { return t.Name == name })
	}
}

// with adds or replaces a tensor, every byte of which is fill.
func with(name, typ string, fill byte, shape ...int) edit {
	t := tensor.Tensor{Name: name, Type: typ, Shape: shape}
	size, _ := t.Size()
	size = max(size, 0)
	t.Data = io.NewSectionReader(bytes.NewReader(bytes.Repeat([]byte{fill}, int(size))), 0, size)
	return func(tensors []tensor.Tensor) []tensor.Tensor { return append(without(name)(tensors), t) }
}

// writeGGUF writes m with changed keys, of which a nil one is left out.
func writeGGUF(t testing.TB, m *model.Model, changes object, change edit) string {
	metadata := synth.Metadata(m)
	maps.Copy(metadata, changes)
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return value == nil })
	paths, err := gguf.WriteFile(filepath.Join(t.TempDir(), "small.gguf"), metadata, change(synth.Tensors(m)), 1)
	require.NoError(t, err)
	return paths[0]
}

func configJSON(t testing.TB, m *model.Model, changes object) []byte {
	config := object{
		"model_type": model.Families[m.Architecture].Types[0], "vocab_size": m.Vocabulary, "hidden_size": m.Width, "intermediate_size": m.FeedForward,
		"num_hidden_layers": m.Layers, "num_attention_heads": m.Heads, "num_key_value_heads": m.KVHeads, "head_dim": m.HeadDim,
		"max_position_embeddings": m.Context, "rms_norm_eps": m.Epsilon, "rope_theta": m.Rope.Base,
		"tie_word_embeddings": m.Output == m.Embedding,
	}
	if m.Rope.Still > 0 {
		config["partial_rotary_factor"] = float64(2*m.Rope.Turning(m.HeadDim)) / float64(m.HeadDim)
	}
	if m.NoRope != nil {
		config["no_rope_layers"] = synth.Metadata(m)[m.Architecture+".attention.rope_pattern"]
	}
	if m.Architecture == "mistral3" {
		config["rope_parameters"] = object{"llama_4_scaling_beta": 0}
	}
	if m.GELU {
		maps.Copy(config, gemmaConfig(m))
	}
	if m.BranchScale != 0 {
		config["embedding_multiplier"], config["attention_multiplier"] = m.EmbeddingScale, m.QueryScale.Factor
		config["residual_multiplier"], config["logits_scaling"] = m.BranchScale, m.LogitDivisor
	}
	if m.Mixture.Experts > 0 {
		maps.Copy(config, mixtureConfig(m))
	}
	if m.Recurrence.Taps > 0 {
		maps.Copy(config, recurrentConfig(m))
	}
	maps.Copy(config, changes)
	return marshal(t, config)
}

// writeFolder writes m as transformers would.
func writeFolder(t testing.TB, m *model.Model, changes object, change edit, shards int) string {
	folder := t.TempDir()
	write(t, filepath.Join(folder, "config.json"), configJSON(t, m, changes))
	tensors := change(synth.FolderTensors(m))

	index := object{}
	for shard := range shards {
		name := "model.safetensors"
		if shards > 1 {
			name = fmt.Sprintf("model-%05d-of-%05d.safetensors", shard+1, shards)
		}
		header, data := object{}, []byte{}
		for _, tensor := range tensors[shard*len(tensors)/shards : (shard+1)*len(tensors)/shards] {
			start := len(data)
			data = append(data, contents(t, tensor)...)
			header[tensor.Name] = object{"dtype": tensor.Type, "shape": tensor.Shape, "data_offsets": []int{start, len(data)}}
			index[tensor.Name] = name
		}
		text := marshal(t, header)
		write(t, filepath.Join(folder, name), slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data))
	}
	if shards > 1 {
		write(t, filepath.Join(folder, "model.safetensors.index.json"), marshal(t, object{"weight_map": index}))
	}
	return folder
}

func contents(t testing.TB, tensor tensor.Tensor) []byte {
	data := make([]byte, tensor.Data.Size())
	if len(data) > 0 {
		_, err := tensor.Data.ReadAt(data, 0)
		require.NoError(t, err)
	}
	return data
}

// requireSame compares the shapes and every weight.
func requireSame(t *testing.T, want, got *model.Model) {
	t.Helper()
	require.Equal(t, want.Config, got.Config)
	wanted, found := synth.Tensors(want), synth.Tensors(got)
	require.Len(t, found, len(wanted))
	for i, w := range wanted {
		require.Equal(t, w.Name+w.Type, found[i].Name+found[i].Type)
		require.True(t, bytes.Equal(contents(t, w), contents(t, found[i])), w.Name)
	}
	require.Equal(t, hash(t, want), hash(t, got))
}

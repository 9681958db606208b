package model_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/testing/need"
)

func TestEveryKindOfFileGivesTheSameModel(t *testing.T) {
	for architecture := range model.Families {
		for _, tied := range []bool{false, true} {
			m := small(architecture, quant.BF16, tied)
			b := &m.Blocks[1]
			for _, l := range []*model.Linear{&b.Query, &b.AttentionGate, &b.Key, &b.Value, &b.Down} {
				if l.Matrix != nil {
					l.Bias = synth.Vector(l.Matrix.Name, l.Matrix.Rows, 1, 0)
				}
			}
			file, folder, sharded := writeGGUF(t, m, nil, unchanged), writeFolder(t, m, nil, unchanged, 1), writeFolder(t, m, nil, unchanged, 3)
			for _, path := range []string{
				file, filepath.Dir(file),
				folder, filepath.Join(folder, "model.safetensors"), filepath.Join(folder, "config.json"),
				sharded, filepath.Join(sharded, "model-00002-of-00003.safetensors"),
			} {
				requireSame(t, m, open(t, path, "").Model)
			}
		}
	}
}

func TestSplitGGUF(t *testing.T) {
	m := small("llama", quant.Q4_0, false)
	m.Rope.Factors = []float32{1, 1, 1, 1, 2, 4, 8, 8}
	paths, err := synth.WriteGGUF(filepath.Join(t.TempDir(), "small-Q4_0.gguf"), m, 3)
	require.NoError(t, err)
	single := open(t, writeGGUF(t, m, nil, unchanged), "")
	requireSame(t, m, single.Model)
	for _, path := range append(paths, filepath.Dir(paths[0])) {
		f := open(t, path, "")
		requireSame(t, single.Model, f.Model)
		require.Equal(t, "small-Q4_0", f.Name)
		require.Subset(t, f.GGUF.Metadata, single.GGUF.Metadata)
	}
}

func TestShardsMayBeNumberedFromZero(t *testing.T) {
	m := small("gpt-oss", quant.BF16, false)
	folder := writeFolder(t, m, nil, unchanged, 3)
	shard := func(n, of int) string {
		return filepath.Join(folder, fmt.Sprintf("model-%05d-of-%05d.safetensors", n, of))
	}
	require.NoError(t, os.Remove(filepath.Join(folder, "model.safetensors.index.json")))
	for n := range 3 {
		require.NoError(t, os.Rename(shard(n+1, 3), shard(n, 2)))
	}
	for _, path := range []string{folder, shard(0, 2), shard(2, 2)} {
		requireSame(t, m, open(t, path, "").Model)
	}
}

func TestGGUFPairsAreMovedHalfAHeadApart(t *testing.T) {
	rows := []byte{0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5}
	c := model.Config{Architecture: "llama", HeadDim: 6}
	l := model.Linear{Matrix: model.InMemory("q", quant.F16, 6, 1, rows), Bias: []float32{0, 1, 2, 3, 4, 5}}.Reordered(c.HeadOrder(0, true), 6)
	require.Equal(t, []float32{0, 2, 4, 1, 3, 5}, l.Bias)
	got := make([]byte, 8)
	require.NoError(t, l.Matrix.Read(got, 1))
	require.Equal(t, []byte{2, 2, 4, 4, 1, 1, 3, 3}, got)
}

func TestTiedEmbeddingsAsFilesHaveThem(t *testing.T) {
	m := small("llama", quant.F16, true)
	both := with("lm_head.weight", "F16", 0, m.Vocabulary, m.Width)
	requireSame(t, m, open(t, writeFolder(t, m, nil, both, 1), "").Model)
	requireSame(t, m, open(t, writeFolder(t, m, object{"tie_word_embeddings": nil}, unchanged, 1), "").Model)

	untied := small("llama", quant.F16, false)
	onlyHead := writeFolder(t, untied, object{"tie_word_embeddings": true}, without("model.embed_tokens.weight"), 1)
	requireSame(t, m, open(t, onlyHead, "").Model)
}

func TestTheTextModelIsFoundInEveryMultimodalLayout(t *testing.T) {
	m := small("llama", quant.F16, false)
	config := object{"model_type": "llava", "tie_word_embeddings": true, "text_config": json.RawMessage(configJSON(t, m, nil))}
	for root, head := range map[string]string{
		"model.language_model.": "", "model.text_model.": "", "language_model.model.": "language_model.", "language_model.": "language_model.",
	} {
		moved := func(other string) edit {
			return func(tensors []tensor.Tensor) []tensor.Tensor {
				for i, each := range tensors {
					if tensors[i].Name = head + each.Name; each.Name != "lm_head.weight" {
						tensors[i].Name = root + strings.TrimPrefix(each.Name, "model.")
					}
				}
				return with(other, "F32", 0, 2)(tensors)
			}
		}
		f := open(t, writeFolder(t, m, config, moved("vision_tower.ln.weight"), 1), "")
		requireSame(t, m, f.Model)
		require.Contains(t, f.Notes[0], "images are not read")
		requireRefusal(t, writeFolder(t, m, config, moved(root+"adapter.weight"), 1), "adapter.weight has no place")
	}
}

func TestASuffixQuantizesAtLoad(t *testing.T) {
	c := synth.Tiny("llama")
	c.FeedForward = 1000 // more rows than one batch, and no multiple of a block
	m := synth.New(c, synth.Options{})
	for _, path := range []string{writeFolder(t, m, nil, unchanged, 1), writeGGUF(t, m, nil, unchanged)} {
		f := open(t, path, "q4_0")
		b := f.Blocks[1]
		require.Equal(t, []quant.Format{quant.Q4_0, quant.Q8_0, quant.Q4_0, quant.F32},
			[]quant.Format{f.Embedding.Format, f.Output.Format, b.Query.Matrix.Format, b.Down.Matrix.Format})
		require.NotEqual(t, hash(t, m), hash(t, f.Model))

		for from, to := range map[*model.Matrix]*model.Matrix{m.Blocks[1].Up.Matrix: b.Up.Matrix, m.Blocks[1].Query.Matrix: b.Query.Matrix} {
			stored, values := make([]byte, from.Bytes()), make([]float32, from.Rows*from.Cols)
			want, got := make([]byte, to.Bytes()), make([]byte, to.Bytes())
			require.NoError(t, from.Read(stored, 0))
			quant.F32.Dequantize(values, stored)
			quant.Q4_0.Quantize(want, values)
			require.NoError(t, to.Read(got[to.RowBytes():], 1))
			require.NoError(t, to.Read(got[:to.RowBytes()], 0))
			require.True(t, slices.Equal(want, got), to.Name)
		}
	}
}

func TestASuffixThatCannotBeFollowedIsRefused(t *testing.T) {
	path := writeGGUF(t, small("llama", quant.Q4_0, true), nil, unchanged)
	require.Equal(t, quant.Q4_0, open(t, path, "Q4_0").Blocks[0].Up.Matrix.Format)
	for suffix, want := range map[string]string{"Q8_0": "already quantized, as Q4_0", "Q4_K_M": "cannot convert to Q4_K_M", "Q6_K": "cannot convert"} {
		_, err := model.Open(path, suffix)
		require.ErrorContains(t, err, want)
	}
}

func TestReadingARowDoesNotAllocate(t *testing.T) {
	f := open(t, writeGGUF(t, small("llama", quant.BF16, true), nil, unchanged), "Q8_0")
	for _, m := range []*model.Matrix{f.Embedding, f.Blocks[0].Query.Matrix} {
		row := make([]byte, m.RowBytes())
		require.Zero(t, testing.AllocsPerRun(100, func() { _ = m.Read(row, 3) }))
	}
}

func TestADraftHeadsTensorsLoadFromAPyTorchFile(t *testing.T) {
	data, err := os.ReadFile("../file/torch/testdata/zip.pt")
	require.NoError(t, err)
	c, err := model.OpenCheckpoint(filepath.Dir(write(t, filepath.Join(t.TempDir(), "medusa_lm_head.pt"), data)))
	require.NoError(t, err)
	defer c.Close()
	l := model.NewLoader(c, "")
	require.Equal(t, []float32{18, 19, 20, 21, 22, 23}, l.Vector("heads.1.weight", 6))
	require.Equal(t, []int64{-1, 0, 1 << 40}, l.Ints("ids", 3))
	stored, row := make([]byte, 16), make([]float32, 4)
	require.NoError(t, l.Matrix("transposed", 6, 4).Read(stored, 5))
	quant.F32.Dequantize(row, stored)
	require.Equal(t, []float32{5, 11, 17, 23}, row)
	require.NoError(t, l.Err())

	require.Nil(t, l.Ints("mask", 2))
	require.Nil(t, l.Vector("brain", 6), "after a failure")
	require.ErrorContains(t, l.Err(), "tensor mask has type BOOL")
}

func TestARealFolderLoads(t *testing.T) {
	f := open(t, need.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct"), "Q8_0")
	require.Equal(t, "HuggingFaceTB/SmolLM2-135M-Instruct", f.Name)
	require.Equal(t, model.Config{
		Architecture: "llama", Vocabulary: 49152, Width: 576, FeedForward: 1536, Layers: 30,
		Heads: 9, KVHeads: 3, HeadDim: 64, Context: 8192, Epsilon: 1e-5, Rope: model.Rope{Base: 1e5},
	}, f.Config)
	require.Same(t, f.Embedding, f.Output)
}

// BenchmarkRead gives the rate at which a backend gets a matrix from a file in the page cache.
func BenchmarkRead(b *testing.B) {
	c := synth.Tiny("llama")
	c.Vocabulary, c.Width, c.Layers = 32768, 2048, 1
	for _, from := range []struct {
		format quant.Format
		suffix string
	}{{quant.Q4_K, ""}, {quant.BF16, "Q8_0"}, {quant.BF16, "Q4_0"}} {
		b.Run(from.format.String()+":"+from.suffix, func(b *testing.B) {
			m := synth.New(c, synth.Options{Formats: synth.Uniform(from.format), Tied: false})
			f, err := model.Open(writeGGUF(b, m, nil, unchanged), from.suffix)
			require.NoError(b, err)
			defer f.Close()
			tile := make([]byte, 16*f.Embedding.RowBytes())
			b.SetBytes(m.Embedding.Bytes())
			for b.Loop() {
				for row := 0; row < c.Vocabulary && err == nil; row += 16 {
					err = f.Embedding.Read(tile, row)
				}
			}
			require.NoError(b, err)
		})
	}
}

func TestTheTokenizerIsFoundByEveryNameForAModel(t *testing.T) {
	m := small("llama", quant.F16, false)
	folder, file := writeFolder(t, m, nil, unchanged, 1), writeGGUF(t, m, nil, unchanged)
	weightless := t.TempDir()
	for path, want := range map[string][2]string{
		folder: {folder, ""}, weightless: {weightless, ""}, file: {"", file}, filepath.Dir(file): {"", file},
		filepath.Join(folder, "model.safetensors"): {folder, ""}, filepath.Join(folder, "config.json"): {folder, ""},
	} {
		gotFolder, gotFile := model.FindTokenizer(path)
		require.Equal(t, want, [2]string{gotFolder, gotFile}, path)
	}
}

package conformance

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"hash/crc32"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
)

var randomCheckpoints = []string{"llama2", "llama3", "mistral", "qwen2", "qwen3"}

// randomCheckpoint is a small model that transformers saved and ran. A formula
// stands in for its weights.
type randomCheckpoint struct {
	truth
	Config       json.RawMessage
	Tensors      []recipe
	MatrixDigest string // of the GGUF file that convert_hf_to_gguf.py made from it
}

// recipe is Recipe in scripts/accuracy_inputs.py.
type recipe struct {
	Name          string
	Shape         []int
	Mean, Divisor float32
}

func (r recipe) dtype() string {
	if strings.HasSuffix(r.Name, "_blocks") || strings.HasSuffix(r.Name, "_scales") {
		return "U8"
	}
	return "BF16"
}

func (r recipe) appendTo(data []byte) []byte {
	count, state := 1, uint64(crc32.ChecksumIEEE([]byte(r.Name)))
	for _, size := range r.Shape {
		count *= size
	}
	isBytes := r.dtype() == "U8"
	for range count {
		state += 0x9e3779b97f4a7c15
		x := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		x ^= x >> 31
		if isBytes {
			data = append(data, byte(r.Mean)+byte(x%uint64(r.Divisor)))
			continue
		}
		value := r.Mean + (float32(x&127)-float32(x>>57))/r.Divisor
		data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(value)>>16))
	}
	return data
}

// folder writes the checkpoint out as a Hugging Face folder.
func (c randomCheckpoint) folder(t *testing.T) string {
	var data []byte
	entries := map[string]any{}
	for _, r := range c.Tensors {
		start := len(data)
		data = r.appendTo(data)
		entries[r.Name] = map[string]any{"dtype": r.dtype(), "shape": r.Shape, "data_offsets": []int{start, len(data)}}
	}
	header, err := json.Marshal(entries)
	require.NoError(t, err)
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))

	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "model.safetensors"), slices.Concat(length, header, data), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "config.json"), c.Config, 0o644))
	return folder
}

func TestAccuracyOfEachArchitecture(t *testing.T) {
	for _, name := range randomCheckpoints {
		t.Run(name, func(t *testing.T) {
			c := readExpected[randomCheckpoint](t, name)
			c.holdsInEveryFormat(t, c.folder(t))
		})
	}
}

// Our writer and our loader could share a mistake about the order of rows, so
// the file is first held to the converter's.
func TestAccuracyOfEachArchitectureAsGGUF(t *testing.T) {
	for _, name := range randomCheckpoints {
		t.Run(name, func(t *testing.T) {
			c := readExpected[randomCheckpoint](t, name)
			original := openModel(t, c.folder(t), "")
			paths, err := synth.WriteGGUF(filepath.Join(t.TempDir(), name+".gguf"), original, 1)
			require.NoError(t, err)
			require.Equal(t, c.MatrixDigest, matrixDigest(t, paths[0]))
			require.Equal(t, logitsDigest(t, "", original, c.Texts), logitsDigest(t, "", openModel(t, paths[0], ""), c.Texts))
		})
	}
}

// matrixDigest hashes a file's matrices, in the order of their names.
func matrixDigest(t *testing.T, path string) string {
	file, err := model.OpenCheckpoint(path)
	require.NoError(t, err)
	defer file.Close()
	byName := func(a, b tensor.Tensor) int { return strings.Compare(a.Name, b.Name) }
	hash := sha256.New()
	for _, each := range slices.SortedFunc(slices.Values(file.Tensors), byName) {
		if len(each.Shape) == 2 {
			_, err := io.Copy(hash, io.NewSectionReader(each.Data, 0, int64(2*each.Shape[0]*each.Shape[1])))
			require.NoError(t, err)
		}
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// A mistake in a block is made in the last one alone.
func TestAccuracyCatchesPlantedMistakes(t *testing.T) {
	for _, mistake := range []struct {
		name, checkpoint string
		plant            func(m *model.Model, b *model.Block)
	}{
		{"no RoPE factors", "llama3", func(m *model.Model, _ *model.Block) { m.Rope.Factors = nil }},
		{"the default RoPE base", "mistral", func(m *model.Model, _ *model.Block) { m.Rope.Base = 10000 }},
		{"rows left interleaved", "llama2", func(m *model.Model, b *model.Block) {
			interleaved := make([]int, m.HeadDim)
			for i := range interleaved {
				interleaved[i] = i%2*m.HeadDim/2 + i/2
			}
			b.Query, b.Key = b.Query.Reordered(interleaved, b.Query.Matrix.Rows), b.Key.Reordered(interleaved, b.Key.Matrix.Rows)
		}},
		{"block norms swapped", "llama2", func(_ *model.Model, b *model.Block) {
			b.AttentionNorm, b.FeedForwardNorm = b.FeedForwardNorm, b.AttentionNorm
		}},
		{"no query bias", "qwen2", func(_ *model.Model, b *model.Block) { b.Query.Bias = nil }},
		{"no key bias", "qwen2", func(_ *model.Model, b *model.Block) { b.Key.Bias = nil }},
		{"no value bias", "qwen2", func(_ *model.Model, b *model.Block) { b.Value.Bias = nil }},
		{"no head norms", "qwen3", func(_ *model.Model, b *model.Block) { b.QueryNorm, b.KeyNorm = nil, nil }},
		{"head norms swapped", "qwen3", func(_ *model.Model, b *model.Block) { b.QueryNorm, b.KeyNorm = b.KeyNorm, b.QueryNorm }},
	} {
		t.Run(mistake.name, func(t *testing.T) {
			c := readExpected[randomCheckpoint](t, mistake.checkpoint)
			m := openModel(t, c.folder(t), "")
			mistake.plant(m, &m.Blocks[m.Layers-1])
			ratio := c.relativeError(t, m, "BF16")
			t.Logf("%.0f times llama.cpp's error", ratio)
			require.Greater(t, ratio, errorLimit)
		})
	}
}

package conformance

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/ref/cpu"
)

const (
	smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

	// errorLimit bounds our mean error, as a multiple of llama.cpp's on the same weights.
	errorLimit = 1.5
)

// formatsAtLoad gives the suffix that makes each format from a folder in BF16.
var formatsAtLoad = map[string]string{"BF16": "", "F16": "F16", "Q8_0": "Q8_0", "Q4_0": "Q4_0"}

// truth is what transformers says about some texts, as scripts/accuracy.py saved it.
type truth struct {
	Texts      [][]int32
	Watched    [][]int32          // by position: the likeliest tokens, and the next one
	Logprobs   [][]float64        // of those
	PeerErrors map[string]float64 // llama.cpp's mean error, by format
}

func readExpected[T any](t *testing.T, name string) T {
	return readRecord[T](t, filepath.Join("testdata", "accuracy", name+".json"))
}

func readRecord[T any](t *testing.T, path string) (expected T) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &expected))
	return expected
}

func openModel(t *testing.T, path, suffix string) *model.Model {
	file, err := model.Open(path, suffix)
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return file.Model
}

// errors lists the absolute errors of m's log-probabilities. Every tier has the
// oracle's bits, so the fastest stands for it.
func (want truth) errors(t *testing.T, m *model.Model) (errors []float64) {
	backend, err := cpu.New("", 0)
	require.NoError(t, err)
	position := 0
	require.NoError(t, Score(t.Context(), backend, m, want.Texts, func(logits []float32) {
		total := logSumExp(logits)
		for i, token := range want.Watched[position] {
			errors = append(errors, math.Abs(float64(logits[token])-total-want.Logprobs[position][i]))
		}
		position++
	}))
	require.Len(t, want.Watched, position)
	return errors
}

// relativeError is m's mean error, over llama.cpp's in the given format.
func (want truth) relativeError(t *testing.T, m *model.Model, format string) float64 {
	sum, errors := 0.0, want.errors(t, m)
	for _, each := range errors {
		sum += each
	}
	return sum / float64(len(errors)) / want.PeerErrors[format]
}

// holdsInEveryFormat checks the model in a folder, as it is and converted at load.
func (want truth) holdsInEveryFormat(t *testing.T, folder string) {
	require.NotEmpty(t, want.PeerErrors)
	for format := range want.PeerErrors {
		t.Run(format, func(t *testing.T) {
			ratio := want.relativeError(t, openModel(t, folder, formatsAtLoad[format]), format)
			t.Logf("%.2f times llama.cpp's error", ratio)
			require.LessOrEqual(t, ratio, errorLimit)
		})
	}
}

func logSumExp(logits []float32) float64 {
	peak, sum := float64(slices.Max(logits)), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - peak)
	}
	return peak + math.Log(sum)
}

func logitsDigest(t *testing.T, tier string, m *model.Model, texts [][]int32) string {
	backend, err := cpu.New(tier, 0)
	require.NoError(t, err)
	hash := sha256.New()
	require.NoError(t, Score(t.Context(), backend, m, texts, func(logits []float32) {
		require.NoError(t, binary.Write(hash, binary.LittleEndian, logits))
	}))
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

func TestAccuracyOfARealModel(t *testing.T) {
	if len(cpu.Tiers()) == 1 {
		t.Skip("this CPU or build has no SIMD kernels, and the scalar path would take too long")
	}
	folder := need.Model(t, smolLM2)
	for _, name := range []string{"smollm2-short", "smollm2-long"} {
		t.Run(name, func(t *testing.T) { readExpected[truth](t, name).holdsInEveryFormat(t, folder) })
	}
}

// Changing one of these digests means raising ref.ArithmeticVersion.
func TestDigestOfARealModel(t *testing.T) {
	folder := need.Model(t, smolLM2)
	prompt := [][]int32{{4898, 314, 260, 6376, 4461, 47}} // "Why is the sky blue?"
	for format, digest := range map[string]string{
		"BF16": "a6553b804d21ab15b41b4f340d2e1bb5",
		"Q8_0": "94b648c06c015246c7c19a4d470cbea6",
		"Q4_0": "df049420aa21d26f058cef847c28b1ec",
	} {
		m := openModel(t, folder, formatsAtLoad[format])
		for _, tier := range cpu.Tiers() {
			t.Run(format+"/"+tier, func(t *testing.T) { require.Equal(t, digest, logitsDigest(t, tier, m, prompt)) })
		}
	}
}

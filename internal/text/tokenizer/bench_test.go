package tokenizer

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

// BenchmarkEncode shows how time grows with the input: each kind of text at 100 kB and at 1 MB.
func BenchmarkEncode(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	letters := make([]byte, 1e6)
	for i := range letters {
		letters[i] = "etaoinshrdlu"[random.IntN(12)]
	}
	texts := []struct{ name, text string }{
		{"prose", strings.Repeat("The sky is blue because air scatters short waves 16 times more.\n", 16000)},
		{"word", string(letters)},
		{"spaces", strings.Repeat(" ", 1e6)},
	}
	for _, name := range []string{"gpt-2", "llama-spm"} {
		tokenizer := openGGUF(b, outsideVocabulary(b, name))
		for _, c := range texts {
			for _, size := range []int{1e5, 1e6} {
				b.Run(fmt.Sprintf("%s/%s/%d", name, c.name, size), func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						tokenizer.Encode(c.text[:size], Options{})
					}
				})
			}
		}
	}
}

// BenchmarkLoad loads a synthetic vocabulary as large as Qwen's.
func BenchmarkLoad(b *testing.B) {
	v, dir := Tiny(151_936), b.TempDir()
	path := filepath.Join(dir, "tiny.gguf")
	_, err := gguf.WriteFile(path, v.Metadata(), nil, 1)
	require.NoError(b, err)

	vocab, merges := map[string]int{}, [][]string{}
	for id, token := range v.Tokens {
		vocab[token] = id
	}
	for _, rule := range v.Merges {
		merges = append(merges, strings.Fields(rule))
	}
	data, err := json.MarshalIndent(map[string]any{
		"pre_tokenizer": map[string]any{"type": "ByteLevel"},
		"model":         map[string]any{"vocab": vocab, "merges": merges},
	}, "", "  ")
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "tokenizer.json"), data, 0o600))

	b.Run("gguf", func(b *testing.B) { measureLoad(b, func() *Tokenizer { return openGGUF(b, path) }) })
	b.Run("json", func(b *testing.B) {
		measureLoad(b, func() *Tokenizer {
			tokenizer, err := FromFolder(dir)
			require.NoError(b, err)
			return tokenizer
		})
	})
}

func measureLoad(b *testing.B, load func() *Tokenizer) {
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := inUse()
	var tokenizer *Tokenizer
	for b.Loop() {
		tokenizer = load()
	}
	b.ReportMetric((inUse()-before)/1e6, "MB-kept")
	runtime.KeepAlive(tokenizer)
}

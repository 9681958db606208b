package cli_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/ref/cpu"
)

// writeHollow writes a header, and after it a hole of so many bytes.
func writeHollow(t *testing.T, path string, header []byte, hole int64) {
	require.NoError(t, os.WriteFile(path, header, 0o600))
	require.NoError(t, os.Truncate(path, int64(len(header))+hole))
}

// firstBytes keeps the first mebibyte that it is given, and then fails.
type firstBytes []byte

func (f *firstBytes) Write(data []byte) (int, error) {
	if *f = append(*f, data...); len(*f) > 1<<20 {
		return 0, io.ErrShortWrite
	}
	return len(data), nil
}

func hollowGGUF(t *testing.T, m *model.Model) string {
	var header firstBytes
	var size int64
	tensors, path := synth.Tensors(m), filepath.Join(t.TempDir(), "hollow.gguf")
	require.ErrorIs(t, gguf.Write(&header, synth.Metadata(m), tensors), io.ErrShortWrite)
	for _, each := range tensors {
		size += each.Data.Size()
	}
	writeHollow(t, path, header, size)
	return path
}

func hollowFolder(t *testing.T, m *model.Model) string {
	entries, size, folder := map[string]any{}, int64(0), t.TempDir()
	for _, each := range synth.FolderTensors(m) {
		entries[each.Name] = map[string]any{"dtype": each.Type, "shape": each.Shape, "data_offsets": []int64{size, size + each.Data.Size()}}
		size += each.Data.Size()
	}
	header, err := json.Marshal(entries)
	require.NoError(t, err)
	writeHollow(t, filepath.Join(folder, "model.safetensors"), append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), size)
	writeHollow(t, filepath.Join(folder, "config.json"), fmt.Appendf(nil, `{"model_type": "qwen3_moe", "vocab_size": %d, "num_hidden_layers": %d,
		"head_dim": 128, "moe_intermediate_size": %d}`, m.Vocabulary, m.Layers, m.Mixture.FeedForward), 0)
	writeHollow(t, filepath.Join(folder, "tokenizer.json"), []byte(`{"model": {"type": "BPE", "vocab": {"h": 0, "i": 1}, "merges": []},
		"pre_tokenizer": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"}}`), 0)
	return folder
}

func TestAModelLargerThanTheMemoryIsRefusedFromItsHeaders(t *testing.T) {
	t.Setenv("HF_HUB_OFFLINE", "1")
	shape, err := synth.Shape("qwen3-30b-a3b")
	require.NoError(t, err)
	c := shape.Config
	c.Vocabulary, c.Mixture.FeedForward = 320, 1<<14 // 48 GiB a layer, and 13 in Q8_0
	c.Layers = 1 + int(host.Memory()/(12<<30))
	m := synth.New(c, synth.Options{})
	folder := hollowFolder(t, m)
	for _, name := range []string{hollowGGUF(t, m), folder, folder + ":Q8_0"} {
		for _, tier := range cpu.Tiers() {
			assert.Regexp(t, `weights of [\d.]+ GiB and a cache of .* do not fit in this machine's [\d.]+ .iB of memory; choose a smaller`,
				fail(t, "", "-m", name, "--raw", "-p", "hi", "--device", "cpu:"+tier))
		}
	}
}

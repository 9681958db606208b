package runner

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/sample"
	"github.com/lockstep/lockstep/internal/model"
)

func TestAFolderRecommendsItsSampling(t *testing.T) {
	for config, want := range map[string]string{
		`{"top_k": 1}`: "--top-k 1",
		`{"do_sample": true, "temperature": 0.6, "top_p": 0.95, "top_k": 20.0, "repetition_penalty": 1.05}`: "--temp 0.6 --top-k 20 --repeat-penalty 1.05",
		`{"do_sample": false, "temperature": 0.7, "min_p": null, "num_beams": 1}`:                           "--temp 0",
		`{"sequence": "top_k;temperature"}`:                                                                 `--samplers "top_k;temperature"`,
		`{"temperature": "hot", "top_k": 5, "num_beams": 4}`:                                                `--top-k 5 there is no sampler for num_beams --temp cannot be "hot"`,
		`{"eos_token_id": 2}`: "",
	} {
		folder := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(folder, "generation_config.json"), []byte(config), 0o600))
		_, changes, left := adviceOf(&model.Checkpoint{Folder: folder}).Follow(sample.Defaults(), func(string) bool { return false })
		require.Equal(t, want, strings.Join(append(changes, left...), " "))
	}
}

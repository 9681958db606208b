package lockstep_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep"
	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model/synth"
)

func TestModelDefaultsServeRequestsWithoutASampling(t *testing.T) {
	m := synth.New(synth.Tiny("llama"), synth.Options{})
	metadata := synth.Metadata(m)
	metadata["general.sampling.top_k"] = int32(1)
	paths, err := gguf.WriteFile(filepath.Join(t.TempDir(), "m.gguf"), metadata, synth.Tensors(m), 1)
	require.NoError(t, err)
	model, err := lockstep.Open(t.Context(), paths[0], lockstep.WithModelDefaults(), lockstep.WithThreads(1))
	require.NoError(t, err)
	defer model.Close()

	want := lockstep.DefaultSampling()
	want.TopK = 1
	require.Equal(t, want, model.RecommendedSampling())
	digest := func(s *lockstep.Sampling) string {
		result, err := model.Complete(t.Context(), lockstep.Request{Prompt: "Hi", MaxTokens: 12, Seed: new(uint64(1)), Sampling: s, Digest: true})
		require.NoError(t, err)
		return result.Digest
	}
	require.Equal(t, digest(want), digest(nil))
	require.NotEqual(t, digest(lockstep.DefaultSampling()), digest(nil))
}

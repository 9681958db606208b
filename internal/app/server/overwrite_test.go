package server_test

import (
	"net/http"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

func TestAnOverwrittenModelFailsTheRequestAndHealth(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file be cut")
	}
	write := func(seed uint64) string {
		m := synth.New(synth.Tiny("llama"), synth.Options{Seed: seed, Formats: synth.Uniform(quant.Q8_0)})
		paths, err := synth.WriteGGUF(t.TempDir()+"/m.gguf", m, 1)
		require.NoError(t, err)
		return paths[0]
	}
	path := write(1)
	r := newRig(t, func(s *setup) { s.runner.Model = path })
	post[any](t, r, chatPath, chatWith(`"temperature": 0`))

	other, err := os.ReadFile(write(2))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, other, 0o600))
	for _, c := range [][2]string{{http.MethodPost, chatPath}, {http.MethodGet, "/health"}} {
		response, body := r.do(t, c[0], c[1], chatWith(`"temperature": 0`))
		assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
		assert.Contains(t, decodeFailure(t, body).Error.Message, "the file changed")
	}
}

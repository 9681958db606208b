package lockstep_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep"
)

func TestAContextBeyondTheModelsIsCutWithANotice(t *testing.T) {
	require.Equal(t, 128, open(t, lockstep.WithContext(128)).Context())

	var notices []string
	model := open(t, lockstep.WithContext(100_000), lockstep.WithNotices(func(line string) { notices = append(notices, line) }))
	require.Equal(t, 2048, model.Context())
	require.Contains(t, strings.Join(notices, "\n"), "2048")
}

func TestAChatTemplateFromAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chat.jinja")
	require.NoError(t, os.WriteFile(path, []byte("{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}"), 0o600))
	model := open(t, lockstep.WithChatTemplate(path), lockstep.WithParallel(1))

	request := lockstep.Request{Prompt: "user=hi;", Raw: true, MaxTokens: 8, Seed: new(uint64(1)), Digest: true}
	want, err := model.Complete(t.Context(), request)
	require.NoError(t, err)

	request.Prompt, request.Raw = "hi", false
	var printed strings.Builder
	var got *lockstep.Result
	for token, err := range model.Generate(t.Context(), request) {
		require.NoError(t, err)
		fmt.Fprint(&printed, token)
		got = token.Result
	}
	require.Equal(t, want.Digest, got.Digest)
	require.Equal(t, want.Text, printed.String())
}

func TestExpertsOnTheCPU(t *testing.T) {
	var notices []string
	open(t, lockstep.WithCPUMoE(), lockstep.WithNotices(func(line string) { notices = append(notices, line) }))
	require.Equal(t, []string{"--cpu-moe has no effect: everything runs on one CPU backend"}, notices)

	_, err := lockstep.Open(t.Context(), "absent.gguf", lockstep.WithCPUMoELayers(-1))
	require.ErrorContains(t, err, "--n-cpu-moe -1: give a number of layers")
}

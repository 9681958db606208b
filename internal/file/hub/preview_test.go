package hub

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
)

// longHeader is a GGUF file whose header takes three pieces to read, and is followed by much more.
func longHeader(t *testing.T) string {
	var header strings.Builder
	require.NoError(t, gguf.Write(&header, gguf.Metadata{"vocabulary": strings.Repeat("x", 3*firstPiece)}, nil))
	return header.String() + strings.Repeat(weights, 8)
}

func TestAPreviewReadsOnlyTheHeader(t *testing.T) {
	content := longHeader(t)
	m := newMock(t, map[string]string{"m.gguf": content})
	verdict := errors.New("not supported")
	options := Options{Checks: &Checks{Headers: func(preview Location) error {
		data, err := os.ReadFile(preview.Path)
		require.NoError(t, err)
		require.True(t, string(data) == content[:4*firstPiece]+strings.Repeat("\x00", len(content)-4*firstPiece))
		if verdict != nil {
			return fmt.Errorf("%s: %w", preview.Path, verdict)
		}
		return nil
	}}}
	pieces := []string{"m.gguf bytes=0-131071", "m.gguf bytes=131072-262143", "m.gguf bytes=262144-524287"}
	_, err := Resolve(t.Context(), "org/repo", options)
	require.EqualError(t, err, "org/repo: m.gguf: not supported (the weights were not downloaded)")
	require.Equal(t, pieces, m.Downloads())

	m.OnDownload(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, content) })
	_, err = Resolve(t.Context(), "org/repo", options)
	require.ErrorContains(t, err, "not supported")
	require.Len(t, m.Downloads(), 1, "a server that ignores ranges is asked once")
	require.NoDirExists(t, m.Cache)

	m.OnDownload(nil)
	verdict = nil
	location, err := Resolve(t.Context(), "org/repo", options)
	require.NoError(t, err)
	requireContent(t, content, location.Path)
	require.Equal(t, append(pieces, "m.gguf bytes=524288-"), m.Downloads(), "no byte is fetched twice")
}

func TestARefusedUpdateLeavesTheCachedCopy(t *testing.T) {
	m := newMock(t, map[string]string{"config.json": "old", "model.safetensors": weights})
	old := resolve(t, "org/repo")
	m.Change(func() { m.Files = map[string]string{"config.json": "new", "model.safetensors": weights + "new"} })
	var said string
	options := Options{Checks: &Checks{Folder: func(string) error { return errors.New("not supported") }}, Notice: func(line string) { said = line }}
	location, err := Resolve(t.Context(), "org/repo", options)
	require.NoError(t, err)
	require.Equal(t, old, location)
	require.Contains(t, said, "its update failed: not supported")

	options.Latest = true
	_, err = Resolve(t.Context(), "org/repo", options)
	require.ErrorContains(t, err, "not supported")
}

func TestPartsAreToBeJoined(t *testing.T) {
	_, err := choose([]string{"m.Q4_K_M.gguf", "m.Q8_0.gguf.part1of2", "m.Q8_0.gguf.part2of2"}, "Q8_0")
	require.ErrorContains(t, err, "only in parts")
	require.ErrorContains(t, err, "m.Q8_0.gguf.part2of2")
}

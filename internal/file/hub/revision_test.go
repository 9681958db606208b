package hub

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/hub/hubtest"
)

func TestARevisionIsPinned(t *testing.T) {
	m := newMock(t, map[string]string{"m-Q8_0.gguf": "main"})
	m.Refs = map[string]map[string]string{"v1.0": {"m-Q8_0.gguf": "tag"}, "refs/pr/1": {"m-Q8_0.gguf": "proposal"}, "old": {"m-Q8_0.gguf": "commit"}}
	old := hubtest.Commit(m.Refs["old"])
	for _, offline := range []bool{false, true} {
		for revision, want := range map[string]string{"v1.0": "tag", "refs/pr/1": "proposal", old: "commit", old[:8]: "commit"} {
			location, err := Resolve(t.Context(), "org/repo@"+revision+":Q8_0", Options{Offline: offline})
			require.NoError(t, err)
			requireContent(t, want, location.Path)
			require.Equal(t, "org/repo:Q8_0", location.Name)
			require.Equal(t, hubtest.Commit(map[string]string{"m-Q8_0.gguf": want}), location.Revision)
		}
	}
	require.NoFileExists(t, filepath.Join(m.Cache, "refs", "main"))
	requireContent(t, hubtest.Commit(m.Refs["refs/pr/1"]), m.Cache, "refs", "refs", "pr", "1")
	for _, spec := range []string{"org/repo", "org/repo@v2"} {
		_, err := Resolve(t.Context(), spec, Options{Offline: true})
		require.ErrorContains(t, err, "no whole copy", "one revision never stands in for another")
	}
	m.Downloads()
	resolve(t, "org/repo@"+old)
	require.Empty(t, m.Requests, "a commit cannot change")

	require.Equal(t, hubtest.Commit(m.Files), resolve(t, "org/repo").Revision)
	_, err := Resolve(t.Context(), "org/repo@v2", Options{})
	require.ErrorContains(t, err, "org/repo@v2: the repository has no such revision")
	for _, revision := range []string{"", ".", "..", "../main", "a/../main", "./main", "main/", "/main", `a\b`} {
		require.ErrorContains(t, CheckName("org/repo@"+revision), "is no branch, tag or commit", revision)
	}

	m.Change(func() {
		m.Meddle = func(w http.ResponseWriter, _ *http.Request) bool {
			_, _ = w.Write([]byte(`{"sha": "` + old + `"}`))
			return true
		}
	})
	_, err = Resolve(t.Context(), "org/repo@"+hubtest.Commit(nil), Options{})
	require.ErrorContains(t, err, "answered with another commit")
}

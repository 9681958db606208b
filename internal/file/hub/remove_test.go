package hub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/hub/hubtest"
)

func listed(t *testing.T) (names []string) {
	_, entries, err := List()
	require.NoError(t, err)
	for _, e := range entries {
		names = append(names, strings.TrimSpace(e.Name+" "+e.Problem))
	}
	return names
}

func remove(t *testing.T, spec string) Removal {
	t.Helper()
	removal, err := Remove(spec)
	require.NoError(t, err)
	return removal
}

func write(t *testing.T, content string, parts ...string) string {
	path := filepath.Join(parts...)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o666))
	return path
}

func link(t *testing.T, target string, parts ...string) {
	path := filepath.Join(parts...)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	_ = os.Symlink(filepath.FromSlash(target), path)
	if _, err := os.Readlink(path); err != nil {
		t.Skip("this system has no symbolic links")
	}
}

func TestRemovalTakesOnlyWhatIsNamed(t *testing.T) {
	link(t, "anywhere", t.TempDir(), "link")
	m := newMock(t, map[string]string{"m-Q8_0.gguf": "eight", "m-Q4_K.gguf": "4", "m-Q4_K_M.gguf": "four"})
	m.Refs = map[string]map[string]string{"refs/pr/1": {"m-Q8_0.gguf": "eight"}}
	for _, spec := range []string{"org/repo", "org/repo:Q8_0", "org/repo:Q4_K", "org/repo@refs/pr/1"} {
		resolve(t, spec)
	}
	neighbour := write(t, "other", m.Cache+"-GGUF", "snapshots", hubtest.Commit(nil), "m.gguf")
	require.Equal(t, []string{"org/repo:Q4_K", "org/repo:Q4_K_M", "org/repo:Q8_0", "org/repo@refs/pr/1:Q8_0", "org/repo-GGUF:m"}, listed(t))

	require.Equal(t, Removal{Models: []string{"org/repo:Q4_K"}, Freed: 1}, remove(t, "org/repo:q4_k"))
	require.Equal(t, Removal{Models: []string{"org/repo:Q8_0"}, Shared: 5}, remove(t, "org/repo:Q8_0"))
	for _, spec := range []string{"org/repo:Q8_0", "org/repo:Q2_K", "org/repo@v9", "org/rep", "org", "../hub"} {
		_, err := Remove(spec)
		require.Error(t, err, spec)
	}
	require.Equal(t, []string{"org/repo:Q4_K_M", "org/repo@refs/pr/1:Q8_0", "org/repo-GGUF:m"}, listed(t))
	require.Equal(t, int64(5), remove(t, "org/repo@refs/pr/1").Freed)
	commit := hubtest.Commit(m.Files)
	require.Equal(t, []string{"blobs/" + hubtest.Checksum("four"), "listings/" + commit, "refs/main", "snapshots/" + commit + "/m-Q4_K_M.gguf"}, filesIn(m.Cache))

	require.Equal(t, []string{"org/repo:Q4_K_M"}, remove(t, "org/repo").Models)
	require.NoDirExists(t, m.Cache)
	require.FileExists(t, neighbour)
}

func TestASuffixThatConvertsRemovesNothing(t *testing.T) {
	m := newMock(t, map[string]string{"config.json": "{}", "model.safetensors": weights})
	path := resolve(t, "org/repo:Q8_0").Path
	_, err := Remove("org/repo:Q8_0")
	require.ErrorContains(t, err, "to remove those, give org/repo")
	_, err = Remove(path)
	require.ErrorContains(t, err, "is a path on this machine")

	unlock, err := lock(t.Context(), filepath.Join(filepath.Dir(m.Cache), ".locks", filepath.Base(m.Cache), "any.lock"), func() {})
	require.NoError(t, err)
	_, err = Remove("org/repo")
	require.ErrorIs(t, err, errLocked)
	requireContent(t, weights, path, "model.safetensors")
	unlock()

	write(t, "part", m.Cache, "blobs", "abc.incomplete")
	require.Equal(t, []string{"org/repo", "org/repo a download is unfinished; pull resumes it"}, listed(t))
	remove(t, "org/repo")
	require.Empty(t, listed(t))
}

func TestRemovalFollowsNoLinkOutOfTheRepository(t *testing.T) {
	m := newMock(t, nil)
	top, commit := filepath.Dir(m.Cache), hubtest.Commit(nil)
	outside := write(t, "mine", t.TempDir(), "m.gguf")
	inside := write(t, "theirs", top, "models--org--other", "blobs", "b")
	link(t, outside, m.Cache, "snapshots", commit, "a.gguf")
	link(t, "../../../models--org--other/blobs/b", m.Cache, "snapshots", commit, "b.gguf")
	link(t, "../../blobs/m.gguf", m.Cache, "snapshots", commit, "c.gguf")
	link(t, filepath.Dir(outside), m.Cache, "blobs")
	link(t, filepath.Dir(outside), top, "models--org--moved")

	_, err := Remove("org/moved")
	require.ErrorContains(t, err, "follows no link")
	for _, spec := range []string{"org/repo:c", "org/repo"} {
		require.Zero(t, remove(t, spec).Freed)
	}
	require.NoDirExists(t, m.Cache)
	require.FileExists(t, outside)
	require.FileExists(t, inside)
}

// huggingface_hub keeps one copy of a large file for all repositories.
func TestABlobInTheSharedStoreGoesWithItsLastUser(t *testing.T) {
	top, hash := filepath.Dir(newMock(t, nil).Cache), strings.Repeat("ab", 32)
	blob := write(t, "shared", top, "blobs", "ab", hash)
	for _, folder := range []string{"models--org--a", "models--org--b"} {
		link(t, "../../blobs/ab/"+hash, top, folder, "blobs", "sum")
		link(t, "../../blobs/sum", top, folder, "snapshots", hubtest.Commit(nil), "m.gguf")
	}
	require.Equal(t, Removal{Models: []string{"org/a:m"}, Shared: 6}, remove(t, "org/a"))
	require.FileExists(t, blob)
	require.Equal(t, int64(6), remove(t, "org/b:m").Freed)
	require.NoFileExists(t, blob)
}

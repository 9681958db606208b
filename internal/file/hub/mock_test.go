package hub

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// mock is a hub with the one repository org/repo. Like the real one, it serves
// small files itself and redirects to a store on another port for large ones.
type mock struct {
	hub, store *httptest.Server
	cache      string

	lock     sync.Mutex
	files    map[string]string
	requests []*http.Request
	meddle   func(w http.ResponseWriter, r *http.Request) (answered bool)
}

var weights = strings.Repeat("0123456789abcdef", 1<<14)

func newMock(t *testing.T, files map[string]string) *mock {
	home := t.TempDir()
	m := &mock{files: files, cache: filepath.Join(home, "hub", "models--org--repo")}
	m.hub, m.store = httptest.NewServer(m), httptest.NewServer(m)
	t.Cleanup(m.hub.Close)
	t.Cleanup(m.store.Close)
	for _, name := range []string{
		"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", m.hub.URL+"/")
	return m
}

// commit changes whenever a file does.
func commit(files map[string]string) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, files)))
}

func checksum(content string) string {
	if len(content) >= len(weights) {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.lock.Lock()
	m.requests = append(m.requests, r)
	files, meddle := m.files, m.meddle
	m.lock.Unlock()
	if meddle != nil && meddle(w, r) {
		return
	}
	name, isResolve := strings.CutPrefix(r.URL.Path, "/org/repo/resolve/"+commit(files)+"/")
	content, exists := files[strings.TrimPrefix(name, "/store/")]
	switch {
	case r.URL.Path == "/api/models/org/repo/revision/main":
		var siblings []map[string]string
		for _, name := range slices.Sorted(maps.Keys(files)) {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": commit(files), "siblings": siblings})
	case !exists:
		http.Error(w, "", http.StatusUnauthorized)
	case isResolve:
		next := "/store/" + name
		w.Header().Set("X-Linked-Etag", `"`+checksum(content)+`"`)
		if len(content) >= len(weights) {
			next = m.store.URL + next
			w.Header().Set("X-Linked-Size", fmt.Sprint(len(content)))
		}
		http.Redirect(w, r, next, http.StatusFound)
	default:
		w.Header().Set("Etag", `"not the checksum"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader([]byte(content)))
	}
}

func (m *mock) change(change func()) {
	m.lock.Lock()
	defer m.lock.Unlock()
	change()
}

func isDownload(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/store/")
}

// onDownload answers each download of a file's bytes in the mock's place, or with nil stops doing so.
func (m *mock) onDownload(answer http.HandlerFunc) {
	m.change(func() {
		m.meddle = func(w http.ResponseWriter, r *http.Request) bool {
			if answer == nil || !isDownload(r) {
				return false
			}
			answer(w, r)
			return true
		}
	})
}

// downloads lists, and forgets, the files and ranges asked for so far.
func (m *mock) downloads() (list []string) {
	m.change(func() {
		for _, r := range m.requests {
			if isDownload(r) {
				list = append(list, strings.TrimSpace(strings.TrimPrefix(r.URL.Path, "/store/")+" "+r.Header.Get("Range")))
			}
		}
		m.requests = nil
	})
	return list
}

// impatient is the repository with waits short enough for a test of failures.
func impatient(t *testing.T, progress func(Progress)) *repository {
	s, err := readSettings()
	require.NoError(t, err)
	s.backoff = time.Millisecond
	return newRepository("org/repo", s, progress)
}

func requireContent(t *testing.T, want string, path ...string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	require.True(t, want == string(got), "%s has %.40q", path, got)
}

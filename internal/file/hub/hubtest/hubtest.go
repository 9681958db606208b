// Package hubtest is a Hugging Face hub for tests.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Mock is a hub with one repository. Like the real one, it serves small
// files itself and redirects to a store on another port for large ones.
type Mock struct {
	Hub, Store *httptest.Server
	Cache      string // the repository's folder in it
	id         string

	lock     sync.Mutex
	Files    map[string]string
	Refs     map[string]map[string]string // the files of other branches and tags than main
	Requests []*http.Request
	Meddle   func(w http.ResponseWriter, r *http.Request) (answered bool)
}

// Large is the size from which a file lies in the store.
const Large = 1 << 18

// New starts a mock with the repository ORG/REPO, and points the test's environment to it and to an empty cache.
func New(t *testing.T, id string, files map[string]string) *Mock {
	home := t.TempDir()
	m := &Mock{id: id, Files: files, Cache: filepath.Join(home, "hub", "models--"+strings.Replace(id, "/", "--", 1))}
	m.Hub, m.Store = httptest.NewServer(m), httptest.NewServer(m)
	t.Cleanup(m.Hub.Close)
	t.Cleanup(m.Store.Close)
	for _, name := range []string{
		"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", m.Hub.URL+"/")
	return m
}

// Commit changes whenever a file does.
func Commit(files map[string]string) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, files)))
}

// Checksum is what the hub knows a file by.
func Checksum(content string) string {
	if len(content) >= Large {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	}
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
}

func (m *Mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.lock.Lock()
	m.Requests = append(m.Requests, r)
	files, meddle := m.filesAt(r), m.Meddle
	m.lock.Unlock()
	if meddle != nil && meddle(w, r) {
		return
	}
	name, isResolve := strings.CutPrefix(r.URL.Path, "/"+m.id+"/resolve/"+Commit(files)+"/")
	content, exists := files[strings.TrimPrefix(name, "/store/")]
	switch {
	case files == nil:
		w.Header().Set("X-Error-Code", "RevisionNotFound")
		w.WriteHeader(http.StatusNotFound)
	case strings.HasPrefix(r.URL.Path, "/api/models/"+m.id+"/revision/"):
		var siblings []map[string]string
		for _, name := range slices.Sorted(maps.Keys(files)) {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"sha": Commit(files), "siblings": siblings})
	case !exists:
		http.Error(w, "", http.StatusUnauthorized)
	case isResolve:
		next := "/store/" + name + "?" + Commit(files)
		w.Header().Set("X-Linked-Etag", `"`+Checksum(content)+`"`)
		if len(content) >= Large {
			next = m.Store.URL + next
			w.Header().Set("X-Linked-Size", fmt.Sprint(len(content)))
		}
		http.Redirect(w, r, next, http.StatusFound)
	default:
		w.Header().Set("Etag", `"not the checksum"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader([]byte(content)))
	}
}

// filesAt finds the revision that a request is about. Like the real hub, it wants the slashes in a ref escaped.
func (m *Mock) filesAt(r *http.Request) map[string]string {
	ref, isListing := strings.CutPrefix(r.URL.EscapedPath(), "/api/models/"+m.id+"/revision/")
	for name, files := range m.Refs {
		if ref == url.PathEscape(name) || strings.Contains(r.URL.String(), Commit(files)[:7]) {
			return files
		}
	}
	if isListing && ref != "main" && !strings.HasPrefix(Commit(m.Files), ref) {
		return nil
	}
	return m.Files
}

// Change runs a function while no request does.
func (m *Mock) Change(change func()) {
	m.lock.Lock()
	defer m.lock.Unlock()
	change()
}

func isDownload(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.HasPrefix(r.URL.Path, "/store/")
}

// OnDownload answers each download of a file's bytes in the mock's place, or with nil stops doing so.
func (m *Mock) OnDownload(answer http.HandlerFunc) {
	m.Change(func() {
		m.Meddle = func(w http.ResponseWriter, r *http.Request) bool {
			if answer == nil || !isDownload(r) {
				return false
			}
			answer(w, r)
			return true
		}
	})
}

// Downloads lists, and forgets, the files and ranges asked for so far.
func (m *Mock) Downloads() (list []string) {
	m.Change(func() {
		for _, r := range m.Requests {
			if isDownload(r) {
				list = append(list, strings.TrimSpace(strings.TrimPrefix(r.URL.Path, "/store/")+" "+r.Header.Get("Range")))
			}
		}
		m.Requests = nil
	})
	return list
}

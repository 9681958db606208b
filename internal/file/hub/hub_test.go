package hub

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/hub/hubtest"
)

func resolve(t *testing.T, spec string) Location {
	t.Helper()
	location, err := Resolve(t.Context(), spec, Options{})
	require.NoError(t, err)
	return location
}

func TestPathsNeverReachTheHub(t *testing.T) {
	m := newMock(t, nil)
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("org/repo", 0o777))
	require.NoError(t, os.WriteFile("m.gguf", nil, 0o666))
	require.Equal(t, Location{Path: "org/repo", Suffix: "Q8_0"}, resolve(t, "org/repo:Q8_0"))
	require.Equal(t, Location{Path: "m.gguf"}, resolve(t, "m.gguf"))

	for _, spec := range []string{
		"other.gguf", "models/m.gguf", "models/m.gguf:Q8_0", "models/model.safetensors", "./org/other", "../other", "/org/other",
		"a/b/c", "gpt2", "~/model", `C:\models\m`, `C:\models\m:Q8_0`, "C:/models", "org/a..b", "org/a--b",
	} {
		_, err := Resolve(t.Context(), spec, Options{})
		require.ErrorIs(t, err, fs.ErrNotExist, spec)
		require.ErrorContains(t, err, strings.TrimSuffix(spec, ":Q8_0")+": no such file")
	}
	require.Empty(t, m.Requests)
}

func TestOnlyTheNeededFilesAreChosen(t *testing.T) {
	const quants = "README.md m-BF16.gguf m-F16.gguf m-Q4_K.gguf m-Q4_K_M.gguf mmproj-Q8_0.gguf Q8_0/m-Q8_0-00002-of-00002.gguf Q8_0/m-Q8_0-00001-of-00002.gguf"
	const layers = "m-Q8_0.gguf mtp-m-BF16.gguf mtp-m-Q8_0.gguf"
	for _, c := range []struct{ names, suffix, want string }{
		{quants, "", "m-Q4_K_M.gguf"},
		{quants, "q4_k", "m-Q4_K.gguf"},
		{quants, "F16", "m-F16.gguf"},
		{quants, "m-BF16.gguf", "m-BF16.gguf"},
		{quants, "Q8_0", "Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf"},
		{"model-Q8_0.gguf mtp-Q8_0.gguf", "", "model-Q8_0.gguf"},
		{"model-Q8_0.gguf mtp-Q8_0.gguf", "Q8_0", "model-Q8_0.gguf"},
		{"m-MTP-Q8_0.gguf MTP/mtp-m-Q8_0.gguf", "mtp", "MTP/mtp-m-Q8_0.gguf"},
		{"mtp-m-Q8_0.gguf", "", "mtp-m-Q8_0.gguf"},
		{layers, "mtp", "mtp-m-Q8_0.gguf"},
		{layers, "mtp-bf16", "mtp-m-BF16.gguf"},
		{layers, "mtp-m-BF16.gguf", "mtp-m-BF16.gguf"},
		{"m-MTP-Q8_0.gguf mtp-m-Q8_0.gguf", "MTP-Q8_0", "m-MTP-Q8_0.gguf"},
		{"config.json model.safetensors hadamard_packing.json", "", "config.json hadamard_packing.json model.safetensors"},
		{"config.json model.safetensors mask_embedding.pt", "", "config.json mask_embedding.pt model.safetensors"},
		{"config.json m.Q8_0.gguf imatrix.gguf", "", "m.Q8_0.gguf"},
		{"config.json model.safetensors m-Q8_0.gguf", "Q8_0", "m-Q8_0.gguf"},
		{"config.json model.safetensors m-Q8_0.gguf", "", "config.json model.safetensors"},
		{
			"config.json model.safetensors pytorch_model.bin onnx/model.onnx original/consolidated.pth tokenizer.json tokenizer.model", "Q4_0",
			"config.json tokenizer.json model.safetensors",
		},
		{
			"config.json consolidated.safetensors model.safetensors.index.json model-00001-of-00002.safetensors tokenizer.model", "",
			"config.json tokenizer.model model.safetensors.index.json model-00001-of-00002.safetensors model-00002-of-00002.safetensors",
		},
		{ // gpt-oss
			"config.json metal/model.bin model-00000-of-00001.safetensors model-00001-of-00001.safetensors model.safetensors.index.json " +
				"original/config.json original/model.safetensors original/model--00001-of-00001.safetensors original/model.safetensors.index.json", "",
			"config.json model.safetensors.index.json model-00000-of-00001.safetensors model-00001-of-00001.safetensors",
		},
		{"config.json medusa_lm_head.pt training_args.bin", "", "config.json medusa_lm_head.pt"},
	} {
		chosen, err := choose(strings.Fields(c.names), c.suffix)
		require.NoError(t, err)
		require.Equal(t, c.want, strings.Join(chosen.files, " "))
	}
	for _, c := range []struct{ names, suffix, want string }{
		{quants, "Q5_K_M", "m-Q4_K_M.gguf"},
		{quants, "mtp", "no mtp file"},
		{"a-Q8_0.gguf a-Q6_K.gguf", "", "no Q4_K_M file"},
		{"config.json model.safetensors", "Q4_K_M", "use :Q8_0"},
		{"config.json a.pt b.pt", "", "several sets"},
		{"README.md", "", "no GGUF file"},
	} {
		_, err := choose(strings.Fields(c.names), c.suffix)
		require.ErrorContains(t, err, c.want)
	}
}

func TestAnMTPLayerComesWithoutItsModel(t *testing.T) {
	m := newMock(t, map[string]string{"m-Q8_0.gguf": weights, "mtp-m-Q8_0.gguf": "layer"})
	for _, spec := range []string{"org/repo", "org/repo:Q8_0", "org/repo:mtp"} {
		location, err := Resolve(t.Context(), spec, Options{MTP: true})
		require.NoError(t, err)
		requireContent(t, "layer", location.Path)
		require.NotContains(t, m.Downloads(), "m-Q8_0.gguf")
	}
}

func TestAFolderLandsInTheStandardCache(t *testing.T) {
	files := map[string]string{"config.json": "{}", "model.safetensors": weights, "README.md": "unwanted"}
	m := newMock(t, files)
	var last Progress
	location, err := Resolve(t.Context(), "hf.co/org/repo:Q8_0", Options{Progress: func(p Progress) { last = p }})
	require.NoError(t, err)
	require.Equal(t, Location{Path: filepath.Join(m.Cache, "snapshots", hubtest.Commit(files)), Suffix: "Q8_0", Name: "org/repo:Q8_0", Revision: hubtest.Commit(files)}, location)
	require.Equal(t, Progress{"model.safetensors", int64(len(weights)), int64(len(weights))}, last)
	require.Equal(t, []string{"config.json", "model.safetensors"}, m.Downloads())
	requireContent(t, hubtest.Commit(files), m.Cache, "refs", "main")
	requireContent(t, weights, location.Path, "model.safetensors")
	if target, err := os.Readlink(filepath.Join(location.Path, "config.json")); err == nil { // not everywhere on Windows
		require.Equal(t, filepath.Join("..", "..", "blobs", hubtest.Checksum("{}")), target)
	}

	require.Equal(t, location, resolve(t, "org/repo:Q8_0"))
	require.Len(t, m.Requests, 1, "only the listing")
}

func TestATokenizerComesWithoutTheWeights(t *testing.T) {
	m := newMock(t, map[string]string{"config.json": "{}", "tokenizer.json": "[]", "model.safetensors": weights})
	for _, offline := range []bool{false, true} {
		location, err := Resolve(t.Context(), "org/repo", Options{NoWeights: true, Offline: offline})
		require.NoError(t, err)
		requireContent(t, "[]", location.Path, "tokenizer.json")
	}
	require.Equal(t, []string{"config.json", "tokenizer.json"}, m.Downloads())

	_, err := Resolve(t.Context(), "org/repo", Options{Offline: true})
	require.ErrorContains(t, err, "no whole copy")
	resolve(t, "org/repo")
	require.Equal(t, []string{"model.safetensors"}, m.Downloads())
}

func TestANewRevisionFetchesOnlyWhatChanged(t *testing.T) {
	m := newMock(t, map[string]string{"config.json": "old", "model.safetensors": weights})
	old := resolve(t, "org/repo")
	if _, err := os.Readlink(filepath.Join(old.Path, "config.json")); err != nil {
		t.Skip("snapshots share nothing without symbolic links")
	}
	m.Downloads()
	m.Change(func() { m.Files = map[string]string{"config.json": "new", "model.safetensors": weights} })
	requireContent(t, "new", resolve(t, "org/repo").Path, "config.json")
	requireContent(t, "old", old.Path, "config.json")
	require.Equal(t, []string{"config.json"}, m.Downloads())
}

func TestTheCacheWorksWithoutSymbolicLinks(t *testing.T) {
	defer func() { symlink = os.Symlink }()
	for _, answer := range []error{fs.ErrPermission, nil} { // refused, or claimed and not made
		symlink = func(string, string) error { return answer }
		m := newMock(t, map[string]string{"sub/m.gguf": weights})
		path := resolve(t, "org/repo").Path
		requireContent(t, weights, path)
		info, err := os.Lstat(path)
		require.NoError(t, err)
		require.True(t, info.Mode().IsRegular())
		require.NoFileExists(t, filepath.Join(m.Cache, "blobs", hubtest.Checksum(weights)), "no second copy")
	}
}

func TestACachedModelNeedsNoHub(t *testing.T) {
	m := newMock(t, map[string]string{"m-Q4_K_M.gguf": weights, "m-Q8_0.gguf": weights + "8"})
	want := resolve(t, "org/repo:Q8_0")

	m.Downloads()
	got, err := Resolve(t.Context(), "org/repo:Q8_0", Options{Offline: true})
	require.NoError(t, err)
	require.Equal(t, want, got)
	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err = Resolve(t.Context(), "org/repo", Options{})
	require.ErrorContains(t, err, "no whole copy in the cache", "the default is Q4_K_M, whatever is cached")
	require.NoError(t, os.RemoveAll(filepath.Join(m.Cache, "listings")))
	require.Equal(t, want, resolve(t, "org/repo:Q8_0"), "as huggingface_hub leaves the cache")
	require.Empty(t, m.Requests)

	t.Setenv("HF_HUB_OFFLINE", "0")
	m.Change(func() {
		m.Meddle = func(_ http.ResponseWriter, r *http.Request) bool {
			<-r.Context().Done()
			return true
		}
	})
	r := impatient(t, nil)
	r.glance = 10 * time.Millisecond
	got, err = r.resolve(t.Context(), "Q8_0")
	require.NoError(t, err)
	require.Equal(t, want.Path, got.Path, "from a hub that never answers")

	m.Hub.Close()
	require.Equal(t, want, resolve(t, "org/repo:Q8_0"))
	_, err = r.resolve(t.Context(), "Q4_K_M")
	require.ErrorContains(t, err, "check the network")
}

func TestTheTokenGoesOnlyToTheHub(t *testing.T) {
	for _, inFile := range []bool{false, true} {
		m := newMock(t, map[string]string{"config.json": "{}", "model.safetensors": weights})
		if inFile {
			require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("made-up\r\n"), 0o600))
		} else {
			t.Setenv("HF_TOKEN", "made-up")
		}
		resolve(t, "org/repo")
		sent := map[string][]string{}
		for _, r := range m.Requests {
			sent["http://"+r.Host] = append(sent["http://"+r.Host], r.Header.Get("Authorization"))
		}
		require.Equal(t, []string{""}, sent[m.Store.URL])
		require.Subset(t, []string{"Bearer made-up"}, sent[m.Hub.URL])
	}
}

func TestTheHubCannotWriteOutsideTheCache(t *testing.T) {
	for _, name := range []string{"../../../m.gguf", "a/../../m.gguf", `..\m.gguf`} {
		m := newMock(t, map[string]string{name: weights})
		_, err := Resolve(t.Context(), "org/repo", Options{})
		require.ErrorContains(t, err, "not safe to write")
		require.NoDirExists(t, m.Cache)
	}
	for method, want := range map[string]string{http.MethodGet: "not a list of files", http.MethodHead: "no size and checksum"} {
		m := newMock(t, map[string]string{"m.gguf": weights})
		m.Meddle = func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == method {
				w.Header().Set("Etag", "../../blob")
				_, _ = w.Write([]byte(`{"sha": "../..", "siblings": [{"rfilename": "m.gguf"}]}`))
			}
			return r.Method == method
		}
		_, err := Resolve(t.Context(), "org/repo", Options{})
		require.ErrorContains(t, err, want)
	}
}

func TestTheCacheFollowsTheVariables(t *testing.T) {
	newMock(t, nil)
	home := t.TempDir()
	for _, name := range []string{"HOME", "USERPROFILE"} {
		t.Setenv(name, home)
	}
	t.Setenv("XDG_CACHE_HOME", "")
	for _, c := range [][3]string{
		{"HF_HOME", "", ".cache/huggingface/hub"}, {"XDG_CACHE_HOME", "~/xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "hf/hub"}, {"HF_HUB_CACHE", "~/models", "models"},
	} {
		t.Setenv(c[0], c[1])
		s, err := readSettings()
		require.NoError(t, err)
		require.Equal(t, filepath.Join(home, c[2]), s.cache)
	}
}

package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/tensor"
)

// Entry is a model in the cache, or what there is of one.
type Entry struct {
	Location        // its Name has the revision too, where that is needed to find it
	Size     int64  // of its files, some of which other entries may share
	Problem  string // why it is not whole, if that shows without opening it
}

// List returns the cache's folder and its models. It does not ask the hub.
func List() (root string, entries []Entry, err error) {
	s, err := readSettings()
	if err != nil {
		return "", nil, err
	}
	folders, err := os.ReadDir(s.cache)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", nil, fmt.Errorf("cannot read the cache: %w; check HF_HUB_CACHE and HF_HOME", err)
	}
	for _, folder := range folders {
		if rest, ok := strings.CutPrefix(folder.Name(), folderPrefix); ok {
			id := strings.Replace(rest, "--", "/", 1)
			entries = append(entries, cacheOf(s.cache, id).entries(id)...)
		}
	}
	return s.cache, entries, nil
}

func (c cache) entries(id string) (entries []Entry) {
	for _, commit := range c.commits() {
		ggufs, others := sortOut(filesIn(c.path("snapshots", commit)))
		if len(tensor.Weights(others)) > 0 {
			entries = append(entries, c.entry(name{id: id}, commit, choice{files: others}))
		}
		for _, file := range ggufs {
			n := name{id: id, suffix: suffixOf(file, c.files(commit))}
			entries = append(entries, c.entry(n, commit, choice{files: tensor.Shards(file), open: file}))
		}
	}
	rest := Entry{Location: Location{Name: id, Path: c.folder}}
	unfinished := slices.DeleteFunc(filesIn(c.path("blobs")), func(name string) bool { return path.Ext(name) != ".incomplete" })
	switch {
	case len(unfinished) > 0:
		rest.Size, rest.Problem = c.size("blobs", unfinished), "a download is unfinished; pull resumes it"
	case entries == nil:
		rest.Size = cmp.Or(c.size("blobs", filesIn(c.path("blobs"))), c.size("snapshots", filesIn(c.path("snapshots"))))
		rest.Problem = "the cache has no GGUF, safetensors or PyTorch weights of it"
	default:
		return entries
	}
	return append(entries, rest)
}

func (c cache) entry(n name, commit string, chosen choice) Entry {
	found, _ := c.find(mainBranch, func(names []string) (choice, error) { return choose(names, n.suffix) })
	if refs := c.refs(); found.Revision != commit && refs[mainBranch] != commit {
		n.revision = commit
		for _, ref := range slices.Sorted(maps.Keys(refs)) {
			if refs[ref] == commit {
				n.revision = ref
			}
		}
	}
	e := Entry{Location: c.location(commit, chosen), Size: c.size(path.Join("snapshots", commit), chosen.files)}
	e.Name = n.String()
	if i := slices.IndexFunc(chosen.files, func(name string) bool { return isWeights(name) && !c.has(commit, name) }); i >= 0 {
		e.Problem = chosen.files[i] + " is missing; pull fetches it"
	}
	return e
}

// suffixOf finds a short suffix that picks a GGUF file from among names.
func suffixOf(file string, names []string) string {
	stem := tensor.Stem(path.Base(file))
	last := stem[strings.LastIndexAny(stem, "-.")+1:]
	for _, suffix := range []string{last, "mtp-" + last} {
		if chosen, _ := choose(names, suffix); last != "" && chosen.open == file {
			return suffix
		}
	}
	return path.Base(file)
}

func (c cache) size(folder string, names []string) (total int64) {
	for _, name := range names {
		if info, err := os.Stat(c.path(folder, name)); err == nil {
			total += info.Size()
		}
	}
	return total
}

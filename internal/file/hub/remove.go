package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Removal is what Remove did.
type Removal struct {
	Models []string // as List names them
	Freed  int64
	Shared int64 // the bytes that stay, since other snapshots use them
}

// Remove deletes a repository from the cache, or with @REVISION or :SUFFIX only those files of it.
func Remove(spec string) (Removal, error) {
	n, err := parseCached(spec)
	if err != nil {
		return Removal{}, err
	}
	s, err := readSettings()
	if err != nil {
		return Removal{}, err
	}
	r := remover{name: n, cache: cacheOf(s.cache, n.id), top: s.cache}
	removal, err := r.remove()
	if err != nil {
		return removal, fmt.Errorf("%s: %w", spec, err)
	}
	return removal, nil
}

// oldID is a repository without an organization, such as gpt2, which other programs may have cached.
var oldID = regexp.MustCompile(`^\w+([.-]\w+)*$`)

func parseCached(spec string) (name, error) {
	local, n, err := parse(spec)
	switch {
	case local.Path != "":
		return n, fmt.Errorf("%s is a path on this machine, and rm removes only downloads; give a name that the models command lists, "+
			"after hf:// if a folder has the same", local.Path)
	case errors.Is(err, fs.ErrNotExist) && oldID.MatchString(spec):
		return name{id: spec}, nil
	case errors.Is(err, fs.ErrNotExist):
		return n, fmt.Errorf("%s: %w", spec, errNotCached)
	}
	return n, err
}

var errNotCached = errors.New("it is not in the cache; the models command lists what is")

// remover removes one model. Its paths are from the top of the cache, with slashes.
type remover struct {
	name
	cache cache
	top   string
	root  *os.Root // through which nothing outside the cache can be reached
}

func (r *remover) remove() (removal Removal, err error) {
	if info, err := os.Lstat(r.cache.folder); errors.Is(err, fs.ErrNotExist) {
		return removal, errNotCached
	} else if err == nil && !info.IsDir() {
		return removal, fmt.Errorf("%s is a link or a file, and rm follows no link; delete it yourself", r.cache.folder)
	}
	if r.root, err = os.OpenRoot(r.top); err != nil {
		return removal, err
	}
	defer r.root.Close()
	unlock, err := lockAll(r.cache.locks, filesIn(r.cache.locks))
	if err != nil {
		return removal, err
	}
	defer unlock()

	before := r.cache.entries(r.id)
	files, err := r.files()
	if err != nil {
		return removal, err
	}
	if err := r.delete(files, &removal); err != nil {
		return removal, fmt.Errorf("%w; check its permissions, and that no program has it open", err)
	}
	for _, e := range before {
		if _, err := os.Lstat(e.Path); err != nil && !slices.Contains(removal.Models, e.Name) {
			removal.Models = append(removal.Models, e.Name)
		}
	}
	if removal.Models == nil {
		removal.Models = []string{r.String()}
	}
	return removal, nil
}

func (r *remover) path(parts ...string) string {
	return path.Join(filepath.Base(r.cache.folder), path.Join(parts...))
}

// under lists the files and links at a path in the repository's folder, unless a link leads there.
func (r *remover) under(parts ...string) (paths []string) {
	within := r.path(parts...)
	for _, name := range filesIn(r.cache.folder) {
		if p := r.path(name); p == within || strings.HasPrefix(p, within+"/") {
			paths = append(paths, p)
		}
	}
	return paths
}

// files lists what the name stands for, without the blobs.
func (r *remover) files() (files []string, err error) {
	if r.revision == "" && r.suffix == "" {
		return r.under(), nil
	}
	ref, refs := cmp.Or(r.revision, mainBranch), r.cache.refs()
	err = errNotCached
	for _, commit := range r.cache.commitsOf(ref) {
		isNamed := slices.Contains(slices.Collect(maps.Values(refs)), commit)
		if ref == mainBranch && commit != refs[ref] && (isNamed || r.revision != "") {
			continue
		}
		names := []string{""}
		if r.suffix != "" {
			chosen, failure := choose(r.cache.files(commit), r.suffix)
			if names = chosen.files; failure == nil && chosen.open == "" {
				names, err = nil, fmt.Errorf("it has no file of its own, since :%s converts the repository's weights as they load; to remove those, give %s",
					r.suffix, name{id: r.id, revision: r.revision})
			}
		}
		for _, name := range names {
			files = append(files, r.under("snapshots", commit, name)...)
		}
	}
	if files == nil {
		return nil, err
	}
	return files, nil
}

// storePattern matches the blobs that huggingface_hub shares between repositories, to which theirs are then links.
var storePattern = regexp.MustCompile(`^blobs/[0-9a-f]{2}/[0-9a-f]{64}$`)

// delete removes files, and the blobs behind them to which no other link in the cache leads.
func (r *remover) delete(files []string, removal *Removal) error {
	all, doomed := filesIn(r.top), slices.Clone(files)
	var storeLocks []string
	for _, file := range files {
		for _, blob := range r.behind(file) {
			inStore := storePattern.MatchString(blob)
			if (inStore || path.Dir(blob) == r.path("blobs")) && slices.Contains(all, blob) && !slices.Contains(doomed, blob) {
				if doomed = append(doomed, blob); inStore {
					storeLocks = append(storeLocks, blob+".lock")
				}
			}
		}
	}
	unlock, err := lockAll(r.top, storeLocks)
	if err != nil {
		return err
	}
	defer unlock()
	used := map[string]bool{}
	for _, file := range filesIn(r.top) {
		if !slices.Contains(doomed, file) {
			for _, blob := range r.behind(file) {
				used[blob] = true
			}
		}
	}
	for _, file := range doomed {
		var size int64
		if info, err := r.root.Lstat(file); err == nil && info.Mode().IsRegular() {
			size = info.Size()
		}
		if used[file] {
			removal.Shared += size
			continue
		}
		if err := r.root.Remove(file); err != nil {
			return err
		}
		if removal.Freed += size; storePattern.MatchString(file) {
			_ = r.root.Remove(file + ".refs") // its list of links, which is only a hint
		}
	}
	return r.tidy()
}

// behind lists the paths that a link leads through, for as long as they are in the cache.
func (r *remover) behind(link string) (paths []string) {
	const mostLinks = 8
	for len(paths) < mostLinks {
		target, err := r.root.Readlink(link)
		if err != nil {
			break
		}
		if link = path.Join(path.Dir(link), filepath.ToSlash(target)); filepath.IsAbs(target) {
			top, _ := filepath.Abs(r.top)
			top, _ = filepath.EvalSymlinks(top)
			folder, _ := filepath.EvalSymlinks(filepath.Dir(target))
			within, err := filepath.Rel(top, filepath.Join(folder, filepath.Base(target)))
			if link = filepath.ToSlash(within); err != nil {
				break
			}
		}
		paths = append(paths, link)
	}
	return paths
}

// tidy removes the records of emptied snapshots, since huggingface_hub calls a ref without one corrupt, and then empty folders.
func (r *remover) tidy() (err error) {
	refs := r.cache.refs()
	for _, commit := range r.cache.commits() {
		if r.under("snapshots", commit) != nil {
			continue
		}
		records := slices.Concat(r.under("listings", commit), r.under("pins", commit), r.under(".no_exist", commit), r.under("trees", commit+".json"))
		for ref := range refs {
			if refs[ref] == commit {
				records = append(records, r.under("refs", ref)...)
			}
		}
		for _, record := range records {
			err = cmp.Or(err, r.root.Remove(record))
		}
	}
	var folders []string
	_ = fs.WalkDir(r.root.FS(), r.path(), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			folders = append(folders, name)
		}
		return nil
	})
	isEmpty := r.under() == nil
	for _, folder := range slices.Backward(folders) {
		if isEmpty || folder != r.path("snapshots") {
			_ = r.root.Remove(folder) // which fails for those that hold something
		}
	}
	return err
}

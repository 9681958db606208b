package hub

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// cache is one repository's folder, laid out as huggingface_hub does it:
//
//	blobs/CHECKSUM            a file's content; CHECKSUM.incomplete while it downloads
//	snapshots/COMMIT/NAME     a link to a blob, or the content where links are not allowed
//	refs/NAME                 the commit of a branch or a tag, such as main or refs/pr/1
//
// Lockstep adds listings/COMMIT, the names of all that commit's files, so that it
// makes the same choice among them without the hub, and pins/COMMIT, an empty
// file for a commit that was asked for with an @.
type cache struct {
	folder, locks string
}

const mainBranch, folderPrefix = "main", "models--"

func cacheOf(root, id string) cache {
	folder := folderPrefix + strings.Replace(id, "/", "--", 1)
	return cache{folder: filepath.Join(root, folder), locks: filepath.Join(root, ".locks", folder)}
}

func (c cache) path(parts ...string) string {
	return filepath.Join(c.folder, filepath.Join(parts...))
}

func (c cache) has(commit, name string) bool {
	_, err := os.Stat(c.path("snapshots", commit, name))
	return err == nil
}

func (c cache) location(commit string, chosen choice) Location {
	return Location{Path: c.path("snapshots", commit, chosen.open), Suffix: chosen.suffix, Revision: commit}
}

// find looks for a snapshot that has all the files that choose picks from its listing.
func (c cache) find(ref string, choose func(names []string) (choice, error)) (Location, bool) {
	for _, commit := range c.commitsOf(ref) {
		chosen, err := choose(c.files(commit))
		if err == nil && !slices.ContainsFunc(chosen.files, func(name string) bool { return !safeName(name) || !c.has(commit, name) }) {
			return c.location(commit, chosen), true
		}
	}
	return Location{}, false
}

// commitsOf lists the snapshots that may stand for a ref. For main, those are
// its own and then the earlier ones, which may have files that its own lacks.
func (c cache) commitsOf(ref string) []string {
	named, commits := c.refs()[ref], c.commits()
	if ref == mainBranch {
		return slices.DeleteFunc(commits, func(commit string) bool {
			_, err := os.Stat(c.path("pins", commit))
			return commit != named && err == nil
		})
	}
	commits = slices.DeleteFunc(commits, func(commit string) bool {
		return commit != named && (named != "" || len(ref) < shortCommit || !strings.HasPrefix(commit, ref))
	})
	if len(commits) > 1 {
		return nil
	}
	return commits
}

// shortCommit is the fewest digits that can name a commit.
const shortCommit = 7

// refs gives the commit of each branch and tag.
func (c cache) refs() map[string]string {
	refs := map[string]string{}
	for _, name := range filesIn(c.path("refs")) {
		commit, _ := os.ReadFile(c.path("refs", name)) // an unreadable one names no snapshot
		refs[name] = strings.TrimSpace(string(commit))
	}
	return refs
}

// commits lists the snapshots: main's first, then the newest.
func (c cache) commits() []string {
	entries, _ := os.ReadDir(c.path("snapshots"))
	main, _ := os.ReadFile(c.path("refs", "main"))
	var commits []string
	changed := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !info.Mode().IsRegular() {
			commits, changed[entry.Name()] = append(commits, entry.Name()), info.ModTime()
		}
	}
	changed[strings.TrimSpace(string(main))] = time.Now().AddDate(1, 0, 0)
	slices.SortFunc(commits, func(a, b string) int { return changed[b].Compare(changed[a]) })
	return commits
}

// files lists a commit's files, or else those that another program has fetched.
func (c cache) files(commit string) []string {
	if listing, err := os.ReadFile(c.path("listings", commit)); err == nil {
		return strings.Split(string(listing), "\n")
	}
	return filesIn(c.path("snapshots", commit))
}

func (c cache) isListed(commit string) bool {
	_, err := os.Stat(c.path("listings", commit))
	return err == nil
}

// filesIn lists all that can be seen under a folder, but for folders. It follows no link within.
func filesIn(folder string) (names []string) {
	_ = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func (c cache) recordFiles(r revision) {
	_ = os.MkdirAll(c.path("snapshots"), 0o777) // without it, huggingface_hub calls an unfinished download corrupt
	c.record(c.path("listings", r.commit), strings.Join(r.files, "\n"))
}

func (c cache) recordRef(ref, commit string) {
	if ref != commit {
		c.record(c.path("refs", ref), commit)
	}
	if ref != mainBranch {
		c.record(c.path("pins", commit), "")
	}
}

// record replaces a small file in one step. Failure is no reason to stop: the
// cache may be read-only and hold all that is needed.
func (c cache) record(path, text string) {
	if old, err := os.ReadFile(path); err == nil && string(old) == text || os.MkdirAll(filepath.Dir(path), 0o777) != nil {
		return
	}
	file, err := os.CreateTemp(c.folder, "*.tmp")
	if err != nil {
		return
	}
	_, err = file.WriteString(text)
	_ = file.Chmod(0o644) // so that others can share the cache, where modes exist
	if errors.Join(err, file.Close()) != nil || os.Rename(file.Name(), path) != nil {
		os.Remove(file.Name())
	}
}

// symlink is replaced by a test of systems without links.
var symlink = os.Symlink

// publish makes a blob appear in a snapshot. Without symbolic links a new blob
// moves there, as with huggingface_hub, and an old one, which other snapshots
// may lead to, gets a second name.
func publish(blob, path string, isNew bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if _, err := os.Stat(path); err == nil {
		return nil // a link whose blob had been deleted
	}
	os.Remove(path)
	if target, err := filepath.Rel(filepath.Dir(path), blob); err == nil && symlink(target, path) == nil {
		// Wine, for one, reports success and makes no link.
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		os.Remove(path)
	}
	if !isNew && os.Link(blob, path) == nil {
		return nil
	}
	return os.Rename(blob, path)
}

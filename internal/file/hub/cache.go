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
//	refs/main                 the latest commit
//
// Lockstep adds listings/COMMIT, the names of all that commit's files, so that it
// makes the same choice among them without the hub.
type cache struct {
	folder, locks string
}

func (c cache) path(parts ...string) string {
	return filepath.Join(c.folder, filepath.Join(parts...))
}

func (c cache) has(commit, name string) bool {
	_, err := os.Stat(c.path("snapshots", commit, name))
	return err == nil
}

func (c cache) location(commit string, chosen choice) Location {
	return Location{Path: c.path("snapshots", commit, chosen.open), Suffix: chosen.suffix}
}

// find looks for a snapshot that has all the files that choose picks from its listing.
func (c cache) find(choose func(names []string) (choice, error)) (Location, bool) {
	for _, commit := range c.commits() {
		chosen, err := choose(c.files(commit))
		if err == nil && !slices.ContainsFunc(chosen.files, func(name string) bool { return !safeName(name) || !c.has(commit, name) }) {
			return c.location(commit, chosen), true
		}
	}
	return Location{}, false
}

// commits lists the snapshots: main's first, then the newest.
func (c cache) commits() []string {
	entries, _ := os.ReadDir(c.path("snapshots"))
	main, _ := os.ReadFile(c.path("refs", "main"))
	var commits []string
	changed := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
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
	var names []string
	_ = fs.WalkDir(os.DirFS(c.path("snapshots", commit)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func (c cache) recordFiles(r revision) {
	c.record(c.path("listings", r.commit), strings.Join(r.files, "\n"))
}

func (c cache) recordMain(commit string) { c.record(c.path("refs", "main"), commit) }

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

package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// repository is one model's repository, on the hub and in the cache.
type repository struct {
	client
	Options
	cache     cache
	ref       string // the branch, tag or commit
	previewed map[string]previewed
}

func newRepository(n name, s settings, o Options) *repository {
	if o.Progress == nil {
		o.Progress = func(Progress) {}
	}
	if o.Notice == nil {
		o.Notice = func(string) {}
	}
	return &repository{
		client: client{settings: s, id: n.id, notice: o.Notice}, Options: o,
		cache: cacheOf(s.cache, n.id), ref: cmp.Or(n.revision, mainBranch), previewed: map[string]previewed{},
	}
}

// resolve prefers the hub's latest revision, but lets nothing that goes wrong
// with the hub keep a user from a model that is already in the cache.
func (r *repository) resolve(ctx context.Context, suffix string) (Location, error) {
	cached, isCached := r.cache.find(r.ref, func(names []string) (choice, error) { return r.choose(names, suffix) })
	switch offline := r.offline || r.Offline; {
	case isCached && (offline || cached.Revision == r.ref && r.cache.isListed(r.ref)): // a commit never changes
		if !offline {
			r.cache.recordRef(r.ref, cached.Revision)
		}
		return cached, nil
	case offline:
		return Location{}, fmt.Errorf("no such file or folder, and no whole copy in the cache at %s; run once without --offline and HF_HUB_OFFLINE to download it",
			r.settings.cache)
	}
	canFallBack := isCached && !r.Latest
	if canFallBack {
		r.patience = 0
	}
	var location Location
	latest, err := r.ask(ctx, canFallBack)
	if err == nil {
		location, err = r.update(ctx, latest, suffix)
	}
	switch {
	case err == nil:
		return location, nil
	case ctx.Err() != nil:
		return Location{}, ctx.Err()
	case !canFallBack:
		return Location{}, err
	case latest.commit != "":
		r.Notice(fmt.Sprintf("using the cached copy of %s, since its update failed: %v", r.id, err))
	}
	return cached, nil
}

func (r *repository) choose(names []string, suffix string) (choice, error) {
	if asLayer := strings.TrimSuffix("mtp-"+suffix, "-"); r.MTP && matchMTP(names, asLayer) != "" {
		suffix = asLayer
	}
	c, err := choose(names, suffix)
	if r.NoWeights && c.open == "" {
		c.files = describingFiles(names)
	}
	return c, err
}

// ask has the hub list the revision.
func (r *repository) ask(ctx context.Context, inAHurry bool) (latest revision, err error) {
	if inAHurry {
		brief, cancel := context.WithTimeout(ctx, r.glance)
		defer cancel()
		return r.list(brief, r.ref)
	}
	err = r.retry(ctx, func(ctx context.Context) (err error) {
		latest, err = r.list(ctx, r.ref)
		return err
	})
	return latest, err
}

// update brings a revision into the cache.
func (r *repository) update(ctx context.Context, latest revision, suffix string) (Location, error) {
	c, err := r.choose(latest.files, suffix)
	if err != nil {
		return Location{}, err
	}
	for _, name := range c.files {
		if !safeName(name) {
			return Location{}, fmt.Errorf("the hub lists a file as %q, a name that is not safe to write; check HF_ENDPOINT", name)
		}
		if !slices.Contains(latest.files, name) {
			return Location{}, errors.New("the shard " + name + " is missing from the repository; name another")
		}
	}
	if err := r.preview(ctx, latest.commit, c); err != nil {
		return Location{}, err
	}
	r.cache.recordFiles(latest)
	for _, name := range c.files {
		if err := r.fetch(ctx, latest.commit, name); err != nil {
			return Location{}, fmt.Errorf("downloading %s: %w", name, err)
		}
	}
	r.cache.recordRef(r.ref, latest.commit)
	return r.cache.location(latest.commit, c), nil
}

// safeName reports whether a name from the hub stays inside a snapshot, on every system.
func safeName(name string) bool {
	return filepath.IsLocal(name) && !strings.ContainsAny(name, "\\:\x00\n") && !slices.Contains(strings.Split(name, "/"), "..")
}

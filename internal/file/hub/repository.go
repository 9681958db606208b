package hub

import (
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
	cache     cache
	progress  func(Progress)
	noWeights bool
	mtp       bool
}

func newRepository(id string, s settings, progress func(Progress)) *repository {
	if progress == nil {
		progress = func(Progress) {}
	}
	folder := "models--" + strings.Replace(id, "/", "--", 1)
	return &repository{
		client:   client{settings: s, id: id},
		cache:    cache{folder: filepath.Join(s.cache, folder), locks: filepath.Join(s.cache, ".locks", folder)},
		progress: progress,
	}
}

// resolve prefers the hub's latest revision, but lets nothing that goes wrong
// with the hub keep a user from a model that is already in the cache.
func (r *repository) resolve(ctx context.Context, suffix string) (Location, error) {
	cached, isCached := r.cache.find(func(names []string) (choice, error) { return r.choose(names, suffix) })
	switch {
	case r.offline && isCached:
		return cached, nil
	case r.offline:
		return Location{}, fmt.Errorf("no such file or folder, and no whole copy in the cache at %s; run once without --offline and HF_HUB_OFFLINE to download it",
			r.settings.cache)
	}
	latest, err := r.update(ctx, suffix, isCached)
	switch {
	case err == nil:
		return latest, nil
	case ctx.Err() != nil:
		return Location{}, ctx.Err()
	case isCached:
		return cached, nil
	}
	return Location{}, err
}

func (r *repository) choose(names []string, suffix string) (choice, error) {
	if asLayer := strings.TrimSuffix("mtp-"+suffix, "-"); r.mtp && matchMTP(names, asLayer) != "" {
		suffix = asLayer
	}
	c, err := choose(names, suffix)
	if r.noWeights && c.open == "" {
		c.files = describingFiles(names)
	}
	return c, err
}

// update brings the latest revision into the cache.
func (r *repository) update(ctx context.Context, suffix string, inAHurry bool) (Location, error) {
	var latest revision
	list := func(ctx context.Context) (err error) {
		latest, err = r.latest(ctx)
		return err
	}
	var err error
	if inAHurry {
		brief, cancel := context.WithTimeout(ctx, r.glance)
		defer cancel()
		err = list(brief)
	} else {
		err = r.retry(ctx, list)
	}
	if err != nil {
		return Location{}, err
	}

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
	r.cache.recordFiles(latest)
	for _, name := range c.files {
		if err := r.fetch(ctx, latest.commit, name); err != nil {
			return Location{}, fmt.Errorf("downloading %s: %w", name, err)
		}
	}
	r.cache.recordMain(latest.commit)
	return r.cache.location(latest.commit, c), nil
}

// safeName reports whether a name from the hub stays inside a snapshot, on every system.
func safeName(name string) bool {
	return filepath.IsLocal(name) && !strings.ContainsAny(name, "\\:\x00\n") && !slices.Contains(strings.Split(name, "/"), "..")
}

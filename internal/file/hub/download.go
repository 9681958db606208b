package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

var errChecksum = errors.New("what arrived does not match the hub's checksum, and was discarded; run again, and check any proxy in between")

// fetch puts one file in a commit's snapshot. It appears there whole and
// verified, or not at all.
func (r *repository) fetch(ctx context.Context, commit, name string) error {
	if r.cache.has(commit, name) {
		return nil
	}
	var err error
	seen, known := r.previewed[name]
	f := seen.remoteFile
	if !known {
		f, err = r.describe(ctx, commit, name)
	}
	if err == nil {
		err = r.fetchLocked(ctx, commit, f)
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%w; make room there, or set HF_HOME to a folder that can be written", err)
	}
	return err
}

func (r *repository) fetchLocked(ctx context.Context, commit string, f remoteFile) error {
	blob := r.cache.path("blobs", f.checksum)
	partial := blob + ".incomplete"
	unlock, err := lock(ctx, filepath.Join(r.cache.locks, f.checksum+".lock"), func() {
		if info, err := os.Stat(partial); err == nil { // show the other process's download
			r.Progress(Progress{f.name, info.Size(), f.size})
		}
	})
	if err != nil {
		return err
	}
	defer unlock()
	if r.cache.has(commit, f.name) {
		return nil
	}

	isNew := f.verify(ctx, blob) != nil
	if isNew {
		if _, err := os.Stat(partial); err != nil && r.previewed[f.name].start != nil && os.MkdirAll(filepath.Dir(partial), 0o777) == nil {
			_ = os.WriteFile(partial, r.previewed[f.name].start, 0o666) // the download goes on from whatever is written
		}
		if err := r.download(ctx, f, partial); err != nil {
			return err
		}
		if err := os.Rename(partial, blob); err != nil {
			return err
		}
	}
	return publish(blob, r.cache.path("snapshots", commit, f.name), isNew)
}

// download completes and verifies the file at path. What it holds already is
// kept unless the checksum shows it to be wrong.
func (r *repository) download(ctx context.Context, f remoteFile, path string) error {
	_, err := os.Stat(path)
	resumed := err == nil
	if err := r.complete(ctx, f, path); err != nil {
		return err
	}
	if err = f.verify(ctx, path); errors.Is(err, errChecksum) && os.Remove(path) == nil && resumed {
		return r.download(ctx, f, path)
	}
	return err
}

// complete downloads the rest of the file at path, for as long as tries gain ground.
func (r *repository) complete(ctx context.Context, f remoteFile, path string) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	t := transfer{repository: r, remote: f, file: file}
	if t.done, err = file.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	r.Progress(Progress{f.name, min(t.done, f.size), f.size})
	for t.done < f.size {
		before := t.done
		if err := r.retry(ctx, t.resume); err != nil {
			if _, mayPass := errors.AsType[passing](err); !mayPass || t.done == before {
				return err
			}
		}
	}
	return file.Sync()
}

// transfer appends a remote file's bytes to a local one.
type transfer struct {
	*repository
	remote remoteFile
	file   *os.File
	done   int64
}

// resume makes one request for what is missing.
func (t *transfer) resume(ctx context.Context) error {
	body, _, err := t.open(ctx, t.remote, t.done, t.remote.size)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.CopyN(t, body, t.remote.size-t.done)
	return endedEarly(err)
}

func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.file.Write(p)
	t.done += int64(n)
	t.Progress(Progress{t.remote.name, t.done, t.remote.size})
	return n, err
}

// verify checks the file at path against the hub's checksum.
func (f remoteFile) verify(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	if len(f.checksum) == 2*sha1.Size {
		sum = sha1.New()
		fmt.Fprintf(sum, "blob %d\x00", f.size)
	}
	for err == nil {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(sum, file, 16<<20)
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != f.checksum {
		return errChecksum
	}
	return nil
}

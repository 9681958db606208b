package hub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/safetensors"
	"github.com/lockstep/lockstep/internal/file/tensor"
)

// Checks judge a model from a preview, in a temporary folder, before its weights
// are downloaded. An error is a refusal, after which nothing is in the cache.
type Checks struct {
	Folder  func(folder string) error // gets a folder's files without its weights
	Headers func(Location) error      // gets them with weights of the true size, in which only the headers can be trusted
}

// hasHeader tells, for each kind of file that starts with its header, whether some first bytes are enough.
var hasHeader = map[string]func(start []byte) bool{".gguf": gguf.HasHeader, ".safetensors": safetensors.HasHeader}

const (
	firstPiece    = 128 << 10 // each further piece doubles what has been read
	longestHeader = 128 << 20
)

// errNoPreview is a reason to download a model unjudged.
var errNoPreview = errors.New("no preview can be made")

// previewed is what a preview has read of a file, which its download then starts from.
type previewed struct {
	remoteFile
	start []byte
}

func isWeights(name string) bool {
	return !slices.Contains(smallFiles, name) && name != "tokenizer.model" && !strings.HasSuffix(name, tensor.IndexSuffix)
}

// preview runs the checks, unless the weights are there already.
func (r *repository) preview(ctx context.Context, commit string, c choice) error {
	if r.Checks == nil || !slices.ContainsFunc(c.files, func(name string) bool { return isWeights(name) && !r.cache.has(commit, name) }) {
		return nil
	}
	folder, err := os.MkdirTemp("", "lockstep-preview")
	if err != nil {
		return nil
	}
	defer os.RemoveAll(folder)
	switch err := r.judge(ctx, commit, c, folder); {
	case err == nil, errors.Is(err, errNoPreview):
		return nil
	case strings.Contains(err.Error(), folder):
		return errors.New(strings.NewReplacer(folder+string(filepath.Separator), "", folder, "the repository").Replace(err.Error()))
	default:
		return err
	}
}

func (r *repository) judge(ctx context.Context, commit string, c choice, folder string) error {
	stage := func(weights bool) error {
		for _, name := range c.files {
			if isWeights(name) != weights {
				continue
			}
			if err := r.stage(ctx, commit, name, filepath.Join(folder, name)); err != nil {
				return fmt.Errorf("downloading %s: %w", name, err)
			}
		}
		return nil
	}
	if c.open == "" {
		if err := stage(false); err != nil {
			return err
		}
		if err := verdict(r.Checks.Folder(folder)); err != nil {
			return err
		}
	}
	if err := stage(true); err != nil {
		return err
	}
	return verdict(r.Checks.Headers(Location{Path: filepath.Join(folder, c.open), Suffix: c.suffix}))
}

// verdict does not hold this machine's trouble with a preview against the model.
func verdict(err error) error {
	if _, ofSystem := errors.AsType[*fs.PathError](err); ofSystem && !errors.Is(err, fs.ErrNotExist) {
		return errNoPreview
	} else if err != nil {
		return fmt.Errorf("%w (the weights were not downloaded)", err)
	}
	return nil
}

// stage writes a small file whole. Weights get their header, and a hole for the rest.
func (r *repository) stage(ctx context.Context, commit, name, to string) error {
	enough := func([]byte) bool { return false }
	if isWeights(name) {
		if enough = hasHeader[path.Ext(name)]; enough == nil {
			return errNoPreview
		}
	}
	f, err := r.describe(ctx, commit, name)
	if err != nil {
		return err
	}
	start, err := r.readStart(ctx, f, enough)
	if err != nil {
		return err
	}
	if os.MkdirAll(filepath.Dir(to), 0o777) != nil || os.WriteFile(to, start, 0o600) != nil || os.Truncate(to, f.size) != nil {
		return errNoPreview
	}
	if int64(len(start)) == f.size {
		err = f.verify(ctx, to)
	}
	r.previewed[name] = previewed{f, start}
	return err
}

// readStart reads a file until it has enough, from the cache if an earlier revision had the same.
func (r *repository) readStart(ctx context.Context, f remoteFile, enough func([]byte) bool) ([]byte, error) {
	var start bytes.Buffer
	done := func() int64 { return int64(start.Len()) }
	next := func() int64 { return min(max(2*done(), firstPiece), f.size) }
	isDone := func() bool { return done() == f.size || enough(start.Bytes()) }
	read := func(source io.Reader, toTheEnd bool) error {
		for {
			if done() >= longestHeader {
				return errNoPreview
			}
			if _, err := io.CopyN(&start, source, next()-done()); err != nil || !toTheEnd || isDone() {
				return endedEarly(err)
			}
		}
	}
	if blob, err := os.Open(r.cache.path("blobs", f.checksum)); err == nil {
		defer blob.Close()
		if read(blob, true) == nil {
			return start.Bytes(), nil
		}
		start.Reset()
	}
	for !isDone() {
		err := r.retry(ctx, func(ctx context.Context) error {
			end := next()
			if !isWeights(f.name) {
				end = f.size
			}
			body, toTheEnd, err := r.open(ctx, f, done(), end)
			if err != nil {
				return err
			}
			defer body.Close()
			return read(body, toTheEnd)
		})
		if err != nil {
			return nil, err
		}
	}
	return start.Bytes(), nil
}

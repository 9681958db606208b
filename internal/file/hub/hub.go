// Package hub finds the model that a user names, downloading it from the
// Hugging Face hub into the cache that huggingface_hub uses. It is one of
// Lockstep's insides, with no compatibility promise.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/tensor"
)

// DefaultModel is the chat model used when none is named.
const DefaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0"

// Options are a caller's choices. The rest comes from the HF_ variables.
type Options struct {
	Offline   bool              // use only the cache
	Latest    bool              // fail rather than use a cached copy that may be old, unless offline
	NoWeights bool              // leave out a folder's weights; a GGUF file comes whole
	MTP       bool              // prefer a lone MTP layer to a whole model
	Checks    *Checks           // if set, they may refuse a model before its weights are downloaded
	Progress  func(Progress)    // if set, called often during a download, by the goroutine that called Resolve
	Notice    func(line string) // if set, told of waits and failed updates
}

// Progress is the state of one file's download. Done may start above zero, when
// a download resumes, and may fall back.
type Progress struct {
	File        string
	Done, Total int64
}

// Location is where a model lies on this machine.
type Location struct {
	Path   string // a file or a folder
	Suffix string // the format asked for at load; empty if none was, or if it picked the file
	Name   string // the hub's name for the model, with the suffix and without the revision; empty for a local one

	Revision string // the commit; empty for a local model
}

// Resolve finds the model that spec names: a file, a folder or ORG/REPO[@REVISION],
// each with an optional :SUFFIX. What exists on disk wins over a repository.
func Resolve(ctx context.Context, spec string, o Options) (Location, error) {
	local, n, err := parse(spec)
	if n.id == "" {
		return local, err
	}
	s, err := readSettings()
	if err != nil {
		return Location{}, err
	}
	location, err := newRepository(n, s, o).resolve(ctx, n.suffix)
	if err != nil {
		return Location{}, fmt.Errorf("%s: %w", spec, err)
	}
	location.Name = name{id: n.id, suffix: n.suffix}.String()
	return location, nil
}

// CheckName refuses a spec that is neither on disk nor like a repository's name. It does not ask the hub.
func CheckName(spec string) error {
	_, _, err := parse(spec)
	return err
}

// name is a model on the hub.
type name struct{ id, revision, suffix string }

func (n name) String() string {
	return strings.TrimSuffix(strings.TrimSuffix(n.id+"@"+n.revision, "@")+":"+n.suffix, ":")
}

// parse returns a model on disk, or else its name on the hub.
func parse(spec string) (local Location, n name, err error) {
	if spec == "" {
		return local, n, errors.New("the model's name is empty; name a file, a folder or ORG/REPO")
	}
	if _, err := os.Stat(spec); err == nil {
		return Location{Path: spec}, n, nil
	}
	rest, suffix := splitSuffix(spec)
	if _, err = os.Stat(rest); err == nil {
		return Location{Path: rest, Suffix: suffix}, n, nil
	}
	repository, revision, pinned := strings.Cut(rest, "@")
	id, isID := repositoryID(repository)
	switch {
	case isID && pinned && (!safeName(revision) || revision == "." || path.Clean(revision) != revision):
		err = fmt.Errorf("%s: %q is no branch, tag or commit; write ORG/REPO@REVISION, and any :SUFFIX after it", spec, revision)
	case isID:
		return local, name{id, revision, suffix}, nil
	case errors.Is(err, fs.ErrNotExist):
		err = cmp.Or(tensor.RefuseParts(rest), error(missingError(rest)))
	}
	return local, n, err
}

// missingError is a path that does not exist.
type missingError string

func (name missingError) Error() string {
	return string(name) + ": no such file or folder; name a GGUF file, a Hugging Face folder, or a repository as ORG/REPO"
}

func (missingError) Unwrap() error { return fs.ErrNotExist }

var suffixPattern = regexp.MustCompile(`^(?s)(.+):([\w.-]+)$`)

// splitSuffix leaves a Windows drive letter alone.
func splitSuffix(spec string) (name, suffix string) {
	match := suffixPattern.FindStringSubmatch(spec)
	if match == nil || match[1]+":" == filepath.VolumeName(spec) {
		return spec, ""
	}
	return match[1], match[2]
}

var (
	idPattern      = regexp.MustCompile(`^(?:hf://|(?:https://)?(?:huggingface|hf)\.co/)?(\w[\w.-]{0,95}/\w[\w.-]{0,95})$`)
	fileExtensions = []string{".gguf", ".safetensors", ".bin", ".pt", ".pth", ".json"}
)

// repositoryID returns ORG/REPO, unless name looks more like a mistyped path.
func repositoryID(name string) (string, bool) {
	match := idPattern.FindStringSubmatch(name)
	if match == nil || strings.Contains(name, "..") || strings.Contains(name, "--") {
		return "", false
	}
	return match[1], !slices.Contains(fileExtensions, path.Ext(name))
}

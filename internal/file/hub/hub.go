// Package hub finds the model that a user names, downloading it from the
// Hugging Face hub into the cache that huggingface_hub uses. It is one of
// Lockstep's insides, with no compatibility promise.
package hub

import (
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
)

// DefaultModel is the chat model used when none is named.
const DefaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0"

// Options are a caller's choices. The rest comes from the HF_ variables.
type Options struct {
	Offline   bool           // use only the cache
	NoWeights bool           // leave out a folder's weights; a GGUF file comes whole
	MTP       bool           // prefer a lone MTP layer to a whole model
	Progress  func(Progress) // if set, called often during a download, by the goroutine that called Resolve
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
	Name   string // the hub's name for the model, suffix included; empty for a local one
}

// Resolve finds the model that spec names: a file, a folder or ORG/REPO, each
// with an optional :SUFFIX. What exists on disk wins over a repository.
func Resolve(ctx context.Context, spec string, o Options) (Location, error) {
	local, id, err := parse(spec)
	if id == "" {
		return local, err
	}
	s, err := readSettings()
	if err != nil {
		return Location{}, err
	}
	s.offline = s.offline || o.Offline
	r := newRepository(id, s, o.Progress)
	r.noWeights, r.mtp = o.NoWeights, o.MTP
	location, err := r.resolve(ctx, local.Suffix)
	if err != nil {
		return Location{}, fmt.Errorf("%s: %w", spec, err)
	}
	location.Name = strings.TrimSuffix(id+":"+local.Suffix, ":")
	return location, nil
}

// CheckName refuses a spec that is neither on disk nor like a repository's name. It does not ask the hub.
func CheckName(spec string) error {
	_, _, err := parse(spec)
	return err
}

// parse returns a model on disk, or else a repository's id and the suffix alone.
func parse(spec string) (local Location, id string, err error) {
	if spec == "" {
		return Location{}, "", errors.New("the model's name is empty; name a file, a folder or ORG/REPO")
	}
	if _, err := os.Stat(spec); err == nil {
		return Location{Path: spec}, "", nil
	}
	name, suffix := splitSuffix(spec)
	if _, err = os.Stat(name); err == nil {
		return Location{Path: name, Suffix: suffix}, "", nil
	}
	if id, ok := repositoryID(name); ok {
		return Location{Suffix: suffix}, id, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = missingError(name)
	}
	return Location{}, "", err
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

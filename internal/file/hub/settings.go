package hub

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// settings are what huggingface_hub's variables say, and the limits on waiting.
type settings struct {
	cache    string
	endpoint *url.URL
	token    string
	offline  bool

	stall   time.Duration // without a byte, before a request is given up
	glance  time.Duration // for the hub to say whether a cached model is current
	backoff time.Duration // before the first retry; it doubles

	patience time.Duration // the longest wait that the hub may ask for
}

func readSettings() (settings, error) {
	s := settings{
		offline: slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))),
		stall:   30 * time.Second, glance: 1500 * time.Millisecond, backoff: 250 * time.Millisecond,
		patience: 5 * time.Minute, // the window of its rate limits
	}
	if stall, err := time.ParseDuration(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT") + "s"); err == nil && stall > 0 {
		s.stall = stall
	}

	// The cache is in ~/.cache on every system, Windows and macOS included.
	home := cmp.Or(pathVariable("HF_HOME"), within(cmp.Or(pathVariable("XDG_CACHE_HOME"), expandHome("~/.cache")), "huggingface"))
	s.cache = cmp.Or(pathVariable("HF_HUB_CACHE"), pathVariable("HUGGINGFACE_HUB_CACHE"), within(home, "hub"))
	if s.cache == "" {
		return s, errors.New("there is no home folder to keep downloads in; set HF_HOME")
	}

	s.token = cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))
	if s.token == "" {
		s.token, _ = textfile.Read(cmp.Or(pathVariable("HF_TOKEN_PATH"), within(home, "token"))) // most people have none
	}
	if s.token = strings.TrimSpace(s.token); strings.ContainsFunc(s.token, unicode.IsControl) {
		return s, errors.New("the Hugging Face token has a line break in it; correct HF_TOKEN or the token file")
	}

	var err error
	s.endpoint, err = url.Parse(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || s.endpoint.Host == "" || s.endpoint.Scheme != "https" && s.endpoint.Scheme != "http" {
		return s, fmt.Errorf("HF_ENDPOINT is %q; set it to an address that starts with https://", os.Getenv("HF_ENDPOINT"))
	}
	return s, nil
}

func pathVariable(name string) string { return expandHome(os.Getenv(name)) }

// expandHome replaces a leading "~/", and gives "" if there is no home folder.
func expandHome(path string) string {
	rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/")
	if !ok {
		return path
	}
	home, _ := os.UserHomeDir()
	return within(home, rest)
}

// within is filepath.Join, except that an unknown folder gives an unknown path.
func within(folder, name string) string {
	if folder == "" {
		return ""
	}
	return filepath.Join(folder, name)
}

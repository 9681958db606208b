package mapped

import (
	"bytes"
	"errors"
)

// Impostor recognizes, by its first bytes, what a failed download leaves in
// place of a model's file. It returns nil for anything else.
func Impostor(data []byte) error {
	if len(data) == 0 {
		return errors.New("the file is empty; download it again")
	}
	text := bytes.TrimPrefix(data[:min(len(data), 256)], []byte("\uFEFF"))
	text = bytes.ToLower(bytes.TrimSpace(text))
	switch {
	case bytes.HasPrefix(text, []byte("version https://git-lfs")):
		return errors.New("this is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder")
	case bytes.HasPrefix(text, []byte("<!doctype")), bytes.HasPrefix(text, []byte("<html")), bytes.HasPrefix(text, []byte("<?xml")):
		return errors.New("this is an HTML page, not the file itself; download it from its /resolve/ address, not /blob/")
	}
	return nil
}

// ErrCutShort reports a file that ends before its contents do.
var ErrCutShort = errors.New("the file is cut short (truncated) or damaged; download it again")

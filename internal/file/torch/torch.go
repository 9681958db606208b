// Package torch reads the tensors in a file that torch.save wrote, without
// running any of the code that such a file can name. It is one of Lockstep's
// insides, with no compatibility promise.
package torch

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/file/tensor"
)

// legacyMagic is the pickled number that starts a file from before PyTorch 1.6.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

var errBigEndian = errors.New("this PyTorch file is big-endian; save it again on a little-endian machine")

// span is where a storage's bytes lie in the file.
type span struct{ offset, size int64 }

// Parse is a [tensor.Parser]. The names of tensors in nested dicts and lists
// are joined with dots, and a checkpoint that keeps its weights under a key
// such as "state_dict" gives only those.
func Parse(data []byte, file *mapped.File) ([]tensor.Tensor, error) {
	read := readZip
	switch {
	case len(data) < 32:
		return nil, tensor.ErrCutShort
	case bytes.Contains(data[:32], []byte(legacyMagic)):
		read = readLegacy
	case !bytes.HasPrefix(data, []byte("PK\x03\x04")):
		return nil, errors.New("not a PyTorch file, since it is neither a zip archive nor a pickle from torch.save; download it again")
	}
	root, storages, err := read(data)
	if err != nil {
		return nil, err
	}
	w := walker{file: file, storages: storages, seen: map[any]bool{}}
	if err := w.walk("", unwrap(root)); err != nil {
		return nil, err
	}
	if len(w.tensors) == 0 {
		return nil, errors.New("it holds no dict of tensors; save the weights with torch.save(model.state_dict(), ...)")
	}
	return w.tensors, nil
}

// readZip reads the current format: NAME/data.pkl, and each storage in NAME/data/KEY.
func readZip(data []byte) (root any, storages map[string]span, err error) {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if archive == nil {
		return nil, nil, fmt.Errorf("%w: %w", err, tensor.ErrCutShort)
	}
	var pickle []byte
	storages = map[string]span{}
	for _, member := range archive.File {
		_, name, _ := strings.Cut(member.Name, "/")
		key, isStorage := strings.CutPrefix(name, "data/")
		if !isStorage && name != "data.pkl" && name != "byteorder" {
			continue
		}
		at, err := locate(member, int64(len(data)))
		if err != nil {
			return nil, nil, err
		}
		switch content := data[at.offset:][:at.size]; {
		case isStorage:
			storages[key] = at
		case name == "data.pkl":
			pickle = content
		case string(content) == "big":
			return nil, nil, errBigEndian
		}
	}
	if pickle == nil {
		return nil, nil, errors.New("this zip archive has no data.pkl, so torch.save did not write it; name the file of weights")
	}
	root, err = newUnpickler(pickle).load()
	return root, storages, err
}

func locate(member *zip.File, fileSize int64) (span, error) {
	if member.Method != zip.Store {
		return span{}, fmt.Errorf("its member %s is compressed; load the file in PyTorch and save it again", member.Name)
	}
	offset, err := member.DataOffset()
	if err != nil || offset < 0 || offset > fileSize || member.UncompressedSize64 > uint64(fileSize-offset) {
		return span{}, fmt.Errorf("its member %s runs past the end: %w", member.Name, tensor.ErrCutShort)
	}
	return span{offset, int64(member.UncompressedSize64)}, nil
}

// readLegacy reads the old format: five pickles, then each storage after a
// count of its elements.
func readLegacy(data []byte) (root any, storages map[string]span, err error) {
	u := newUnpickler(data)
	var pickles [5]any // magic, version, system, the saved value, the storages' keys
	for i := range pickles {
		if pickles[i], err = u.load(); err != nil {
			return nil, nil, err
		}
	}
	if system, ok := pickles[2].(*dict); ok && system.get("little_endian") == false {
		return nil, nil, errBigEndian
	}
	keys, ok := pickles[4].(*list)
	if !ok {
		return nil, nil, damaged("no list of storages")
	}
	storages = map[string]span{}
	rest := u.rest
	for _, item := range keys.items {
		key, _ := item.(string)
		size := int64(u.storages[key].element.size)
		if size == 0 {
			return nil, nil, damaged("a storage that no tensor uses")
		}
		if len(rest) < 8 || binary.LittleEndian.Uint64(rest) > uint64(int64(len(rest)-8)/size) {
			return nil, nil, fmt.Errorf("%w: %w", io.ErrUnexpectedEOF, tensor.ErrCutShort)
		}
		size *= int64(binary.LittleEndian.Uint64(rest))
		storages[key] = span{int64(len(data)-len(rest)) + 8, size}
		rest = rest[8+size:]
	}
	return pickles[3], storages, nil
}

func damaged(what string) error {
	return fmt.Errorf("its pickle is damaged (%s); download the file again", what)
}

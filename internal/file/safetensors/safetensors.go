// Package safetensors reads the header of a .safetensors file. It is one of
// Lockstep's insides, with no compatibility promise.
package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/file/tensor"
)

// maxHeader allows 256 bytes for each of the most tensors that a file may hold.
const maxHeader = 256 * tensor.MaxTensors

// entry is the header's description of one tensor.
type entry struct {
	Type    string   `json:"dtype"`
	Shape   []int    `json:"shape"`
	Offsets []uint64 `json:"data_offsets"` // of its start and its end, from the header's end
}

// HasHeader reports whether a file's first bytes hold its whole header, or show it to be a bad one.
func HasHeader(start []byte) bool {
	if len(start) < 9 {
		return false
	}
	length := binary.LittleEndian.Uint64(start)
	return start[8] != '{' || length > maxHeader || length <= uint64(len(start)-8)
}

// Parse is a [tensor.Parser]. It lists the tensors by name.
func Parse(data []byte, file *mapped.File) ([]tensor.Tensor, error) {
	if len(data) < 9 {
		return nil, tensor.ErrCutShort
	}
	length := binary.LittleEndian.Uint64(data)
	switch {
	case data[8] != '{':
		return nil, errors.New("not a safetensors file, since no JSON header starts it; download it again")
	case length > uint64(len(data)-8):
		return nil, fmt.Errorf("the header ends early: %w", tensor.ErrCutShort)
	case length > maxHeader:
		return nil, fmt.Errorf("the header has %d bytes, above the limit of %d; the file is damaged", length, maxHeader)
	}
	start := 8 + int64(length)
	var header map[string]json.RawMessage
	if err := json.Unmarshal(data[8:start], &header); err != nil {
		return nil, fmt.Errorf("the header is damaged (%w); download the file again", err)
	}
	delete(header, "__metadata__")

	region := io.NewSectionReader(file, start, int64(len(data))-start)
	var tensors []tensor.Tensor
	for _, name := range slices.Sorted(maps.Keys(header)) {
		t, err := parseEntry(name, header[name], region)
		if err != nil {
			return nil, err
		}
		tensors = append(tensors, t)
	}
	return tensors, nil
}

func parseEntry(name string, text []byte, region *io.SectionReader) (tensor.Tensor, error) {
	var e entry
	if err := json.Unmarshal(text, &e); err != nil || e.Type == "" || len(e.Offsets) != 2 || e.Offsets[0] > e.Offsets[1] {
		return tensor.Tensor{}, fmt.Errorf("the header's entry for tensor %.80q is damaged; download the file again", name)
	}
	t := tensor.Tensor{Name: name, Type: e.Type, Shape: e.Shape}
	if e.Offsets[1] > uint64(region.Size()) {
		return t, fmt.Errorf("tensor %s runs past the end: %w", name, tensor.ErrCutShort)
	}
	size, err := t.Size()
	if err != nil {
		return t, err
	}
	if stored := e.Offsets[1] - e.Offsets[0]; size >= 0 && uint64(size) != stored {
		return t, fmt.Errorf("tensor %s has %d bytes, but %s of shape %v needs %d; the file is damaged", name, stored, t.Type, t.Shape, size)
	}
	return t, t.Locate(region, e.Offsets[0])
}

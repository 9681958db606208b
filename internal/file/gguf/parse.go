package gguf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/lockstep/lockstep/internal/file/tensor"
)

const (
	magic            = "GGUF"
	defaultAlignment = 32
	maxRank          = 4
	maxKeys          = 1 << 16
	maxArray         = 1 << 24 // elements of one metadata array
)

// The types of metadata values, in the format's order.
const (
	typeUint8 uint32 = iota
	typeInt8
	typeUint16
	typeInt16
	typeUint32
	typeInt32
	typeFloat32
	typeBool
	typeString
	typeArray
	typeUint64
	typeInt64
	typeFloat64
)

// parse lists one shard's tensors, which will read through file, and fills metadata.
func parse(data []byte, file io.ReaderAt, metadata Metadata) ([]tensor.Tensor, error) {
	d := &decoder{rest: data}
	tensors, offsets := d.header(metadata)
	if d.err != nil {
		return nil, d.err
	}

	alignment, err := metadata.alignment()
	if err != nil {
		return nil, err
	}
	start := roundUp(int64(len(data)-len(d.rest)), alignment)
	region := io.NewSectionReader(file, start, max(0, int64(len(data))-start))
	for i := range tensors {
		if err := tensors[i].Locate(region, offsets[i]); err != nil {
			return nil, err
		}
	}
	return tensors, nil
}

// HasHeader reports whether a file's first bytes hold its whole header, or show it to be a bad one.
func HasHeader(start []byte) bool {
	d := &decoder{rest: start}
	d.header(Metadata{})
	return !errors.Is(d.err, tensor.ErrCutShort)
}

func (d *decoder) header(metadata Metadata) (tensors []tensor.Tensor, offsets []uint64) {
	d.preamble()
	count, keys := d.count(24, tensor.MaxTensors), d.count(13, maxKeys)
	for i := 0; i < keys && d.err == nil; i++ {
		key := d.string()
		if metadata.Has(key) {
			d.fail(fmt.Errorf("metadata key %.80q appears twice; the file is damaged", key))
		}
		metadata[key] = d.value()
	}
	for i := 0; i < count && d.err == nil; i++ {
		tensors, offsets = append(tensors, d.tensor()), append(offsets, d.uint64())
	}
	return tensors, offsets
}

func (m Metadata) alignment() (int64, error) {
	alignment, err := Or(m.Int, "general.alignment", defaultAlignment)
	if err == nil && (alignment < 1 || alignment > 1<<30 || bits.OnesCount(uint(alignment)) != 1) {
		err = fmt.Errorf("general.alignment is %d, not a power of two; the file is damaged", alignment)
	}
	return int64(alignment), err
}

func roundUp(n, multiple int64) int64 { return (n + multiple - 1) / multiple * multiple }

// decoder reads a header. After its first failure it reads only zeros, so that
// callers need check err only once.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.rest, d.err = nil, err
	}
}

// take returns the next n bytes. Unless count has vouched for n, it is small.
func (d *decoder) take(n int) []byte {
	if n > len(d.rest) {
		d.fail(fmt.Errorf("the header ends early: %w", tensor.ErrCutShort))
		return make([]byte, n)
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) uint32() uint32 { return binary.LittleEndian.Uint32(d.take(4)) }
func (d *decoder) uint64() uint64 { return binary.LittleEndian.Uint64(d.take(8)) }

// preamble checks the magic and the version.
func (d *decoder) preamble() {
	if start := d.take(len(magic)); string(start) != magic {
		d.fail(fmt.Errorf("not a GGUF file (it starts with %q); name a .gguf file or a Hugging Face folder", start))
	}
	switch version := d.uint32(); {
	case version != 0 && version&0xFFFF == 0:
		d.fail(errors.New("this GGUF file is big-endian; use a little-endian one"))
	case version != 2 && version != 3:
		d.fail(fmt.Errorf("GGUF version %d is not supported; use a file of version 2 or 3", version))
	}
}

// count reads a number of items, each of which takes at least size bytes.
func (d *decoder) count(size, limit int) int {
	n := d.uint64()
	switch {
	case n > uint64(len(d.rest)/size):
		d.fail(fmt.Errorf("the header lists more than the file holds: %w", tensor.ErrCutShort))
	case n > uint64(limit):
		d.fail(fmt.Errorf("the header has a list of %d items, above the limit of %d; the file is damaged", n, limit))
	default:
		return int(n)
	}
	return 0
}

func (d *decoder) string() string { return string(d.take(d.count(1, 1<<28))) }

func (d *decoder) value() any {
	kind := d.uint32()
	array := kind == typeArray
	if array {
		kind = d.uint32()
	}
	switch kind {
	case typeUint8:
		return fixed[uint8](d, array)
	case typeInt8:
		return fixed[int8](d, array)
	case typeUint16:
		return fixed[uint16](d, array)
	case typeInt16:
		return fixed[int16](d, array)
	case typeUint32:
		return fixed[uint32](d, array)
	case typeInt32:
		return fixed[int32](d, array)
	case typeUint64:
		return fixed[uint64](d, array)
	case typeInt64:
		return fixed[int64](d, array)
	case typeFloat32:
		return fixed[float32](d, array)
	case typeFloat64:
		return fixed[float64](d, array)
	case typeBool:
		return fixed[bool](d, array)
	case typeString:
		if !array {
			return d.string()
		}
		values := make([]string, d.count(8, maxArray))
		for i := 0; i < len(values) && d.err == nil; i++ {
			values[i] = d.string()
		}
		return values
	case typeArray:
		d.fail(errors.New("the metadata has an array of arrays, which is not supported; convert the model again"))
	}
	d.fail(fmt.Errorf("the metadata has a value of unknown type %d; the file is damaged", kind))
	return nil
}

// fixed reads one value of a fixed size, or an array of them.
func fixed[T number | bool](d *decoder, array bool) any {
	n, size := 1, binary.Size(*new(T))
	if array {
		n = d.count(size, maxArray)
	}
	values := make([]T, n)
	if _, err := binary.Decode(d.take(n*size), binary.LittleEndian, values); err != nil {
		d.fail(err)
	}
	if array {
		return values
	}
	return values[0]
}

func (d *decoder) tensor() tensor.Tensor {
	t := tensor.Tensor{Name: d.string()}
	rank := d.uint32()
	if rank > maxRank {
		d.fail(fmt.Errorf("tensor %.80q has %d dimensions; the file is damaged", t.Name, rank))
		return t
	}
	for range rank {
		n := d.uint64()
		if n > math.MaxInt32 {
			d.fail(fmt.Errorf("tensor %.80q has a dimension of %d; the file is damaged", t.Name, n))
		}
		t.Shape = append(t.Shape, int(n))
	}
	slices.Reverse(t.Shape)
	t.Type = typeName(d.uint32())
	return t
}

package gguf

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/tensor"
)

// Write writes a version 3 file, with its keys in sorted order. Each tensor's
// Data is streamed, so a file may be far larger than memory.
func Write(w io.Writer, metadata Metadata, tensors []tensor.Tensor) error {
	alignment, err := metadata.alignment()
	if err != nil {
		return err
	}
	header, err := encodeHeader(metadata, tensors, alignment)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // keeps its first error for Flush
	pad := func(written int64) { _, _ = out.Write(make([]byte, roundUp(written, alignment)-written)) }
	_, _ = out.Write(header)
	pad(int64(len(header)))
	buffer := make([]byte, 1<<20)
	for _, t := range tensors {
		for at := int64(0); at < t.Data.Size(); at += int64(len(buffer)) {
			piece := buffer[:min(int64(len(buffer)), t.Data.Size()-at)]
			if n, err := t.Data.ReadAt(piece, at); n < len(piece) {
				return fmt.Errorf("tensor %s: %w", t.Name, err)
			}
			if _, err := out.Write(piece); err != nil {
				return err
			}
		}
		pad(t.Data.Size())
	}
	return out.Flush()
}

// WriteFile writes the file at path, and returns its name. With more than one
// shard it deals the tensors out evenly to files named like
// model-00001-of-00003.gguf, and returns their names. A failure leaves no file.
func WriteFile(path string, metadata Metadata, tensors []tensor.Tensor, shards int) ([]string, error) {
	paths := []string{path}
	if shards > 1 {
		paths = tensor.Shards(fmt.Sprintf("%s-00001-of-%05d.gguf", strings.TrimSuffix(path, ".gguf"), shards))
	}
	for i, path := range paths {
		header := Metadata{}
		if i == 0 {
			maps.Copy(header, metadata)
		}
		if shards > 1 {
			header[keyShard], header[keyShards], header[keyTensors] = uint16(i), uint16(shards), int32(len(tensors))
		}
		share := tensors[i*len(tensors)/len(paths) : (i+1)*len(tensors)/len(paths)]
		if err := writeShard(path, header, share); err != nil {
			for _, written := range paths[:i] {
				os.Remove(written)
			}
			return nil, err
		}
	}
	return paths, nil
}

func writeShard(path string, metadata Metadata, tensors []tensor.Tensor) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err := errors.Join(Write(file, metadata, tensors), file.Close()); err != nil {
		os.Remove(path)
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

var le = binary.LittleEndian

func encodeHeader(metadata Metadata, tensors []tensor.Tensor, alignment int64) (_ []byte, err error) {
	b := le.AppendUint32([]byte(magic), 3)
	b = le.AppendUint64(b, uint64(len(tensors)))
	b = le.AppendUint64(b, uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if b, err = appendValue(appendString(b, key), metadata[key]); err != nil {
			return nil, fmt.Errorf("metadata key %s: %w", key, err)
		}
	}
	var offset int64
	for _, t := range tensors {
		id, err := typeID(t.Type)
		if err != nil {
			return nil, err
		}
		size, err := t.Size()
		if err != nil {
			return nil, err
		}
		if size >= 0 && size != t.Data.Size() {
			return nil, fmt.Errorf("tensor %s has %d bytes of data, but its shape needs %d", t.Name, t.Data.Size(), size)
		}
		b = le.AppendUint32(appendString(b, t.Name), uint32(len(t.Shape)))
		for _, n := range slices.Backward(t.Shape) {
			b = le.AppendUint64(b, uint64(n))
		}
		b = le.AppendUint64(le.AppendUint32(b, id), uint64(offset))
		offset += roundUp(t.Data.Size(), alignment)
	}
	return b, nil
}

func appendString(b []byte, s string) []byte { return append(le.AppendUint64(b, uint64(len(s))), s...) }

var valueTypes = map[reflect.Kind]uint32{
	reflect.Uint8: typeUint8, reflect.Int8: typeInt8, reflect.Uint16: typeUint16, reflect.Int16: typeInt16,
	reflect.Uint32: typeUint32, reflect.Int32: typeInt32, reflect.Uint64: typeUint64, reflect.Int64: typeInt64,
	reflect.Float32: typeFloat32, reflect.Float64: typeFloat64, reflect.Bool: typeBool, reflect.String: typeString,
}

func appendValue(b []byte, value any) ([]byte, error) {
	v := reflect.ValueOf(value)
	kind := v.Kind()
	if kind == reflect.Slice {
		b, kind = le.AppendUint32(b, typeArray), v.Type().Elem().Kind()
	}
	id, ok := valueTypes[kind]
	if !ok {
		return nil, fmt.Errorf("GGUF has no type for %T", value)
	}
	b = le.AppendUint32(b, id)
	if v.Kind() == reflect.Slice {
		b = le.AppendUint64(b, uint64(v.Len()))
	}
	switch value := value.(type) {
	case string:
		return appendString(b, value), nil
	case []string:
		for _, s := range value {
			b = appendString(b, s)
		}
		return b, nil
	}
	return binary.Append(b, le, value)
}

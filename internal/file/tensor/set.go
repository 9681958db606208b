package tensor

import (
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

// MaxTensors is the most tensors that one file may hold.
const MaxTensors = 1 << 16

// maxSharing bounds how many times over a file's tensors may cover it. Tied
// weights share bytes, but a small file must not pose as a huge model.
const maxSharing = 8

// Set is the tensors of one file, or of several shards. The zero Set is empty.
type Set struct {
	Tensors []Tensor // in the order of the files

	index map[string]int
	files []*mapped.File
}

// A Parser lists the tensors of a file, given all its bytes. It must not keep
// data: the tensors read through file.
type Parser func(data []byte, file *mapped.File) ([]Tensor, error)

// Add opens the file at path and adds its tensors. The caller closes the set
// whether or not Add succeeds.
func (s *Set) Add(path string, parse Parser) error {
	file, err := mapped.Open(path)
	if err != nil {
		return err
	}
	s.files = append(s.files, file)

	var start string
	var tensors []Tensor
	err = file.View(func(data []byte) (err error) {
		start = string(data[:min(len(data), 256)])
		tensors, err = parse(data, file)
		return err
	})
	if err == nil {
		err = s.insert(path, tensors, file.Size())
	}
	if err == nil {
		return nil
	}
	if placeholder := textfile.Placeholder(path, start); placeholder != nil {
		return placeholder
	}
	return fmt.Errorf("%s: %w", path, err)
}

func (s *Set) insert(path string, tensors []Tensor, fileSize int64) error {
	if len(tensors) > MaxTensors {
		return fmt.Errorf("it has %d tensors, above the limit of %d; the file is damaged", len(tensors), MaxTensors)
	}
	if s.index == nil {
		s.index = make(map[string]int, len(tensors))
	}
	room := maxSharing * fileSize
	for _, t := range tensors {
		if earlier, ok := s.Find(t.Name); ok {
			return fmt.Errorf("tensor %s appears twice, first in %s; convert the model again", t.Name, earlier.Path)
		}
		if t.Data != nil {
			if room -= t.Data.Size(); room < 0 {
				return errors.New("its tensors overlap, claiming far more bytes than it has; the file is damaged")
			}
		}
		t.Path = path
		s.index[t.Name] = len(s.Tensors)
		s.Tensors = append(s.Tensors, t)
	}
	return nil
}

// Find returns the tensor of the given name.
func (s *Set) Find(name string) (Tensor, bool) {
	i, ok := s.index[name]
	if !ok {
		return Tensor{}, false
	}
	return s.Tensors[i], true
}

// Has reports whether the set has a tensor of the given name.
func (s *Set) Has(name string) bool {
	_, ok := s.index[name]
	return ok
}

// Changed returns the path of a file that has been written to since it was added, if there is one.
func (s *Set) Changed() string {
	for _, file := range s.files {
		if file.Changed() {
			return file.Name()
		}
	}
	return ""
}

// Close releases the files, after which the tensors cannot be read.
func (s *Set) Close() error {
	var err error
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	s.files = nil
	return err
}

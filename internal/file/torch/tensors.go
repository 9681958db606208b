package torch

import (
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/internal/file/mapped"
	"github.com/lockstep/lockstep/internal/file/tensor"
)

// maxName bounds a tensor's name, and with it the depth of nesting.
const maxName = 512

// unwrap finds the weights in a training checkpoint, which keeps them beside
// such things as the optimizer's state.
func unwrap(root any) any {
	if checkpoint, ok := root.(*dict); ok {
		for _, key := range []string{"state_dict", "model_state_dict", "model", "module"} {
			if weights, ok := checkpoint.get(key).(*dict); ok {
				return weights
			}
		}
	}
	return root
}

// walker collects the tensors in a tree of dicts and lists.
type walker struct {
	file     *mapped.File
	storages map[string]span
	seen     map[any]bool // containers; a pickle can make them contain each other
	tensors  []tensor.Tensor
}

func (w *walker) walk(name string, value any) error {
	switch value := value.(type) {
	case *view:
		return w.add(name, value)
	case *list:
		if w.enter(value) {
			for i, item := range value.items {
				if err := w.child(name, int64(i), item); err != nil {
					return err
				}
			}
		}
	case *dict:
		if w.enter(value) {
			for i := 0; i+1 < len(value.items); i += 2 {
				if err := w.child(name, value.items[i], value.items[i+1]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// enter reports whether this is the first visit to a container.
func (w *walker) enter(container any) bool {
	first := !w.seen[container]
	w.seen[container] = true
	return first
}

func (w *walker) child(parent string, key, value any) error {
	name, _ := key.(string)
	if number, ok := key.(int64); ok {
		name = strconv.FormatInt(number, 10)
	}
	if name == "" || len(parent)+len(name) > maxName {
		return nil
	}
	if parent != "" {
		name = parent + "." + name
	}
	return w.walk(name, value)
}

func (w *walker) add(name string, v *view) error {
	if len(w.tensors) == tensor.MaxTensors {
		return fmt.Errorf("it has over %d tensors, the limit; save only the model's state_dict()", tensor.MaxTensors)
	}
	t := tensor.Tensor{Name: name, Type: v.element.name, Shape: v.shape}
	size, err := t.Size()
	if err != nil {
		return err
	}
	at, ok := w.storages[v.key]
	if !ok {
		return fmt.Errorf("tensor %s has no data: %w", name, tensor.ErrCutShort)
	}
	if size >= 0 {
		if size > 0 && (size > at.size || !v.within(at.size/int64(v.element.size))) {
			return fmt.Errorf("tensor %s, of shape %v, is larger than its storage; save it with .contiguous(), or download the file again", name, v.shape)
		}
		start := at.offset + v.offset*int64(v.element.size)
		t.Data = io.NewSectionReader(w.file, start, size)
		if !v.contiguous() {
			t.Data = io.NewSectionReader(strided{w.file, start, v}, 0, size)
		}
	}
	w.tensors = append(w.tensors, t)
	return nil
}

// within reports whether a view that is not empty stays inside a storage of the given length.
func (v *view) within(length int64) bool {
	last := v.offset
	for i := 0; i < len(v.shape) && last < length; i++ {
		last += int64(v.shape[i]-1) * int64(v.stride[i])
	}
	return last < length
}

func (v *view) contiguous() bool {
	expected := 1
	for i, n := range slices.Backward(v.shape) {
		if n > 1 && v.stride[i] != expected {
			return false
		}
		expected *= n
	}
	return true
}

// strided presents a view that is not contiguous, such as a transposed matrix, in row order.
type strided struct {
	file  *mapped.File
	start int64
	*view
}

// ReadAt is called only within the view's size.
func (s strided) ReadAt(dst []byte, offset int64) (n int, err error) {
	size := int64(s.element.size)
	err = s.file.View(func(data []byte) error {
		for n < len(dst) {
			at := offset + int64(n)
			element := data[s.start+s.position(at/size)*size:][:size]
			n += copy(dst[n:], element[at%size:])
		}
		return nil
	})
	return n, err
}

// position finds the element that comes index-th in row order.
func (v *view) position(index int64) (position int64) {
	for i, n := range slices.Backward(v.shape) {
		position += index % int64(n) * int64(v.stride[i])
		index /= int64(n)
	}
	return position
}

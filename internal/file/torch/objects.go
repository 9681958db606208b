package torch

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

const maxRank = 8

// element is the type of a storage's contents.
type element struct {
	name string // as safetensors spells it
	size int
}

var storageClasses = map[global]element{
	"torch.FloatStorage": {"F32", 4}, "torch.HalfStorage": {"F16", 2}, "torch.BFloat16Storage": {"BF16", 2},
	"torch.DoubleStorage": {"F64", 8}, "torch.LongStorage": {"I64", 8}, "torch.IntStorage": {"I32", 4},
	"torch.ShortStorage": {"I16", 2}, "torch.CharStorage": {"I8", 1}, "torch.ByteStorage": {"U8", 1},
	"torch.BoolStorage": {"BOOL", 1}, "torch.ComplexFloatStorage": {"C64", 8}, "torch.ComplexDoubleStorage": {"C128", 16},
	"torch.storage.UntypedStorage": {"U8", 1},
}

// storage is a flat array that the file keeps outside its pickle.
type storage struct {
	key     string
	element element
}

// view is a tensor: a window on a storage. Its numbers count elements.
type view struct {
	storage
	offset        int64
	shape, stride []int
}

// storage resolves a persistent id: ("storage", class, key, device, length).
func (u *unpickler) storage(id tuple) any {
	if len(id) < 5 {
		return opaque{}
	}
	class, _ := id[1].(global)
	key, _ := id[2].(string)
	element, known := storageClasses[class]
	switch {
	case !known:
		u.fail(fmt.Errorf("it has a storage of type %.80s, which is not supported; save the weights as float32, float16 or bfloat16", class))
	case len(key) > maxName:
		u.fail(damaged("an overlong storage key"))
	case len(id) > 5 && id[5] != nil:
		u.fail(errors.New("it has a storage view, from before PyTorch 0.4; load the file and save it again"))
	}
	u.storages[key] = storage{key, element}
	return u.storages[key]
}

// call gives the meaning of the few Python calls that a state dict is made of.
func (u *unpickler) call(callee global, args tuple) any {
	if callee == "torch._tensor._rebuild_from_type_v2" && len(args) > 2 { // a subclass: (function, class, arguments, state)
		callee, _ = args[0].(global)
		args, _ = args[2].(tuple)
	}
	switch callee {
	case "collections.OrderedDict", "collections.defaultdict":
		return &dict{}
	case "torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state":
		if len(args) > 0 {
			return args[0]
		}
	case "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2":
		return u.view(args)
	case "torch._utils._rebuild_tensor_v3": // for newer types, such as float8, which it names apart
		v := u.view(args)
		if len(args) > 6 {
			if name, _ := args[6].(global); strings.HasPrefix(string(name), "torch.") {
				v.element.name = string(name)
			}
		}
		return v
	}
	return opaque{}
}

// view reads (storage, offset, shape, stride, ...).
func (u *unpickler) view(args tuple) *view {
	if len(args) >= 4 {
		s, isStorage := args[0].(storage)
		offset, isOffset := args[1].(int64)
		shape, isShape := counts(args[2])
		stride, isStride := counts(args[3])
		if isStorage && isOffset && isShape && isStride && offset >= 0 && len(shape) == len(stride) {
			return &view{s, offset, shape, stride}
		}
	}
	u.fail(damaged("a tensor with impossible arguments"))
	return &view{}
}

// counts converts a short tuple of numbers that are not negative.
func counts(value any) ([]int, bool) {
	items, ok := value.(tuple)
	if !ok || len(items) > maxRank {
		return nil, false
	}
	numbers := make([]int, len(items))
	for i, item := range items {
		n, ok := item.(int64)
		if !ok || n < 0 || n > math.MaxInt32 {
			return nil, false
		}
		numbers[i] = int(n)
	}
	return numbers, true
}

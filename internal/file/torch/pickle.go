package torch

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/lockstep/lockstep/internal/file/tensor"
)

// maxSteps bounds the opcodes in a file, and so the memory that reading it
// takes. A tensor needs about 35.
const maxSteps = 1 << 21

// A pickled value is nil, a bool, an int64, a string, or one of these types, or
// a storage or a view.
type (
	tuple  []any
	list   struct{ items []any }
	dict   struct{ items []any } // keys and values in turn
	global string                // the name of a Python function or class, never called
	opaque struct{}              // anything that cannot lead to a tensor
)

func (d *dict) get(key string) any {
	for i := 0; i+1 < len(d.items); i += 2 {
		if name, ok := d.items[i].(string); ok && name == key {
			return d.items[i+1]
		}
	}
	return nil
}

// unpickler runs the binary pickle protocols, 2 to 5. After its first failure
// it reads only zeros and nils, so that only load need check err.
type unpickler struct {
	rest     []byte
	stack    []any
	marks    []int
	memo     map[uint64]any
	storages map[string]storage // those named so far, by key
	steps    int
	err      error
}

func newUnpickler(data []byte) *unpickler {
	return &unpickler{rest: data, storages: map[string]storage{}}
}

// load reads the next pickle.
func (u *unpickler) load() (any, error) {
	u.stack, u.marks, u.memo = nil, nil, map[uint64]any{}
	for u.err == nil {
		if u.steps++; u.steps > maxSteps {
			return nil, fmt.Errorf("its pickle has over %d steps, the limit; save only the model's state_dict()", maxSteps)
		}
		op := byte(u.number(1))
		if op == '.' { // STOP
			value := u.pop()
			return value, u.err
		}
		if value, ok := u.literal(op); ok {
			u.push(value)
		} else if !u.container(op) && !u.object(op) && !u.bookkeeping(op) {
			u.fail(damaged(fmt.Sprintf("unknown opcode 0x%02x", op)))
		}
	}
	return nil, u.err
}

// literal reads the opcodes that carry a value of their own.
func (u *unpickler) literal(op byte) (any, bool) {
	switch op {
	case 'N': // NONE
		return nil, true
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		return op == 0x88, true
	case 'K': // BININT1
		return int64(u.number(1)), true
	case 'M': // BININT2
		return int64(u.number(2)), true
	case 'J': // BININT
		return int64(int32(u.number(4))), true
	case 0x8a: // LONG1
		return long(u.take(u.number(1))), true
	case 0x8b: // LONG4
		return long(u.take(u.number(4))), true
	case 'G': // BINFLOAT
		u.take(8)
		return opaque{}, true
	case 'U', 'C', 0x8c: // SHORT_BINSTRING, SHORT_BINBYTES, SHORT_BINUNICODE
		return string(u.take(u.number(1))), true
	case 'T', 'B', 'X': // BINSTRING, BINBYTES, BINUNICODE
		return string(u.take(u.number(4))), true
	case 0x8d, 0x8e, 0x96: // BINUNICODE8, BINBYTES8, BYTEARRAY8
		return string(u.take(u.number(8))), true
	case 'c': // GLOBAL
		return global(u.line() + "." + u.line()), true
	}
	return nil, false
}

// container runs the opcodes that make and fill tuples, lists, dicts and sets.
func (u *unpickler) container(op byte) bool {
	switch op {
	case ')': // EMPTY_TUPLE
		u.push(tuple{})
	case 0x85, 0x86, 0x87: // TUPLE1 to TUPLE3
		u.push(u.popLast(int(op - 0x84)))
	case 't': // TUPLE
		u.push(u.popMarked())
	case ']', 0x8f: // EMPTY_LIST, EMPTY_SET
		u.push(&list{})
	case 'l', 0x91: // LIST, FROZENSET
		u.push(&list{u.popMarked()})
	case '}': // EMPTY_DICT
		u.push(&dict{})
	case 'd': // DICT
		u.push(&dict{u.popMarked()})
	case 'a': // APPEND
		u.extend(u.popLast(1))
	case 's': // SETITEM
		u.extend(u.popLast(2))
	case 'e', 'u', 0x90: // APPENDS, SETITEMS, ADDITEMS
		u.extend(u.popMarked())
	default:
		return false
	}
	return true
}

// object stands in for the opcodes that would make Python import or call something.
func (u *unpickler) object(op byte) bool {
	switch op {
	case 0x93: // STACK_GLOBAL
		name, _ := u.pop().(string)
		module, _ := u.pop().(string)
		u.push(global(module[:min(len(module), 64)] + "." + name[:min(len(name), 64)]))
	case 'R': // REDUCE
		args, _ := u.pop().(tuple)
		callee, _ := u.pop().(global)
		u.push(u.call(callee, args))
	case 0x81: // NEWOBJ
		u.popLast(2)
		u.push(opaque{})
	case 0x92: // NEWOBJ_EX
		u.popLast(3)
		u.push(opaque{})
	case 'b': // BUILD sets attributes, which hold no weights
		u.pop()
	case 'Q': // BINPERSID
		id, _ := u.pop().(tuple)
		u.push(u.storage(id))
	default:
		return false
	}
	return true
}

// bookkeeping runs the opcodes for framing, the stack and the memo.
func (u *unpickler) bookkeeping(op byte) bool {
	switch op {
	case 0x80: // PROTO
		u.take(1)
	case 0x95: // FRAME
		u.take(8)
	case '(': // MARK
		u.marks = append(u.marks, len(u.stack))
	case '0': // POP
		u.pop()
	case '1': // POP_MARK
		u.popMarked()
	case '2': // DUP
		u.push(u.top())
	case 'q': // BINPUT
		u.memo[u.number(1)] = u.top()
	case 'r': // LONG_BINPUT
		u.memo[u.number(4)] = u.top()
	case 0x94: // MEMOIZE
		u.memo[uint64(len(u.memo))] = u.top()
	case 'h': // BINGET
		u.push(u.memo[u.number(1)])
	case 'j': // LONG_BINGET
		u.push(u.memo[u.number(4)])
	default:
		return false
	}
	return true
}

func (u *unpickler) fail(err error) {
	if u.err == nil {
		u.rest, u.err = nil, err
	}
}

func (u *unpickler) take(n uint64) []byte {
	if n > uint64(len(u.rest)) {
		u.fail(fmt.Errorf("its pickle ends early: %w", tensor.ErrCutShort))
		return nil
	}
	taken := u.rest[:n]
	u.rest = u.rest[n:]
	return taken
}

// number reads an unsigned number of up to eight bytes.
func (u *unpickler) number(size uint64) uint64 {
	var padded [8]byte
	copy(padded[:], u.take(size))
	return binary.LittleEndian.Uint64(padded[:])
}

func (u *unpickler) line() string {
	line, _, _ := bytes.Cut(u.rest, []byte("\n"))
	u.take(uint64(len(line)) + 1)
	return string(line)
}

// long decodes an integer in two's complement, if it fits.
func long(digits []byte) any {
	if len(digits) > 8 {
		return opaque{}
	}
	var padded [8]byte
	copy(padded[8-len(digits):], digits)
	return int64(binary.LittleEndian.Uint64(padded[:])) >> (64 - 8*len(digits))
}

func (u *unpickler) push(value any) { u.stack = append(u.stack, value) }

func (u *unpickler) top() any {
	if len(u.stack) == 0 {
		u.fail(damaged("an empty stack"))
		return nil
	}
	return u.stack[len(u.stack)-1]
}

func (u *unpickler) pop() any {
	value := u.top()
	u.stack = u.stack[:max(0, len(u.stack)-1)]
	return value
}

func (u *unpickler) popLast(n int) tuple {
	if n < 0 || n > len(u.stack) {
		u.fail(damaged("too few values on the stack"))
		return nil
	}
	keep := len(u.stack) - n
	items := append(tuple{}, u.stack[keep:]...)
	u.stack = u.stack[:keep]
	return items
}

func (u *unpickler) popMarked() tuple {
	if len(u.marks) == 0 {
		u.fail(damaged("no mark"))
		return nil
	}
	mark := u.marks[len(u.marks)-1]
	u.marks = u.marks[:len(u.marks)-1]
	return u.popLast(len(u.stack) - mark)
}

// extend adds items to the container on top of the stack.
func (u *unpickler) extend(items tuple) {
	switch target := u.top().(type) {
	case *list:
		target.items = append(target.items, items...)
	case *dict:
		target.items = append(target.items, items...)
	}
}

package ref

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
)

// tensorsIn finds every field of type Tensor, however deep.
func tensorsIn(v reflect.Value) (all []*Tensor) {
	switch {
	case v.Type() == reflect.TypeFor[Tensor]():
		return []*Tensor{v.Addr().Interface().(*Tensor)}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			all = append(all, tensorsIn(v.Field(i))...)
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			all = append(all, tensorsIn(v.Index(i))...)
		}
	}
	return all
}

func TestAClonesNeedsReachEachTensorAndLeaveTheOpAlone(t *testing.T) {
	for _, op := range []Op{
		&Input{}, &Embed{}, &Recall{}, &Norm{}, &Multiply{Products: make([]Product, 2)}, &Rotate{}, &Attend{}, &Gate{}, &Experts{}, &Slice{},
		&Join{Parts: make([]Tensor, 2)}, &Gather{}, &Keep{}, &Output{},
	} {
		clone := op.Clone()
		require.Equal(t, op, clone)
		reads, writes := clone.Needs().Tensors()
		for _, tensor := range append(reads, writes...) {
			*tensor++
		}
		for op, want := range map[Op]Tensor{op: None, clone: 1} {
			for _, tensor := range tensorsIn(reflect.ValueOf(op).Elem()) {
				require.Equal(t, want, *tensor, "%T", op)
			}
		}
	}
}

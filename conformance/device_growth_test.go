package conformance

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend/device"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// The sequence's pages lie ever further into the cache, so each pass attends to cells that a growth has moved.
func TestDeviceCacheKeepsItsCellsAsItGrows(t *testing.T) {
	const heads, headDim, rows = 3, 6, ref.PageSize / 2
	growing := func() testCase {
		n := newNoise(1)
		p := &ref.Program{Cache: &ref.Cache{Layers: slices.Repeat([]model.State{{KVHeads: heads, HeadDim: headDim}}, 2), Pages: 400, MinPages: 1}, MaxRows: rows, MaxGathered: 1}
		x := p.Input(ref.Shape{Width: heads * headDim})
		for layer := range 2 {
			x = p.Attend(ref.Attend{Query: p.Rotate(ref.Rotate{Layer: layer, Query: x, Key: x, Value: x, Rope: model.Rope{Base: 100}}), Layer: layer})
		}
		p.Output(x)
		c, pages := testCase{programs: []*ref.Program{p}}, []int32{63, 64, 2, 250, 399}
		for i := range 2 * len(pages) {
			batch := ref.Batch{Sequences: [][]int32{pages[:i/2+1]}}
			for row := range rows {
				batch.Rows = append(batch.Rows, ref.Row{Position: int32(i*rows + row)})
			}
			if i == 5 {
				batch.Moves = []ref.Move{{From: 63 * ref.PageSize, To: 120 * ref.PageSize}, {From: 120 * ref.PageSize, To: 2 * ref.PageSize}}
			}
			batch.Inputs = []ref.Values{{Data: n.vector(rows*heads*headDim, 0, 1), Width: heads * headDim, Stride: heads * headDim}}
			c.passes = append(c.passes, pass{program: p, batch: batch})
		}
		return c
	}
	eachAPI(t, func(t *testing.T, api string) {
		for _, limits := range []string{"", "max-alloc=1MiB"} {
			rig := newGPURig(t, limits).alter(soil)
			rig.Unchecked = true
			rig.use(t, device.Settings{Device: api}, func(backend ref.Backend) { require.NoError(t, growing().compare(backend)) })
		}
	})
}

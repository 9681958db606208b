package single

import (
	"fmt"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/kernels/gpu"
	"github.com/lockstep/lockstep/ref"
)

// Tiling is one way to deal a product out among threads. All give the same bits.
type Tiling struct {
	Matrix  bool // on the matrix unit
	Normed  bool // with the norm before it in the same dispatch, for one row
	Seated  bool // compiled as for experts, whatever the product
	Threads int  // in a work-group
	Lanes   int  // parts of that, which take a span each
	Rows    int  // of a matrix, for a work-group
	Tokens  int  // rows of the batch that share a read of the weights
	Unroll  int  // chunks whose loads are in flight together
}

func (t Tiling) String() string {
	unit := "dot"
	if t.Matrix {
		unit = "matrix"
	} else if t.Normed {
		unit = "norm and dot"
	}
	return fmt.Sprintf("%s %d×%d, %d threads in %d lanes, unroll %d", unit, t.Rows, t.Tokens, t.Threads, t.Lanes, t.Unroll)
}

// launch fills in the tiling's constants. The norm matters only to one that is Normed.
func (t Tiling) launch(k gpu.Multiply, n norming, groups int) kernel.Launch {
	k.Threads, k.Lanes, k.GroupRows, k.Tokens, k.Unroll = t.Threads, t.Lanes, t.Rows, t.Tokens, t.Unroll
	switch {
	case t.Matrix:
		return gpu.MultiplyMatrix(k).Launch(groups)
	case !t.Normed:
		return k.Launch(groups)
	}
	return gpu.NormMultiply{
		Weights: k.Weights, Scratch: k.Scratch, Vectors: k.Vectors, Target: k.Target,
		Threads: k.Threads, Formats: k.Formats, Tokens: k.Tokens, GroupRows: k.GroupRows, Lanes: k.Lanes, Unroll: k.Unroll,
		Whole: k.Whole, NativeHalves: k.NativeHalves, Cap: k.Cap, Spans: spansOf(k.Cols), NormAhead: n.ahead,
		Count: k.Count, Cols: k.Cols, Start: k.Start, Format: k.Format, Rows: k.Rows, Matrix: k.Matrix, Out: k.Out, Stride: k.Stride,
		Bias: k.Bias, Residual: k.Residual, FirstTile: k.FirstTile, X: n.x, Normed: n.out,
	}.Launch(groups)
}

// norming is what NormMultiply takes beyond Multiply's arguments.
type norming struct{ x, out, ahead int }

func (t Tiling) fits(limits driver.Limits, cols int) bool {
	local := 4 * t.launch(gpu.Multiply{Cols: cols}, norming{}, 1).Variant.LocalWords
	return t.Threads <= limits.GroupSize && local <= limits.LocalMemory && (limits.Matrix || !t.Matrix)
}

// BatchSizes are those for which a tiling is chosen. A batch takes the first
// that holds it, or else the last.
var BatchSizes = [...]int{1, 2, 4, 8, 16, decodingRows, 64, 256}

const decodingRows = 32 // a larger batch is a prompt

func sizeOf(count int) (size int) {
	for size < len(BatchSizes)-1 && BatchSizes[size] < count {
		size++
	}
	return size
}

// plainTiling needs nothing beyond what every device has. A software driver gets
// few, and none unrolled, since compiling is what takes its time.
func plainTiling(kind driver.Kind, count int) Tiling {
	t := Tiling{Threads: kernel.GroupSize, Lanes: kernel.GroupSize / kernel.Tile, Rows: kernel.Tile, Tokens: min(count, kernel.TokenTile), Unroll: 2}
	if count > decodingRows {
		t.Lanes, t.Rows, t.Tokens = 1, 2*kernel.GroupSize, kernel.TokenTile
	}
	if kind == driver.Software {
		if t.Unroll = 1; count > 1 {
			t.Tokens = kernel.TokenTile
		}
	}
	return t
}

func spansOf(cols int) int { return over(cols, ref.MatrixSpan) }

package conformance

import (
	"math"
	"math/rand/v2"
	"slices"

	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// noise makes the bulk of a case's numbers from one seed, the same on every
// machine. rapid draws only what is worth shrinking.
type noise struct{ *rand.Rand }

func newNoise(seed uint64) noise { return noise{rand.New(rand.NewPCG(seed, 0))} }

func drawNoise(t *rapid.T) noise { return newNoise(rapid.Uint64().Draw(t, "seed")) }

// uniform is between −2^exponent and 2^exponent.
func (n noise) uniform(exponent int) float32 {
	return ref.Tame(float32(math.Ldexp(float64(int32(n.Uint32())), exponent-31)))
}

// vector has values up to 2^exponent in size, around centre.
func (n noise) vector(size int, centre float32, exponent int) []float32 {
	v := make([]float32, size)
	for i := range v {
		v[i] = centre + n.uniform(exponent)
	}
	return v
}

// values makes rows that are mostly ordinary, and otherwise at the edges of the
// arithmetic.
func (n noise) values(rows, width int) ref.Values {
	v := ref.NewValues(rows, width)
	for r := range rows {
		row, kind, exponent := v.Row(r), n.IntN(12), n.IntN(88)-44
		for i := range row {
			switch kind {
			case 0: // all tiny, or all huge
				row[i] = n.uniform(exponent)
			case 1: // every size
				row[i] = n.uniform(n.IntN(88) - 44)
			case 2: // blocks of zeros
				row[i] = n.uniform(0) * float32(i/32%2)
			case 3: // every code at its limit
				row[i] = float32(exponent&2 - 1)
			case 4: // halfway between codes
				row[i] = float32(n.IntN(509)-254) / 2
			default:
				row[i] = n.uniform(kind % 4)
			}
			row[i] = ref.Tame(row[i])
		}
	}
	return v
}

// matrix has weights that keep a vector's size, times 2^exponent.
func (n noise) matrix(format quant.Format, rows, cols, exponent int) *model.Matrix {
	data := make([]byte, rows*format.Bytes(cols))
	format.Random(data, n.Uint64(), float32(math.Ldexp(1/math.Sqrt(float64(cols)), exponent)))
	return model.InMemory("random", format, rows, cols, data)
}

// extremeMatrix has every code and scale at one end of its range, where 16-bit
// sums saturate: −128 in Q8_0, for one.
func (n noise) extremeMatrix(format quant.Format, rows, cols int) *model.Matrix {
	data := make([]byte, rows*format.Bytes(cols))
	for row := range slices.Chunk(data, format.Bytes(cols)) {
		fill := []byte{0x00, 0x7f, 0x80, 0xff}[n.IntN(4)]
		for i := range row {
			row[i] = fill
		}
		for block := range slices.Chunk(row, format.Traits().Bytes) {
			format.SetScales(block, n.uniform(-4), n.uniform(-4))
		}
	}
	return model.InMemory("extreme", format, rows, cols, data)
}

// rows makes a batch's rows, some of which want logits.
func (n noise) rows(count int) []ref.Row {
	rows := make([]ref.Row, count)
	for i := range rows {
		rows[i].Logits = n.IntN(3) > 0
	}
	return rows
}

// drawFormat picks a format that can hold rows of cols weights.
func drawFormat(t *rapid.T, cols int) quant.Format {
	fitting := slices.DeleteFunc(slices.Clone(quant.All), func(f quant.Format) bool { return cols%f.BlockSize() != 0 })
	return fitting[rapid.Uint64().Draw(t, "format")*0x9e3779b97f4a7c15>>32%uint64(len(fitting))]
}

// drawWidth picks a row's length: whole blocks of either size, or neither.
func drawWidth(t *rapid.T) int {
	unit := rapid.SampledFrom([]int{256, 32, 256, 1}).Draw(t, "unit")
	return unit * rapid.IntRange(1, 800/unit).Draw(t, "units")
}

package head

import (
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// codebook reads on the host a table with a short vector for each token. It serves one goroutine.
type codebook struct {
	table *model.Matrix
	bytes []byte
	code  []float32
}

// row returns a token's vector, which holds until the next call. One beyond the table has zeros.
func (c *codebook) row(token int32) ([]float32, error) {
	if c.code == nil {
		c.bytes, c.code = make([]byte, c.table.RowBytes()), make([]float32, c.table.Cols)
	}
	if int(token) >= c.table.Rows {
		clear(c.code)
		return c.code, nil
	}
	return c.code, ref.EmbedRow(c.code, c.table, token, c.bytes)
}

// dot sums over the length of a. It rounds each product, so that no host fuses it with the sum.
func dot(a, b []float32) (sum float32) {
	for i, x := range a {
		sum += float32(x * b[i])
	}
	return sum
}

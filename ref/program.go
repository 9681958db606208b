package ref

import (
	"cmp"

	"github.com/lockstep/lockstep/internal/model"
)

// Tensor is a handle to one float32 vector for each row of a batch.
type Tensor int

// None stands for an operand that is left out.
const None Tensor = 0

// Shape describes a tensor.
type Shape struct {
	Width    int
	Gathered bool // it has only the rows that want logits
}

// Program is a recorded pass. Its methods append ops and compute nothing, so a
// backend sees the whole pass, and its memory, before it allocates anything.
//
// Embed, Recall, Rotate, Attend, Convolve, Delta and Keep work on every row, so
// they take no gathered tensor.
type Program struct {
	Cache       *Cache // nil for a program without attention
	MaxRows     int    // in a batch
	MaxGathered int    // rows that want logits, in a batch

	Ops    []Op
	Shapes []Shape // by Tensor
	inputs int
}

// New returns a tensor that no op writes yet.
func (p *Program) New(shape Shape) Tensor {
	if len(p.Shapes) == 0 {
		p.Shapes = append(p.Shapes, Shape{}) // None
	}
	p.Shapes = append(p.Shapes, shape)
	return Tensor(len(p.Shapes) - 1)
}

// Capacity is the most rows that a tensor of this shape holds.
func (p *Program) Capacity(shape Shape) int {
	if shape.Gathered {
		return p.MaxGathered
	}
	return p.MaxRows
}

func (p *Program) record(op Op, out Tensor) Tensor {
	p.Ops = append(p.Ops, op)
	return out
}

// Input records an [Input].
func (p *Program) Input(shape Shape) Tensor {
	out := p.New(shape)
	p.inputs++
	return p.record(&Input{out, p.inputs - 1}, out)
}

// Embed records an [Embed].
func (p *Program) Embed(table *model.Matrix) Tensor {
	out := p.New(Shape{Width: table.Cols})
	return p.record(&Embed{out, table}, out)
}

// Recall records a [Recall].
func (p *Program) Recall(store *Store) Tensor {
	out := p.New(Shape{Width: store.Width})
	return p.record(&Recall{out, store}, out)
}

// Norm records a [Norm] without a residual.
func (p *Program) Norm(x Tensor, gain []float32, epsilon float32) Tensor {
	return p.NormAdd(x, gain, epsilon, None)
}

// NormAdd records a [Norm].
func (p *Program) NormAdd(x Tensor, gain []float32, epsilon float32, residual Tensor) Tensor {
	out := p.New(p.Shapes[x])
	return p.record(&Norm{out, x, residual, tamed(gain), tameEpsilon(epsilon)}, out)
}

// Multiply records a [Multiply] without residuals, and returns a tensor for each matrix.
func (p *Program) Multiply(x Tensor, by ...model.Linear) (outs []Tensor) {
	op := &Multiply{X: x}
	for _, linear := range by {
		product := p.product(x, linear, None)
		op.Products, outs = append(op.Products, product), append(outs, product.Out)
	}
	p.record(op, None)
	return outs
}

// MultiplyAdd records a [Multiply] by one matrix, with a residual.
func (p *Program) MultiplyAdd(x Tensor, by model.Linear, residual Tensor) Tensor {
	product := p.product(x, by, residual)
	return p.record(&Multiply{x, []Product{product}}, product.Out)
}

// MultiplyCapped records a [Multiply] by one matrix, under a [SoftCap]. A limit
// of zero is no cap.
func (p *Program) MultiplyCapped(x Tensor, by model.Linear, limit float32) Tensor {
	product := p.product(x, by, None)
	if limit != 0 {
		product.Cap = clamp(limit, LeastCap, MostCap)
	}
	return p.record(&Multiply{x, []Product{product}}, product.Out)
}

func (p *Program) product(x Tensor, by model.Linear, residual Tensor) Product {
	by.Bias = tamed(by.Bias)
	return Product{Out: p.New(Shape{by.Matrix.Rows, p.Shapes[x].Gathered}), Linear: by, Residual: residual}
}

// Rotate records op, filling in its Out.
func (p *Program) Rotate(op Rotate) Tensor {
	op.Out = p.New(p.Shapes[op.Query])
	op.QueryNorm, op.KeyNorm, op.Epsilon = tamed(op.QueryNorm), tamed(op.KeyNorm), tameEpsilon(op.Epsilon)
	op.ValueNorm = tamed(op.ValueNorm)
	return p.record(&op, op.Out)
}

// Attend records op, filling in its Out.
func (p *Program) Attend(op Attend) Tensor {
	op.Out, op.Sinks = p.New(p.Shapes[op.Query]), tamed(op.Sinks)
	return p.record(&op, op.Out)
}

// Convolve records op, filling in its Out. It is given its Weights as files have them, [Channels][Taps].
func (p *Program) Convolve(op Convolve) Tensor {
	channels, stored := p.Shapes[op.X].Width, op.Weights
	taps := len(stored) / channels
	op.Out, op.Weights = p.New(p.Shapes[op.X]), make([]float32, len(stored))
	for i, weight := range stored {
		op.Weights[i%taps*channels+i/taps] = Tame(weight)
	}
	return p.record(&op, op.Out)
}

// Delta records op, filling in its Out.
func (p *Program) Delta(op Delta) Tensor {
	op.Bias, op.Rate = tamed(op.Bias), tamed(op.Rate)
	op.Out = p.New(Shape{Width: p.Cache.Layers[op.Layer].Recurrence.Values()})
	return p.record(&op, op.Out)
}

// Gate records a [Gate] whose Factor is one.
func (p *Program) Gate(f Activation, x, up, residual Tensor) Tensor {
	out := p.New(p.Shapes[cmp.Or(up, x)])
	return p.record(&Gate{out, x, up, residual, f, 1}, out)
}

// Scale records factor·x, unless the factor is one.
func (p *Program) Scale(x Tensor, factor float32) Tensor {
	if factor == 1 {
		return x
	}
	return p.ScaleAdd(x, factor, None)
}

// ScaleAdd records factor·x + residual, which is a [Gate].
func (p *Program) ScaleAdd(x Tensor, factor float32, residual Tensor) Tensor {
	out := p.New(p.Shapes[x])
	return p.record(&Gate{out, x, None, residual, Identity, Tame(factor)}, out)
}

// Experts records op, filling in its Out and the number of experts.
func (p *Program) Experts(op Experts) Tensor {
	op.Out, op.Count, op.Scales = p.New(p.Shapes[op.X]), p.Shapes[op.Logits].Width, tamed(op.Scales)
	op.Gate.Bias, op.Up.Bias, op.Down.Bias = tamed(op.Gate.Bias), tamed(op.Up.Bias), tamed(op.Down.Bias)
	return p.record(&op, op.Out)
}

// Slice records a [Slice].
func (p *Program) Slice(x Tensor, first, width int) Tensor {
	out := p.New(Shape{width, p.Shapes[x].Gathered})
	return p.record(&Slice{out, x, first}, out)
}

// Join records a [Join].
func (p *Program) Join(parts ...Tensor) Tensor {
	shape := Shape{Gathered: p.Shapes[parts[0]].Gathered}
	for _, part := range parts {
		shape.Width += p.Shapes[part].Width
	}
	out := p.New(shape)
	return p.record(&Join{out, parts}, out)
}

// Gather records a [Gather], unless x is gathered already.
func (p *Program) Gather(x Tensor) Tensor {
	if p.Shapes[x].Gathered {
		return x
	}
	out := p.New(Shape{p.Shapes[x].Width, true})
	return p.record(&Gather{out, x}, out)
}

// Keep records a [Keep].
func (p *Program) Keep(x Tensor, store *Store) { p.record(&Keep{x, store}, None) }

// Output records an [Output].
func (p *Program) Output(x Tensor) { p.record(&Output{x}, None) }

// tamed copies a vector of weights into the range of a tensor.
func tamed(vector []float32) []float32 {
	var out []float32
	for _, x := range vector {
		out = append(out, Tame(x))
	}
	return out
}

func tameEpsilon(epsilon float32) float32 { return clamp(epsilon, Floor, 1) }

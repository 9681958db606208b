package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// multiplier is one thread of a kernel that multiplies. It takes some rows of a
// matrix, a span at a time, against some of the batch's rows, here called tokens.
type multiplier struct {
	*ir.Kernel
	engine
	halves
	tables                            valueTables
	operand                           operand
	weights, scratch, vectors, target ir.Buffer

	formats, unroll      ir.Int
	whole                ir.Bool
	count, cols          ir.Int
	spans                ir.Int // in a row
	matrix, lastRow      ir.Int
	firstRow, firstToken ir.Int // of the work-group; the token is the operand's

	rows, tokens ir.Int // the thread's own
	sums         grid[ir.Float]
}

// grid is a table of the thread's own, which stays in registers.
type grid[T ir.Number] struct {
	array ir.Array[T]
	cols  ir.Int
}

func newGrid[T ir.Number](k *ir.Kernel, name string, rows, cols ir.Int) grid[T] {
	return grid[T]{ir.Private[T](k, name, rows.Mul(cols)), cols}
}

func (g grid[T]) get(row, col ir.Int) T        { return g.array.Get(row.Mul(g.cols).Add(col)) }
func (g grid[T]) set(row, col ir.Int, value T) { g.array.Set(row.Mul(g.cols).Add(col), value) }

func (g grid[T]) setRow(row ir.Int, values []T) {
	for i, value := range values {
		g.set(row, ir.I(i), value)
	}
}

func (g grid[T]) row(row ir.Int, count int) (values []T) {
	for i := range count {
		values = append(values, g.get(row, ir.I(i)))
	}
	return values
}

func (m *multiplier) eachSum(body func(r, t ir.Int)) {
	m.Unrolled(m.tokens, func(t ir.Int) { m.Unrolled(m.rows, func(r ir.Int) { body(r, t) }) })
}

func multiply() *ir.Kernel {
	return newMultiply("Multiply", "is ref.Multiply, for matrices that take the same form of operand.", quant.All, newThreadEngine, readyOperand)
}

func normMultiply() *ir.Kernel {
	const doc = "is Norm and then Multiply, for one row. Vectors starts with the gain, and then epsilon."
	return newMultiply("NormMultiply", doc, quant.All, newThreadEngine, normedOperand)
}

func multiplyMatrix() *ir.Kernel {
	var integers []quant.Format
	for _, f := range quant.All {
		if !f.IsFloat() {
			integers = append(integers, f)
		}
	}
	return newMultiply("MultiplyMatrix", "is Multiply on a matrix unit, for integer weights.", integers, newMatrixEngine, readyOperand)
}

func newMultiply(name, doc string, known []quant.Format, newEngine func(k *ir.Kernel, threads ir.Int) engine, newOperand func(*multiplier) operand) *ir.Kernel {
	k := ir.New(name, doc+"\nIt takes a work-group for each GroupRows rows of a matrix and each Tokens rows of the batch.")
	m := multiplier{Kernel: k, weights: k.Reads("Weights", ""), scratch: k.Reads("Scratch", "")}
	m.vectors, m.target = k.Reads("Vectors", ""), k.Writes("Target", "")
	m.formats = k.Special("Formats", "a bit for each format that may occur, by its place in quant.All")
	tokens := k.Special("Tokens", "rows of the batch that share a read of the weights")
	groupRows := k.Special("GroupRows", "rows of a matrix that a work-group takes")
	lanes := k.Special("Lanes", "parts of the work-group, which take a span each")
	m.unroll = k.Special("Unroll", "chunks whose loads are in flight together; a power of two")
	m.whole = k.Special("Whole", "1 if no span is short").Unequal(ir.I(0))
	m.halves = halvesParams(k)
	limit := k.Special("Cap", "the bits of a soft cap's limit, or 0")
	rate := evaluate(formula.CapRate(input(limit.AsFloat()))).float
	count := k.Param("Count", "rows in the batch")
	m.cols = k.Param("Cols", "")
	m.spans = m.cols.OverUp(ref.MatrixSpan)
	m.tables, m.operand = stageValues(k, m.formats), newOperand(&m)

	// Work-groups that read the same weights are neighbours, to meet in the cache.
	tokenTiles := count.Add(tokens).Plus(-1).Div(tokens)
	rowGroup := k.Group().Div(tokenTiles)
	firstToken := k.Group().Sub(rowGroup.Mul(tokenTiles)).Mul(tokens)
	m.count, m.firstToken = count, ir.Select(m.operand.shared, ir.I(0), firstToken)

	starts := append([]ir.Int{ir.I(0)}, k.ParamArray("Start", kernel.MaxProducts-1, "the first group of rows that belongs to each product after the first, or None")...)
	pick := func(each []ir.Int) ir.Int {
		picked := each[0]
		for i := 1; i < len(each); i++ {
			picked = ir.Select(rowGroup.Less(starts[i]), picked, each[i])
		}
		return picked
	}
	param := func(name, doc string) ir.Int { return pick(k.ParamArray(name, kernel.MaxProducts, doc)) }
	format, rows := param("Format", "its bit"), param("Rows", "")
	m.matrix = param("Matrix", "in Weights")
	out, stride := param("Out", "in Target"), param("Stride", "of Out and Residual")
	bias, residual := param("Bias", "in Vectors, or None"), param("Residual", "or None")
	firstTile := param("FirstTile", "its number in the whole matrix, or None. Without Owners, Scratch then starts with a bit for each tile that is wanted")

	// Seats meet only their owner's rows, of which these weights may have all, some or none. Its first gives column 0.
	owners, columnZero, end := m.operand.owners, ir.NewVar(k, "columnZero", ir.I(0)), ir.NewVar(k, "end", rows)
	k.If(given(owners), func() {
		first := m.scratch.Get(owners.Add(firstToken)).Mul(stride).Sub(firstTile.Times(kernel.Tile))
		columnZero.Set(first)
		end.Set(first.Add(stride).SignedMax(ir.I(0)).Min(rows))
	})
	origin, ownEnd := columnZero.Get(), end.Get()
	m.firstRow, m.lastRow = origin.SignedMax(ir.I(0)).Add(rowGroup.Sub(pick(starts)).Mul(groupRows)), rows.Plus(-1)
	busy := m.firstRow.Less(ownEnd)

	wanted := ir.Select(given(owners), ir.I(kernel.None), firstTile)
	isWanted := func(row ir.Int) ir.Int {
		bit := wanted.Add(row.Min(m.lastRow).Over(kernel.Tile))
		return m.scratch.Get(bit.Over(32)).ShrBy(bit.Mod(32)).Mask(1)
	}
	spans := ir.NewVar(k, "spans", ir.Select(busy, m.spans, ir.I(0)))
	k.If(given(wanted), func() {
		spans.Set(ir.I(0))
		k.For(m.firstRow.Mask(-kernel.Tile), m.firstRow.Add(groupRows), ir.I(kernel.Tile), func(row ir.Int) {
			spans.Set(spans.Get().Or(isWanted(row).Mul(m.spans)))
		})
	})

	laneThreads := k.Threads.Div(lanes)
	lane := k.Thread().Div(laneThreads)
	m.engine = newEngine(k, laneThreads)
	m.rows, m.tokens = m.share(groupRows, tokens)
	m.sums = newGrid[ir.Float](k, "sums", m.rows, m.tokens)

	// Each round, the lanes sum a span each and leave their sums in local memory.
	// The first lane's places also hold the totals, to which the others are added in order.
	pitch := groupRows.Plus(m.padding())
	places := tokens.Mul(pitch)
	exchange := ir.Local[ir.Float](k, "exchange", lanes.Mul(places))
	place := func(r, t ir.Int) ir.Int { return lane.Mul(places).Add(m.token(t).Mul(pitch)).Add(m.row(r)) }
	allSpans := spans.Get()
	k.For(ir.I(0), allSpans, lanes, func(first ir.Int) {
		span := first.Add(lane)
		m.eachSum(func(r, t ir.Int) { m.sums.set(r, t, ir.F(0)) })
		for _, f := range known {
			k.If(m.formats.Mask(kernel.FormatBit(f)).Unequal(ir.I(0)), func() {
				k.If(span.Less(allSpans).And(format.Equal(ir.I(kernel.FormatBit(f)))), func() { m.sumSpan(f, span) })
			})
		}
		k.If(lane.Equal(ir.I(0)).And(first.Unequal(ir.I(0))), func() {
			m.eachSum(func(r, t ir.Int) { m.sums.set(r, t, exchange.Get(place(r, t)).Add(m.sums.get(r, t))) })
		})
		m.eachSum(func(r, t ir.Int) { exchange.Set(place(r, t), m.sums.get(r, t)) })
		k.If(lanes.Unequal(ir.I(1)), func() {
			k.Barrier()
			k.Share(tokens.Mul(groupRows), func(i ir.Int) {
				at := i.Div(groupRows).Mul(pitch).Add(i.Rem(groupRows))
				total := ir.NewVar(k, "total", exchange.Get(at))
				k.Unrolled(lanes.Plus(-1), func(l ir.Int) { total.Set(total.Get().Add(exchange.Get(l.Plus(1).Mul(places).Add(at)))) })
				exchange.Set(at, total.Get())
			})
			k.Barrier()
		})
	})
	k.If(lanes.Equal(ir.I(1)), k.Barrier)

	k.Share(ir.Select(busy, tokens.Min(count.Sub(firstToken)).Mul(groupRows), ir.I(0)), func(i ir.Int) {
		token, own := i.Div(groupRows), i.Rem(groupRows)
		row := m.firstRow.Add(own)
		k.If(row.Less(ownEnd), func() {
			at, sum := firstToken.Add(token).Mul(stride).Add(row.Sub(origin)), ir.NewVar(k, "sum", exchange.Get(token.Mul(pitch).Add(own)))
			k.If(given(bias), func() { sum.Set(sum.Get().Add(m.vectors.Float(bias.Add(row)))) })
			k.If(given(residual), func() { sum.Set(sum.Get().Add(m.scratch.Float(residual.Add(at)))) })
			result := ir.NewVar(k, "result", tame(sum.Get()))
			k.If(limit.Unequal(ir.I(0)), func() { result.Set(tame(softCap(result.Get().AsFloat(), limit.AsFloat(), rate))) })
			k.If(given(wanted), func() { result.Set(ir.Select(isWanted(row).Equal(ir.I(0)), bitsOf(kernel.Unwanted), result.Get())) })
			m.target.Set(out.Add(at), result.Get())
		})
	})
	return k
}

package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// multiplier is one thread of Multiply, which takes one row of a matrix, a span
// at a time, against a tile of the batch's rows, here called tokens.
type multiplier struct {
	*ir.Kernel
	weights, scratch ir.Buffer

	tokens, firstToken, count ir.Int
	cols, spans, operand      ir.Int
	whole                     ir.Bool
	matrix, row               ir.Int
	sums                      ir.Array[ir.Float] // of the span, by token
}

func multiply() *ir.Kernel {
	k := newKernel("Multiply", "is ref.Multiply, for matrices that take the same form of operand.\n"+
		"It takes a work-group for each 64/Lanes rows of a matrix and each Tokens rows of the batch.")
	m := multiplier{Kernel: k, weights: k.Reads("Weights", ""), scratch: k.Reads("Scratch", "")}
	biases, target := k.Reads("Biases", ""), k.Writes("Target", "")
	formats := k.Special("Formats", "a bit for each format that may occur")
	m.tokens = k.Special("Tokens", "rows of the batch that share a read of the weights")
	lanes := k.Special("Lanes", "threads that share a row of a matrix, taking a span each")
	m.whole = k.Special("Whole", "1 to unroll the spans, none of which may then be short").Unequal(ir.I(0))
	m.count, m.cols, m.operand = k.Param("Count", "rows in the batch"), k.Param("Cols", ""), k.Param("Operand", "")
	m.spans = m.cols.OverUp(ref.MatrixSpan)

	// Work-groups that read the same weights are neighbours, to meet in the cache.
	tokenTiles := m.count.Add(m.tokens).Plus(-1).Div(m.tokens)
	rowGroup := k.Group().Div(tokenTiles)
	m.firstToken = k.Group().Rem(tokenTiles).Mul(m.tokens)

	starts := k.ParamArray("Start", kernel.MaxProducts, "the first group of rows that belongs to each product, or None")
	pick := func(each []ir.Int) ir.Int {
		picked := each[0]
		for i := 1; i < len(each); i++ {
			picked = ir.Select(rowGroup.Less(starts[i]), picked, each[i])
		}
		return picked
	}
	param := func(name, doc string) ir.Int { return pick(k.ParamArray(name, kernel.MaxProducts, doc)) }
	format, rows := param("Format", ""), param("Rows", "")
	m.matrix = param("Matrix", "in Weights")
	out, stride := param("Out", "in Target"), param("Stride", "of Out and Residual")
	bias, residual := param("Bias", "or None"), param("Residual", "or None")
	wanted := param("Wanted", "the number of the bit in Scratch that says whether the first tile is wanted, or None")

	groupRows := ir.I(kernel.GroupSize).Div(lanes)
	lane, own := k.Thread().Div(groupRows), k.Thread().Rem(groupRows)
	m.row = rowGroup.Sub(pick(starts)).Mul(groupRows).Add(own)
	spans := ir.NewVar(k, "spans", ir.Select(m.row.Less(rows), m.spans, ir.I(0)))
	k.If(given(wanted).And(m.row.Less(rows)), func() {
		bit := wanted.Add(m.row.Over(kernel.Tile))
		spans.Set(m.spans.Mul(m.scratch.Get(bit.Over(32)).ShrBy(bit.Mod(32)).Mask(1)))
	})

	// Each round, the lanes sum a span each. A row's tokens are then dealt to its
	// lanes, which add those sums in order.
	shares := m.tokens.Add(lanes).Plus(-1).Div(lanes)
	eachShare := func(body func(share, token ir.Int)) {
		k.Unrolled(shares, func(share ir.Int) { body(share, share.Mul(lanes).Add(lane)) })
	}
	totals := ir.Private[ir.Float](k, "totals", kernel.MaxTokens)
	exchange := ir.Local[ir.Float](k, "exchange", kernel.MaxTokens*kernel.GroupSize)
	barrier := func() { k.If(lanes.Unequal(ir.I(1)), k.Barrier) }
	m.sums = ir.Private[ir.Float](k, "sums", kernel.MaxTokens)
	eachShare(func(share, _ ir.Int) { totals.Set(share, ir.F(0)) })
	k.For(ir.I(0), m.spans.Add(lanes).Plus(-1).Div(lanes), 1, func(round ir.Int) {
		span := round.Mul(lanes).Add(lane)
		k.Unrolled(m.tokens, func(t ir.Int) { m.sums.Set(t, ir.F(0)) })
		active := span.Less(spans.Get())
		for _, f := range quant.All {
			k.If(formats.Mask(1<<f).Unequal(ir.I(0)), func() {
				k.If(active.And(format.Equal(ir.I(int(f)))), func() { m.sumSpan(f, span) })
			})
		}
		k.Unrolled(m.tokens, func(t ir.Int) { exchange.Set(t.Times(kernel.GroupSize).Add(k.Thread()), m.sums.Get(t)) })
		barrier()
		eachShare(func(share, token ir.Int) {
			first := token.Min(m.tokens.Plus(-1)).Times(kernel.GroupSize).Add(own)
			k.Unrolled(lanes, func(l ir.Int) { totals.Set(share, totals.Get(share).Add(exchange.Get(first.Add(l.Mul(groupRows))))) })
		})
		barrier()
	})

	eachShare(func(share, token ir.Int) {
		batchRow := m.firstToken.Add(token)
		k.If(token.Less(m.tokens).And(batchRow.Less(m.count)).And(spans.Get().Unequal(ir.I(0))), func() {
			at, sum := batchRow.Mul(stride).Add(m.row), ir.NewVar(k, "sum", totals.Get(share))
			k.If(given(bias), func() { sum.Set(sum.Get().Add(biases.Float(bias.Add(m.row)))) })
			k.If(given(residual), func() { sum.Set(sum.Get().Add(m.scratch.Float(residual.Add(at)))) })
			target.Set(out.Add(at), tame(sum.Get()))
		})
	})
	return k
}

// spanReader reads one span of the thread's row, and of the tokens.
type spanReader struct {
	*multiplier
	kernel.Packing
	span, start ir.Int
}

// sumSpan adds a span's products to the sums.
func (m *multiplier) sumSpan(format quant.Format, span ir.Int) {
	s := spanReader{multiplier: m, Packing: kernel.PackingOf(format), span: span}
	rowWords := m.spans.Times(s.HeaderWords).Add(m.cols.OverUp(s.ChunkSize).Times(s.ChunkWords))
	s.start = m.matrix.Add(m.row.Over(kernel.Tile).Mul(rowWords).Add(span.Times(s.SpanWords())).Times(kernel.Tile))
	switch s.Form {
	case kernel.Shorts:
		s.sumFloats(format)
	case kernel.SmallBlocks:
		s.sumSmallBlocks()
	default:
		s.sumLargeBlock()
	}
}

// eachChunk passes each chunk's number in the span, and in the row.
func (s *spanReader) eachChunk(body func(chunk, inRow ir.Int)) {
	first, most := s.span.Times(s.SpanChunks()), ir.I(s.SpanChunks())
	count := ir.Select(s.whole, most, s.cols.OverUp(s.ChunkSize).Sub(first).Min(most))
	s.Unrolled(count, func(chunk ir.Int) { body(chunk, first.Add(chunk)) })
}

// eachToken passes where each token's operand starts. A short tile repeats its last.
func (s *spanReader) eachToken(body func(t, operand ir.Int)) {
	s.Unrolled(s.tokens, func(t ir.Int) {
		body(t, s.operand.Add(s.firstToken.Add(t).Min(s.count.Plus(-1)).Mul(s.spans).Times(s.Form.SpanWords())))
	})
}

// field loads the row's words of the field that starts so many words into the span.
func (s *spanReader) field(at ir.Int, words int) []ir.Int {
	return s.weights.Words(s.start.Add(at.Times(kernel.Tile)).Add(s.row.Mod(kernel.Tile).Times(words)), words)
}

// listed loads an entry of one of the header's lists.
func (s *spanReader) listed(list int, index ir.Int, bits int) ir.Int {
	return s.field(index.Over(32/bits).Plus(list), 1)[0].ShrBy(index.Mod(32 / bits).Times(bits)).Mask(1<<bits - 1)
}

func (s *spanReader) plane(chunk ir.Int, plane kernel.Plane) (words []ir.Int) {
	for i := 0; i < plane.Bits; i += plane.Width() {
		words = append(words, s.field(chunk.Times(s.ChunkWords).Plus(s.HeaderWords+plane.At+i), plane.Width())...)
	}
	return words
}

// codes loads a chunk's codes, less their offset, as signed bytes.
func (s *spanReader) codes(chunk ir.Int) []ir.Int {
	const eachByte = 0x01010101
	fours := make([]ir.Int, kernel.Chunk/4)
	for i, plane := range s.Planes {
		words := s.plane(chunk, plane)
		for q := range fours {
			bits := words[q%plane.Bits].Shr(q / plane.Bits * plane.Bits).Mask(plane.Mask()).Shl(plane.Shift)
			if i > 0 {
				bits = bits.Or(fours[q])
			}
			fours[q] = bits
		}
	}
	if s.Offset != 0 {
		for q := range fours { // a byte cannot borrow from its neighbour this way
			fours[q] = fours[q].Plus((0x80 - s.Offset) * eachByte).Xor(ir.I(0x80 * eachByte))
		}
	}
	return fours
}

// groupDots multiplies a chunk's codes by a token's, a group at a time.
func (s *spanReader) groupDots(codes []ir.Int, operand, inRow ir.Int) (dots []ir.Int) {
	for q, x := range s.scratch.Words(operand.Add(inRow.Times(len(codes))), len(codes)) {
		if dot := codes[q].Dot(x); q%(s.Traits.Group/4) == 0 {
			dots = append(dots, dot)
		} else {
			dots[len(dots)-1] = dots[len(dots)-1].Add(dot)
		}
	}
	return dots
}

// summary loads the scale of a token's chunk, and the sum of each group's codes.
func (s *spanReader) summary(operand, inRow ir.Int) (scale ir.Float, sums []ir.Int) {
	words := s.scratch.Words(operand.Add(s.spans.Times(kernel.CodeWords)).Add(inRow.Times(2)), 2)
	sums = []ir.Int{words[1].SignedField(0, 16), words[1].SignedField(16, 16)}
	if s.Traits.Group == kernel.Chunk {
		sums = []ir.Int{sums[0].Add(sums[1])}
	}
	return words[0].AsFloat(), sums
}

func (s *spanReader) sumFloats(format quant.Format) {
	s.eachChunk(func(chunk, inRow ir.Int) {
		var weights []ir.Float
		for _, plane := range s.Planes {
			for _, word := range s.plane(chunk, plane) {
				switch format {
				case quant.F16:
					weights = append(weights, fromHalf(word), fromHalf(word.Shr(16)))
				case quant.BF16:
					weights = append(weights, word.Shl(16).AsFloat(), word.Mask(^0xffff).AsFloat())
				default:
					weights = append(weights, word.AsFloat())
				}
			}
		}
		s.eachToken(func(t, operand ir.Int) {
			sum := s.sums.Get(t)
			for i, x := range s.scratch.Words(operand.Add(inRow.Times(s.ChunkSize)), s.ChunkSize) {
				if format == quant.F32 {
					sum = sum.Add(weights[i].Mul(x.AsFloat()))
				} else {
					sum = sum.AddExact(weights[i], x.AsFloat())
				}
			}
			s.sums.Set(t, sum)
		})
	})
}

// sumSmallBlocks needs no toFloat, as the sums of 32 products stay below 2^24.
func (s *spanReader) sumSmallBlocks() {
	s.eachChunk(func(chunk, inRow ir.Int) {
		codes, d := s.codes(chunk), fromHalf(s.listed(s.DAt, chunk, 16))
		var m ir.Float
		if s.HasMin {
			m = fromHalf(s.listed(s.MAt, chunk, 16))
		}
		s.eachToken(func(t, operand ir.Int) {
			dot := d.Mul(s.groupDots(codes, operand, inRow)[0].Exactly())
			scale, sums := s.summary(operand, inRow)
			if s.HasMin {
				dot = dot.Add(m.Mul(sums[0].Exactly()))
			}
			s.sums.Set(t, s.sums.Get(t).Add(dot.Mul(scale)))
		})
	})
}

func (s *spanReader) sumLargeBlock() {
	scaled, lows := ir.Private[ir.Int](s.Kernel, "scaled", kernel.MaxTokens), ir.Private[ir.Int](s.Kernel, "lows", kernel.MaxTokens)
	s.Unrolled(s.tokens, func(t ir.Int) {
		scaled.Set(t, ir.I(0))
		lows.Set(t, ir.I(0))
	})
	groups := kernel.Chunk / s.Traits.Group
	weighted := func(sum ir.Int, factors ir.Int, offset int, terms []ir.Int) ir.Int {
		for g, term := range terms {
			sum = sum.Add(factors.Shr(g * s.ScaleField).Mask(1<<s.ScaleField - 1).Plus(-offset).Mul(term))
		}
		return sum
	}
	s.eachChunk(func(chunk, inRow ir.Int) {
		codes, scales := s.codes(chunk), s.listed(s.ScalesAt, chunk, groups*s.ScaleField)
		var mins ir.Int
		if s.HasMin {
			mins = s.listed(s.MinsAt, chunk, groups*s.ScaleField)
		}
		s.eachToken(func(t, operand ir.Int) {
			scaled.Set(t, weighted(scaled.Get(t), scales, s.ScaleOffset, s.groupDots(codes, operand, inRow)))
			if s.HasMin {
				_, sums := s.summary(operand, inRow)
				lows.Set(t, weighted(lows.Get(t), mins, 0, sums))
			}
		})
	})
	both := s.field(ir.I(s.DAt), 1)[0]
	s.eachToken(func(t, operand ir.Int) {
		dot := fromHalf(both).Mul(toFloat(scaled.Get(t)))
		if s.HasMin {
			dot = dot.Add(fromHalf(both.Shr(16)).Mul(toFloat(lows.Get(t))))
		}
		scale, _ := s.summary(operand, s.span.Times(s.SpanChunks()))
		s.sums.Set(t, dot.Mul(scale))
	})
}

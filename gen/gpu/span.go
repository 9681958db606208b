package main

import (
	"slices"

	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

// spanReader sums one span of a thread's rows and tokens.
type spanReader struct {
	*multiplier
	kernel.Packing
	format          quant.Format
	span, tileWords ir.Int
}

func (m *multiplier) sumSpan(format quant.Format, span ir.Int) {
	s := spanReader{multiplier: m, Packing: kernel.PackingOf(format), format: format, span: span}
	s.tileWords = m.spans.Times(s.HeaderWords).Add(m.cols.OverUp(s.ChunkSize).Times(s.ChunkWords)).Times(kernel.Tile)
	switch s.Form {
	case kernel.Shorts:
		s.sumFloats()
	case kernel.SmallBlocks:
		s.sumSmallBlocks()
	default:
		s.sumLargeBlock()
	}
}

// fieldBase is where a row's share of the span's first field would lie, if that
// had so many words. Past the matrix's end, its last row is repeated.
func (s *spanReader) fieldBase(r ir.Int, words int) ir.Int {
	row := s.firstRow.Add(s.row(r)).Min(s.lastRow)
	return s.matrix.Add(row.Over(kernel.Tile).Mul(s.tileWords)).Add(s.span.Times(s.SpanWords() * kernel.Tile)).Add(row.Mod(kernel.Tile).Times(words))
}

// field loads a row's words of the field that starts so many words into the span.
func (s *spanReader) field(r, at ir.Int, words int) []ir.Int {
	return s.weights.Words(s.fieldBase(r, words), at.Times(kernel.Tile), words)
}

// listed loads an entry of one of the header's lists, into the low bits of a word.
func (s *spanReader) listed(r ir.Int, list int, index ir.Int, bits int) ir.Int {
	return s.field(r, index.Over(32/bits).Plus(list), 1)[0].ShrBy(index.Mod(32 / bits).Times(bits))
}

// operandTile is where the span starts in the tile that holds a token of the
// thread's. Past the batch's end, its last tile is repeated.
func (s *spanReader) operandTile(t ir.Int) ir.Int {
	size := s.operand.tile
	tile := s.firstToken.Over(size).Add(t.Over(size / s.cell() / s.cell())).Min(s.count.Plus(-1).Over(size))
	return tile.Mul(s.spans).Add(s.span).Times(size * kernel.SpanWords)
}

// entry loads a token's words in the list that starts so many words, for each token, into the span.
func (s *spanReader) entry(t, list ir.Int, words int) []ir.Int {
	size := s.operand.tile
	return s.operand.blocks(s.operandTile(t).Add(s.firstToken.Mod(size).Times(words)), list.Times(size).Add(s.token(t).Mod(size).Times(words)), words)
}

func (s *spanReader) summary(t, list ir.Int, words int) []ir.Int {
	return s.entry(t, list.Plus(kernel.CodeWords), words)
}

// eachChunk takes a few chunks at a time, and loads all their weights before it
// uses any. For each chunk and row, load gives some words and unpack turns those
// into values, which use then gets for all the rows. A short span repeats its
// last chunk, which meets the zeros that pad the operand.
func (s *spanReader) eachChunk(load func(r, chunk ir.Int) []ir.Int, unpack func(words []ir.Int) []ir.Int, use func(chunk ir.Int, values func(r ir.Int) []ir.Int)) {
	const most = 12 // words or values, for a row
	raw, unpacked := newGrid[ir.Int](s.Kernel, "raw", s.unroll.Mul(s.rows), ir.I(most)), newGrid[ir.Int](s.Kernel, "unpacked", s.rows, ir.I(most))
	all, unroll := ir.I(s.SpanChunks()), s.unroll
	if s.Grid != nil && s.cell() == 1 {
		unroll = ir.Select(s.tokens.Less(ir.I(kernel.TokenTile)), unroll, unroll.Min(ir.I(kernel.GridUnroll)))
	}
	count := ir.Select(s.whole, all, s.cols.OverUp(s.ChunkSize).Sub(s.span.Mul(all)).Min(all))
	s.For(ir.I(0), count.Add(unroll).Plus(-1).Div(unroll), ir.I(1), func(step ir.Int) {
		var words, values int
		s.Unrolled(unroll, func(u ir.Int) {
			chunk := step.Mul(unroll).Add(u)
			s.Unrolled(s.rows, func(r ir.Int) {
				loaded := load(r, ir.Select(s.whole, chunk, chunk.Min(count.Plus(-1))))
				raw.setRow(u.Mul(s.rows).Add(r), loaded)
				words = len(loaded)
			})
		})
		s.Unrolled(unroll, func(u ir.Int) {
			s.Unrolled(s.rows, func(r ir.Int) {
				ready := unpack(raw.row(u.Mul(s.rows).Add(r), words))
				unpacked.setRow(r, ready)
				values = len(ready)
			})
			use(step.Mul(unroll).Add(u), func(r ir.Int) []ir.Int { return unpacked.row(r, values) })
		})
	})
}

func (s *spanReader) planeAt(chunk ir.Int, plane kernel.Plane) ir.Int {
	return chunk.Times(s.ChunkWords).Plus(s.HeaderWords + plane.At)
}

func (s *spanReader) loadPlanes(r, chunk ir.Int) (planes [][]ir.Int) {
	for _, plane := range s.Planes {
		planes = append(planes, s.loadPlane(s, r, s.planeAt(chunk, plane), plane))
	}
	return planes
}

func (s *spanReader) sumFloats() {
	load := func(r, chunk ir.Int) []ir.Int { return slices.Concat(s.loadPlanes(r, chunk)...) }
	unpack := func(words []ir.Int) (weights []ir.Int) {
		for _, word := range words {
			switch s.format {
			case quant.F16:
				weights = append(weights, s.fromHalf(word, 0).Bits(), s.fromHalf(word, 1).Bits())
			case quant.BF16:
				weights = append(weights, word.Shl(16), word.Mask(^0xffff))
			default:
				weights = append(weights, word)
			}
		}
		return weights
	}
	s.eachChunk(load, unpack, func(chunk ir.Int, weights func(r ir.Int) []ir.Int) {
		s.Unrolled(s.tokens, func(t ir.Int) {
			token := s.firstToken.Add(t).Min(s.count.Plus(-1))
			operand := s.operand.shorts(token.Mul(s.spans).Add(s.span).Times(ref.MatrixSpan), chunk.Times(s.ChunkSize), s.ChunkSize)
			s.Unrolled(s.rows, func(r ir.Int) {
				sum := s.sums.get(r, t)
				for i, weight := range weights(r) {
					if s.format == quant.F32 {
						sum = sum.Add(weight.AsFloat().Mul(operand[i].AsFloat()))
					} else {
						sum = sum.AddExact(weight.AsFloat(), operand[i].AsFloat())
					}
				}
				s.sums.set(r, t, sum)
			})
		})
	})
}

// values gives what the codes in a chunk's planes stand for, as signed bytes.
func (s *spanReader) values(planes [][]ir.Int) (codes []ir.Int) {
	switch {
	case s.Grid != nil:
		return gridReader{s}.values(planes[0])
	case s.Values != nil:
		for _, four := range s.fours(planes[0], s.Planes[0]) {
			codes = append(codes, s.tables.lookUp(s.Values, four))
		}
		return codes
	}
	for i, plane := range s.Planes {
		for q, four := range s.fours(planes[i], plane) {
			if four = four.Mask(plane.Mask()).Shl(plane.Shift); i == 0 {
				codes = append(codes, four)
			} else {
				codes[q] = codes[q].Or(four)
			}
		}
	}
	if s.Offset != 0 {
		for q := range codes { // a byte cannot borrow from its neighbour this way
			codes[q] = codes[q].Plus((0x80 - s.Offset) * eachByte).Xor(ir.I(0x80 * eachByte))
		}
	}
	return codes
}

// blockChunk is what a format in blocks does with each chunk.
type blockChunk struct {
	load    func(r, chunk ir.Int) []ir.Int // a row's words in the header
	factors func(words []ir.Int) []ir.Int  // that they hold, or that the signs do in their place
	summary func(t, chunk ir.Int) []ir.Int // of a token
	add     func(r, t ir.Int, dots, factors, summary []ir.Int)
}

func (s *spanReader) eachBlockChunk(b blockChunk) {
	var sizes []int
	var fours int
	load := func(r, chunk ir.Int) []ir.Int {
		var planes [][]ir.Int
		if s.Grid != nil {
			planes = append(planes, gridReader{s}.load(r, chunk))
		} else {
			planes = s.loadPlanes(r, chunk)
		}
		for _, plane := range planes {
			sizes = append(sizes, len(plane))
		}
		return append(slices.Concat(planes...), b.load(r, chunk)...)
	}
	unpack := func(words []ir.Int) []ir.Int {
		var planes [][]ir.Int
		for _, size := range sizes {
			planes, words = append(planes, words[:size]), words[size:]
		}
		if s.ScalesAt == kernel.InSigns {
			words = []ir.Int{gridReader{s}.spare(planes[0])}
		}
		codes := s.values(planes)
		fours = len(codes)
		return append(codes, b.factors(words)...)
	}
	cell := s.cell()
	s.eachChunk(load, unpack, func(chunk ir.Int, values func(r ir.Int) []ir.Int) {
		s.Unrolled(s.tokens.Over(cell), func(t ir.Int) {
			t = t.Times(cell)
			operand, summaries := s.loadOperand(s, t, chunk), make([][]ir.Int, cell)
			for j := range summaries {
				summaries[j] = b.summary(t.Plus(j), chunk)
			}
			s.Unrolled(s.rows.Over(cell), func(r ir.Int) {
				r = r.Times(cell)
				codes, factors := make([][]ir.Int, cell), make([][]ir.Int, cell)
				for i := range cell {
					all := values(r.Plus(i))
					codes[i], factors[i] = all[:fours], all[fours:]
				}
				for i, dots := range s.dots(codes, operand, kernel.Chunk/s.Traits.Group) {
					b.add(r.Plus(i/cell), t.Plus(i%cell), dots, factors[i/cell], summaries[i%cell])
				}
			})
		})
	})
}

// factor converts the D in a word's low bits, exactly.
func (s *spanReader) factor(word ir.Int) ir.Float {
	if s.DIsExponent {
		return word.Mask(0xff).Shl(23).AsFloat()
	}
	d := s.fromHalf(word, 0)
	if s.DShift != 0 {
		d = d.Mul(ir.F(1 / float32(int(1)<<s.DShift)))
	}
	return d
}

// sumSmallBlocks converts exactly, as the sums of 32 products stay below 2^24.
func (s *spanReader) sumSmallBlocks() {
	s.eachBlockChunk(blockChunk{
		load: func(r, chunk ir.Int) []ir.Int {
			halves := []ir.Int{s.listed(r, s.DAt, chunk, s.DField)}
			if s.HasMin {
				halves = append(halves, s.listed(r, s.MAt, chunk, 16))
			}
			return halves
		},
		factors: func(halves []ir.Int) []ir.Int {
			factors := []ir.Int{s.factor(halves[0]).Bits()}
			if s.HasMin {
				factors = append(factors, s.fromHalf(halves[1], 0).Bits())
			}
			return factors
		},
		summary: func(t, chunk ir.Int) []ir.Int { return s.summary(t, chunk.Times(2), 2) },
		add: func(r, t ir.Int, dots, factors, summary []ir.Int) {
			dot := factors[0].AsFloat().Mul(dots[0].Exactly())
			if s.HasMin {
				dot = dot.Add(factors[1].AsFloat().Mul(summary[1].AsFloat()))
			}
			s.sums.set(r, t, s.sums.get(r, t).Add(dot.Mul(summary[0].AsFloat())))
		},
	})
}

func (s *spanReader) sumLargeBlock() {
	groups, minWords := kernel.Chunk/s.Traits.Group, 0
	if s.HasMin {
		minWords = s.HeaderWords - s.MinsAt
	}
	headers := newGrid[ir.Int](s.Kernel, "headers", s.rows, ir.I(1+minWords))
	s.Unrolled(s.rows, func(r ir.Int) {
		words := s.field(r, ir.I(s.DAt), 1)
		for i := range minWords {
			words = append(words, s.field(r, ir.I(s.MinsAt+i), 1)...)
		}
		headers.setRow(r, words)
	})
	scaled := newGrid[ir.Int](s.Kernel, "scaled", s.rows, s.tokens)
	s.eachSum(func(r, t ir.Int) { scaled.set(r, t, ir.I(0)) })
	s.eachBlockChunk(blockChunk{
		load: func(r, chunk ir.Int) []ir.Int {
			if s.ScalesAt == kernel.InSigns {
				return nil
			}
			return []ir.Int{s.listed(r, s.ScalesAt, chunk, groups*s.ScaleField)}
		},
		factors: func(words []ir.Int) (scales []ir.Int) {
			for g := range groups {
				stored := words[0].Shr(g * s.ScaleField).Mask(1<<s.ScaleField - 1)
				scales = append(scales, stored.Times(int(s.Scale(1)-s.Scale(0))).Plus(int(s.Scale(0))))
			}
			return scales
		},
		summary: func(_, _ ir.Int) []ir.Int { return nil },
		add: func(r, t ir.Int, dots, scales, _ []ir.Int) {
			sum := scaled.get(r, t)
			for g, dot := range dots {
				sum = sum.Add(scales[g].Mul(dot))
			}
			scaled.set(r, t, sum)
		},
	})
	s.Unrolled(s.tokens, func(t ir.Int) {
		scale := s.summary(t, ir.I(kernel.BlockScale), 1)[0].AsFloat()
		var sums []ir.Int
		for i := 0; s.HasMin && i < groups; i++ {
			sums = append(sums, s.summary(t, ir.I(kernel.GroupSums(s.Traits.Group)+4*i), 4)...)
		}
		s.Unrolled(s.rows, func(r ir.Int) {
			header := headers.row(r, 1+minWords)
			dot := s.factor(header[0]).Mul(scaled.get(r, t).ToFloat())
			if s.HasMin {
				dot = dot.Add(s.fromHalf(header[0], 1).Mul(s.lows(header[1:], sums).Exactly()))
			}
			s.sums.set(r, t, dot.Mul(scale))
		})
	})
}

// lows multiplies each group's minimum by the sum of its part of the operand.
// That stays below 2^24.
func (s *spanReader) lows(mins, sums []ir.Int) ir.Int {
	var fours []ir.Int
	for _, word := range mins {
		if s.ScaleField == 8 {
			fours = append(fours, word)
		} else {
			fours = append(fours, word.Mask(0x0f0f0f0f), word.Shr(4).Mask(0x0f0f0f0f))
		}
	}
	total := ir.I(0)
	for i, four := range fours {
		total = total.AddDot(four, sums[len(fours)+i])
	}
	total = total.Shl(kernel.LowSumBits)
	for i, four := range fours {
		total = total.AddDot(four, sums[i])
	}
	return total
}

package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

// quantizer turns some spans of one row, which lie in local memory, into blocks.
type quantizer struct {
	*ir.Kernel
	values ir.Array[ir.Float]
	spans  ir.Int

	wanted func(form kernel.Form) ir.Bool
	// write stores one word of the row's entry of so many, in the list that
	// starts so many words, for each row, into a span.
	write func(form kernel.Form, span, list ir.Int, words int, word, value ir.Int)
}

const spanChunks = ref.MatrixSpan / kernel.Chunk

// quantize writes the forms that are wanted. A thread makes a word of codes at a time.
func (q quantizer) quantize() {
	words, chunks := q.spans.Times(kernel.CodeWords), q.spans.Times(spanChunks)
	byWord, byChunk := ir.Local[ir.Int](q.Kernel, "byWord", words), ir.Local[ir.Int](q.Kernel, "byChunk", chunks)
	q.Share(words, func(word ir.Int) {
		largest := ir.I(0)
		for i := range 4 {
			largest = largest.SignedMax(magnitude(q.values.Get(word.Times(4).Plus(i))))
		}
		byWord.Set(word, largest)
	})
	q.Barrier()
	q.Share(chunks, func(chunk ir.Int) { byChunk.Set(chunk, foldEight(byWord, chunk.Times(eight), 1, ir.Int.SignedMax)) })
	q.Barrier()

	scaleOf := func(form kernel.Form, chunk ir.Int) ir.Float {
		if form == kernel.SmallBlocks {
			return byChunk.Get(chunk).AsFloat().Mul(ir.F(ref.ScalePerLargest))
		}
		return foldEight(byChunk, chunk.Mask(-spanChunks), 1, ir.Int.SignedMax).AsFloat().Mul(ir.F(ref.ScalePerLargest))
	}
	// byWord now takes the sums of the words' codes, in a half for each form.
	halfOf := func(form kernel.Form) int { return 16 * int(form-kernel.SmallBlocks) }
	q.Share(words, func(word ir.Int) {
		chunk, four, sums := word.Over(chunkFours), word.Mod(chunkFours), ir.NewVar(q.Kernel, "sums", ir.I(0))
		for _, form := range []kernel.Form{kernel.SmallBlocks, kernel.LargeBlocks} {
			q.If(q.wanted(form), func() {
				inverse, codes, sum := reciprocal(scaleOf(form, chunk).Max(ir.F(ref.LeastScale))), ir.I(0), ir.I(0)
				for i := range 4 {
					code := nearest(q.values.Get(word.Times(4).Plus(i)).Mul(inverse))
					codes, sum = codes.Or(code.Mask(0xff).Shl(8*i)), sum.Add(code)
				}
				fourAt := four.Mod(4).Times(2).Add(four.Over(4))
				q.write(form, chunk.Over(spanChunks), chunk.Mod(spanChunks).Times(chunkFours), chunkFours, fourAt, codes)
				sums.Set(sums.Get().Or(sum.Mask(0xffff).Shl(halfOf(form))))
			})
		}
		byWord.Set(word, sums.Get())
	})
	q.Barrier()

	groupSum := func(form kernel.Form, group ir.Int, size int) ir.Int {
		sum := ir.I(0)
		for i := range size / 4 {
			sum = sum.Add(byWord.Get(group.Times(size/4).Plus(i)).SignedField(halfOf(form), 16))
		}
		return sum
	}
	// writeSums makes a span's word-th word of low bytes, and that of high bytes.
	writeSums := func(size int, span, word ir.Int, group func(i int) ir.Int) {
		low, high := ir.I(0), ir.I(0)
		for i := range 4 {
			sum := groupSum(kernel.LargeBlocks, span.Times(ref.MatrixSpan/size).Add(group(i)), size)
			low, high = low.Or(sum.Mask(1<<kernel.LowSumBits-1).Shl(8*i)), high.Or(sum.Shr(kernel.LowSumBits).Mask(0xff).Shl(8*i))
		}
		for i, bytes := range []ir.Int{low, high} {
			at := word.Plus(i * ref.MatrixSpan / size / 4)
			q.write(kernel.LargeBlocks, span, at.Mask(^3).Plus(kernel.CodeWords+kernel.GroupSums(size)), 4, at.Mod(4), bytes)
		}
	}
	q.Share(chunks, func(chunk ir.Int) {
		span, own := chunk.Over(spanChunks), chunk.Mod(spanChunks)
		q.If(q.wanted(kernel.SmallBlocks), func() {
			for i, summary := range []ir.Float{scaleOf(kernel.SmallBlocks, chunk), groupSum(kernel.SmallBlocks, chunk, kernel.Chunk).Exactly()} {
				q.write(kernel.SmallBlocks, span, own.Times(2).Plus(kernel.CodeWords), 2, ir.I(i), summary.Bits())
			}
		})
		q.If(q.wanted(kernel.LargeBlocks).And(own.Less(ir.I(4))), func() {
			writeSums(16, span, own, func(i int) ir.Int { return own.Over(2).Times(eight).Add(own.Mod(2)).Plus(2 * i) })
			q.If(own.Less(ir.I(2)), func() { writeSums(32, span, own, func(i int) ir.Int { return own.Times(4).Plus(i) }) })
			q.If(own.Equal(ir.I(0)), func() {
				q.write(kernel.LargeBlocks, span, ir.I(kernel.CodeWords+kernel.BlockScale), 1, ir.I(0), scaleOf(kernel.LargeBlocks, chunk).Bits())
			})
		})
	})
}

package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/gpu/ir"
)

// An engine is what multiplies a chunk of codes by a chunk of an operand. It
// decides how the threads of a lane share the work-group's rows and tokens.
type engine interface {
	// share is how many of those a thread sums.
	share(groupRows, groupTokens ir.Int) (rows, tokens ir.Int)
	// row and token say which they are.
	row(r ir.Int) ir.Int
	token(t ir.Int) ir.Int
	// padding keeps threads that write their sums in different banks of local memory.
	padding() int

	// cell is the number of the thread's rows, and of its tokens, that one call of dots covers.
	cell() int
	// loadPlane loads the thread's words of a plane, and fours takes its codes out of them.
	loadPlane(s *spanReader, r, at ir.Int, plane kernel.Plane) []ir.Int
	fours(words []ir.Int, plane kernel.Plane) []ir.Int
	// ownFours says which of a chunk's fours those are: the first, and every so many after it.
	ownFours() (first ir.Int, step int)
	// loadOperand loads the thread's words of a chunk, for the cell that starts at its token t.
	loadOperand(s *spanReader, t, chunk ir.Int) []ir.Int
	// dots takes the fours of a cell's rows, and gives the products of each
	// group of a chunk, by row and then by token.
	dots(codes [][]ir.Int, operand []ir.Int, groups int) [][]ir.Int
}

const chunkFours = kernel.Chunk / 4

// threadEngine gives each thread rows of its own, and all the tokens.
type threadEngine struct{ threads, own ir.Int }

func newThreadEngine(k *ir.Kernel, threads ir.Int) engine {
	return threadEngine{threads, k.Thread().Rem(threads)}
}

func (e threadEngine) share(groupRows, groupTokens ir.Int) (rows, tokens ir.Int) {
	return groupRows.Div(e.threads), groupTokens
}

func (e threadEngine) row(r ir.Int) ir.Int { return e.own.Add(r.Mul(e.threads)) }
func (threadEngine) token(t ir.Int) ir.Int { return t }
func (threadEngine) padding() int          { return 0 }
func (threadEngine) cell() int             { return 1 }

func (threadEngine) loadPlane(s *spanReader, r, at ir.Int, plane kernel.Plane) (words []ir.Int) {
	for i := 0; i < plane.Bits; i += plane.Width() {
		words = append(words, s.field(r, at.Plus(i), plane.Width())...)
	}
	return words
}

func (threadEngine) fours(words []ir.Int, plane kernel.Plane) (fours []ir.Int) {
	for q := range chunkFours {
		fours = append(fours, words[q%plane.Bits].Shr(q/plane.Bits*plane.Bits))
	}
	return fours
}

func (threadEngine) ownFours() (first ir.Int, step int) { return ir.I(0), 1 }

func (threadEngine) loadOperand(s *spanReader, t, chunk ir.Int) []ir.Int {
	return s.entry(t, chunk.Times(chunkFours), chunkFours)
}

func (threadEngine) dots(codes [][]ir.Int, operand []ir.Int, groups int) [][]ir.Int {
	dots := make([]ir.Int, groups)
	for q, four := range codes[0] {
		g := q * groups / chunkFours
		if q%(chunkFours/groups) == 0 {
			dots[g] = ir.I(0)
		}
		dots[g] = dots[g].AddDot(four, operand[kernel.FourAt(q)])
	}
	return [][]ir.Int{dots}
}

// matrixEngine gives each subgroup rows of its own, in sixteens. The weights and
// the operand lie in memory as ir.MatrixDot wants them, so they need no staging.
type matrixEngine struct {
	subgroups, subgroup ir.Int
	g, c                ir.Int // as ir.MatrixDot names them
}

func newMatrixEngine(k *ir.Kernel, threads ir.Int) engine {
	within := k.Thread().Mod(ir.Subgroup)
	return matrixEngine{threads.Over(ir.Subgroup), k.Thread().Rem(threads).Over(ir.Subgroup), within.Over(4), within.Mod(4)}
}

func (e matrixEngine) share(groupRows, groupTokens ir.Int) (rows, tokens ir.Int) {
	return groupRows.Div(e.subgroups).Over(kernel.Tile), groupTokens.Over(kernel.TokenTile / 2)
}

func (e matrixEngine) row(r ir.Int) ir.Int {
	return e.subgroup.Times(kernel.Tile).Add(e.g).Add(r.Mul(e.subgroups).Times(kernel.Tile))
}

func (e matrixEngine) token(t ir.Int) ir.Int {
	return e.c.Times(2).Add(t.Over(2).Times(kernel.TokenTile).Add(t.Mod(2)))
}

func (matrixEngine) padding() int { return 4 }
func (matrixEngine) cell() int    { return 2 }

func (e matrixEngine) loadPlane(s *spanReader, r, at ir.Int, plane kernel.Plane) (words []ir.Int) {
	for i := 0; i < plane.Bits; i += plane.Width() {
		base := s.fieldBase(r, plane.Width()).Add(e.c.Mod(plane.Width()))
		words = append(words, s.weights.Words(base, at.Plus(i).Times(kernel.Tile), 1)...)
	}
	return words
}

func (e matrixEngine) fours(words []ir.Int, plane kernel.Plane) []ir.Int {
	if len(words) == 2 {
		return words
	}
	word := words[0]
	if plane.Bits < 4 {
		word = word.ShrBy(e.c.Mask(-plane.Bits))
	}
	return []ir.Int{word, word.Shr(4)}
}

func (e matrixEngine) ownFours() (first ir.Int, step int) { return e.c, 4 }

func (e matrixEngine) loadOperand(s *spanReader, t, chunk ir.Int) []ir.Int {
	return s.operand.blocks(s.operandTile(t).Add(e.g.Times(chunkFours)).Add(e.c.Times(2)), chunk.Times(kernel.TokenTile*chunkFours), 2)
}

func (matrixEngine) dots(codes [][]ir.Int, operand []ir.Int, groups int) [][]ir.Int {
	dots := make([][]ir.Int, 4)
	for g := range groups {
		right := [2]ir.Int(operand)
		if groups == 2 {
			right[1-g] = ir.I(0)
		}
		for i, dot := range ir.MatrixDot([4]ir.Int{codes[0][0], codes[1][0], codes[0][1], codes[1][1]}, right) {
			dots[i] = append(dots[i], dot)
		}
	}
	return dots
}

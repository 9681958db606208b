package main

import "github.com/lockstep/lockstep/internal/numeric/tile"

// isa is one way to multiply bytes. Each has a table of kernels.
type isa struct {
	name, suffix string // of the table, and of its own kernels
	multiplyAdds int    // in one instruction
}

var (
	widening = isa{"widening", "Widening", 8}
	neon     = isa{"neon", "SDOT", 16}
	i8mm     = isa{"i8mm", "I8MM", 32}
)

// peak writes the Peak kernel. It has enough sums that none waits for its last product.
func (a *assembler) peak(set isa) string {
	return a.function("peak"+set.suffix, "(rounds int)", func() {
		product := map[isa]instruction{widening: smlal, neon: sdotLane.with(0), i8mm: smmla}[set]
		sums, weights, x := a.result(zero, 24), a.result(zero, 1), a.result(zero, 1)
		a.repeat("round", a.argument("rounds"), 1, func() {
			for range tile.PeakMultiplyAdds / set.multiplyAdds / len(sums) {
				a.do(product, sums, weights, x)
			}
		})
	})
}

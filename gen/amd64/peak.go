package main

import "github.com/lockstep/lockstep/internal/numeric/tile"

// peak keeps the vector units as busy with products of bytes as they can be.
func (a *assembler) peak() string {
	return a.function("peak", "(rounds int)", func() {
		sums, w, product := a.vectors(12), a.vector(), a.vector()
		a.zero(append(sums, w)...)
		a.repeat("round", a.argument("rounds"), 1, func() {
			for i := range tile.PeakMultiplyAdds / a.bytes {
				if sum := sums[i%len(sums)]; a.vnni {
					a.dotBytes(w, w, sum)
				} else {
					a.VPMADDUBSW(w, w, product)
					a.VPADDW(product, sum, sum)
				}
			}
		})
	})
}

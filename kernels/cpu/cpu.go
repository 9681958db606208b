// Package cpu holds the CPU's SIMD kernels. gen/amd64 and gen/arm64 write the
// assembly and the tables; only the choice among them is written by hand.
//
// It is one of Lockstep's insides, with no compatibility promise.
package cpu

// scanWidth is the number of values that skipBelow looks at together.
const scanWidth = 32

// FirstAbove returns the index of the first value above the threshold, or len(x).
func FirstAbove(x []float32, threshold float32) int {
	i := 0
	if whole := len(x) &^ (scanWidth - 1); whole > 0 {
		i = skipBelow(x[:whole], threshold)
	}
	for i < len(x) && !(x[i] > threshold) {
		i++
	}
	return i
}

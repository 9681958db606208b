// Package ref is the oracle: the forward pass, the ops that it is made of, and
// each op as plain scalar Go. Every other backend must give its exact bits.
//
// Read forward.go first. It records a [Program], a list of ops over opaque
// tensors. A [Backend] loads programs and runs them on a [Batch] of rows.
// [Scalar] is the backend that defines the results, with the arithmetic in
// float.go, vector.go, multiply.go and attend.go; docs/arithmetic.md says the
// same in prose.
//
// It is one of Lockstep's insides, with no compatibility promise.
package ref

// ArithmeticVersion rises with every release that changes any bit of a result.
const ArithmeticVersion = 1

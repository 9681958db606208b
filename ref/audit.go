package ref

import (
	"fmt"
	"math"
)

// Audit makes the scalar ops panic on any step that devices would not agree on:
// a subnormal, an infinity, a NaN, or a rounded product where a backend may
// fuse. Tests set it before any pass runs.
var Audit bool

func auditNormal(x float64) {
	if size := math.Abs(x); size != 0 && !(size >= 0x1p-126 && size <= math.MaxFloat32) {
		panic(fmt.Sprintf("ref: %g is not a normal float32", x))
	}
}

func auditProduct(a, b float32) {
	auditNormal(float64(a))
	auditNormal(float64(b))
	auditNormal(float64(a) * float64(b))
}

func auditExact(a, b float32) {
	if float64(float32(a*b)) != float64(a)*float64(b) {
		panic(fmt.Sprintf("ref: %g·%g is not exact", a, b))
	}
}

package main

import (
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/ref"
)

// normer works out what a norm scales by.
type normer struct {
	k                *ir.Kernel
	ahead            ir.Int
	epsilon, inverse ir.Float
}

func aheadParam(k *ir.Kernel) ir.Int {
	return k.Special("NormAhead", "loads that a thread keeps in flight as it sums squares")
}

func normParams(k *ir.Kernel) normer {
	return normer{k, aheadParam(k), k.Param("Epsilon", "as bits").AsFloat(), k.Param("Inverse", "the bits of the reciprocal of the count").AsFloat()}
}

// scale is that of the vector at x. All of a work-group must call it.
func (n normer) scale(scratch ir.Buffer, x, width ir.Int) ir.Float {
	k := n.k
	lanes, folded := ir.Local[ir.Float](k, "lanes", ir.I(ref.Lanes)), ir.Local[ir.Float](k, "folded", ir.I(eight))
	k.If(k.Thread().Less(ir.I(ref.Lanes)), func() {
		sum, loaded := ir.NewVar(k, "squares", ir.F(0)), ir.Private[ir.Float](k, "loaded", n.ahead)
		k.For(k.Thread(), width, n.ahead.Times(ref.Lanes), func(first ir.Int) {
			index := func(i ir.Int) ir.Int { return first.Add(i.Times(ref.Lanes)) }
			k.Unrolled(n.ahead, func(i ir.Int) { loaded.Set(i, scratch.Float(x.Add(index(i).Min(width.Plus(-1))))) })
			k.Unrolled(n.ahead, func(i ir.Int) {
				v := ir.Select(index(i).Less(width), loaded.Get(i), ir.F(0))
				sum.Set(sum.Get().Add(v.Mul(v)))
			})
		})
		lanes.Set(k.Thread(), sum.Get())
	})
	k.Barrier()
	k.If(k.Thread().Less(ir.I(eight)), func() { folded.Set(k.Thread(), foldEight(lanes, k.Thread(), eight, ir.Float.Add)) })
	k.Barrier()
	return rsqrt(n.epsilon.Add(foldEight(folded, ir.I(0), 1, ir.Float.Add).Mul(n.inverse)))
}

package main

import (
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/gen/formula"
	"github.com/lockstep/lockstep/gen/gpu/ir"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// choices addresses the records of the experts that the rows use.
type choices struct{ at, used ir.Int }

func choiceParams(k *ir.Kernel) choices {
	return choices{k.Param("Choices", ""), k.Param("Used", "choices of each row")}
}

func (c choices) field(choice ir.Int, field int) ir.Int {
	return c.at.Add(choice.Times(kernel.ChoiceWords)).Plus(field)
}

// route has each of a row's work-groups choose, which keeps its barriers out of branches. The first writes.
func route() *ir.Kernel {
	p := newProducer("Route", "is ref.Routing.Choose. It also makes X ready for Multiply, and seats each choice at its own number, which serves a lone row.")
	scales, c := p.Reads("Scales", ""), choiceParams(p.Kernel)
	x, logits, experts := p.Param("X", ""), p.Param("Logits", ""), p.Param("Experts", "")
	scaled, overAll := p.Param("Scaled", "1 if there are Scales").Unequal(ir.I(0)), p.Param("OverAll", "1 or 0").Unequal(ir.I(0))
	owners := p.Param("Owners", "")

	keys := ir.Local[ir.Int](p.Kernel, "keys", ir.I(model.MaxExperts))
	p.Share(experts.OverUp(eight).Times(eight), func(e ir.Int) {
		logit := p.scratch.Float(logits.Add(p.row.Mul(experts)).Add(e.Min(experts.Plus(-1))))
		keys.Set(e, ir.Select(e.Less(experts), ordered(tame(logit)), ir.I(absent)))
	})
	p.Barrier()
	best := ir.Local[ir.Int](p.Kernel, "best", ir.I(model.MaxUsed))
	p.Share(experts, func(e ir.Int) {
		rank := rankAmong(p.Kernel, keys, experts, keys.Get(e), e, func(other ir.Int) ir.Int { return other })
		p.If(rank.Less(c.used), func() { best.Set(rank, e) })
	})
	p.Barrier()

	chosen, powers := ir.Local[ir.Int](p.Kernel, "chosen", ir.I(model.MaxUsed)), ir.Local[ir.Float](p.Kernel, "powers", ir.I(model.MaxExperts))
	p.Share(c.used, func(i ir.Int) {
		own := best.Get(i)
		chosen.Set(sumOf(p.Kernel, ir.I(0), c.used, ir.I(1), func(other ir.Int) ir.Int { return oneIf(best.Get(other).Less(own)) }), own)
	})
	logit := func(e ir.Int) ir.Float { return ordered(keys.Get(e)).AsFloat() }
	highest := logit(best.Get(ir.I(0)))
	p.Share(experts, func(e ir.Int) {
		powers.Set(e, evaluate(formula.BoundedExp2(input(logit(e).Sub(highest).Mul(ir.F(ref.Log2E))))).float)
	})
	p.Barrier()
	p.Share(ir.Select(p.span.Equal(ir.I(0)), c.used, ir.I(0)), func(i ir.Int) {
		total := ir.NewVar(p.Kernel, "total", ir.F(0))
		p.For(ir.I(0), ir.Select(overAll, experts, c.used), ir.I(1), func(j ir.Int) {
			total.Set(total.Get().Add(powers.Get(ir.Select(overAll, j, chosen.Get(j.Min(c.used.Plus(-1)))))))
		})
		choice, expert := p.row.Mul(c.used).Add(i), chosen.Get(i)
		weight := ir.NewVar(p.Kernel, "weight", powers.Get(expert).Mul(reciprocal(total.Get())))
		p.If(scaled, func() { weight.Set(weight.Get().Mul(scales.Float(expert))) })
		p.scratch.Set(c.field(choice, kernel.ChoiceExpert), expert)
		p.scratch.Set(c.field(choice, kernel.ChoiceWeight), tame(weight.Get()))
		p.scratch.Set(c.field(choice, kernel.ChoiceSeat), choice)
		p.scratch.Set(owners.Add(choice), expert)
	})
	return p.produce(func(col ir.Int) ir.Int { return p.element(x, col).Bits() })
}

// tally numbers an expert's choices thread by thread. Any order would do, since a seat changes no bit.
func tally() *ir.Kernel {
	k := ir.New("Tally", "numbers the choices of each expert, counts the seats that those take, and empties all the seats.\nIt takes a work-group for each expert.")
	scratch, c := k.Writes("Scratch", ""), choiceParams(k)
	count, experts := k.Param("Rows", "").Mul(c.used), k.Param("Experts", "")
	taken, align := k.Param("Taken", "where each expert's number of seats goes"), k.Param("Align", "which that is rounded up to; a power of two")
	owners, seats := k.Param("Owners", ""), k.Param("Seats", "")

	k.For(k.Group().Mul(k.Threads).Add(k.Thread()), seats, experts.Mul(k.Threads), func(seat ir.Int) { scratch.Set(owners.Add(seat), ir.I(kernel.None)) })
	isOwn := func(choice ir.Int) ir.Bool { return scratch.Get(c.field(choice, kernel.ChoiceExpert)).Equal(k.Group()) }
	found := ir.Local[ir.Int](k, "found", k.Threads)
	found.Set(k.Thread(), sumOf(k, k.Thread(), count, k.Threads, func(choice ir.Int) ir.Int { return oneIf(isOwn(choice)) }))
	k.Barrier()
	next := ir.NewVar(k, "next", sumOf(k, ir.I(0), k.Thread().Min(count), ir.I(1), found.Get))
	k.Share(count, func(choice ir.Int) {
		k.If(isOwn(choice), func() {
			scratch.Set(c.field(choice, kernel.ChoiceNumber), next.Get())
			next.Set(next.Get().Plus(1))
		})
	})
	k.If(k.Thread().Equal(k.Threads.Plus(-1)), func() {
		scratch.Set(taken.Add(k.Group()), next.Get().Add(align).Plus(-1).And(ir.I(0).Sub(align)))
	})
	return k
}

func seat() *ir.Kernel {
	p := newProducer("Seat", "gives each choice its seat, and makes its row of X ready there for Multiply. Its rows are the choices.")
	c, choice := choiceParams(p.Kernel), p.row
	x, taken, owners := p.Param("X", "").Add(choice.Div(c.used).Mul(p.width)), p.Param("Taken", ""), p.Param("Owners", "")

	expert := p.scratch.Get(c.field(choice, kernel.ChoiceExpert))
	lanes, folded := ir.Local[ir.Int](p.Kernel, "lanes", ir.I(ref.Lanes)), ir.Local[ir.Int](p.Kernel, "folded", ir.I(eight))
	p.Share(ir.I(ref.Lanes), func(lane ir.Int) {
		lanes.Set(lane, sumOf(p.Kernel, lane, expert, ir.I(ref.Lanes), func(e ir.Int) ir.Int { return p.scratch.Get(taken.Add(e)) }))
	})
	p.Barrier()
	p.Share(ir.I(eight), func(i ir.Int) { folded.Set(i, foldEight(lanes, i, eight, ir.Int.Add)) })
	p.Barrier()
	p.row = foldEight(folded, ir.I(0), 1, ir.Int.Add).Add(p.scratch.Get(c.field(choice, kernel.ChoiceNumber)))
	p.If(p.span.Or(p.Thread()).Equal(ir.I(0)), func() {
		p.scratch.Set(c.field(choice, kernel.ChoiceSeat), p.row)
		p.scratch.Set(owners.Add(p.row), expert)
	})
	return p.produce(func(col ir.Int) ir.Int { return p.scratch.Get(x.Add(col)) })
}

// mix loads eight results at a time, repeating the last with a weight of zero.
func mix() *ir.Kernel {
	p := newProducer("Mix", "adds up the weighted results of each row's experts, which ends ref.Experts.")
	c, results, residual := choiceParams(p.Kernel), p.Param("Results", "a row for each seat"), p.Param("Residual", "or None")
	return p.produce(func(col ir.Int) ir.Int {
		sum := ir.NewVar(p.Kernel, "mixed", ir.F(0))
		p.For(ir.I(0), c.used, ir.I(eight), func(first ir.Int) {
			total := sum.Get()
			for i := range eight {
				choice := p.row.Mul(c.used).Add(first.Plus(i).Min(c.used.Plus(-1)))
				weight := ir.Select(first.Plus(i).Less(c.used), p.scratch.Float(c.field(choice, kernel.ChoiceWeight)), ir.F(0))
				total = total.Add(weight.Mul(p.scratch.Float(results.Add(p.scratch.Get(c.field(choice, kernel.ChoiceSeat)).Mul(p.width)).Add(col))))
			}
			sum.Set(total)
		})
		return p.tameSum(sum.Get(), residual, col)
	})
}

func oneIf(condition ir.Bool) ir.Int { return ir.Select(condition, ir.I(1), ir.I(0)) }

// sumOf adds up a term for each turn of a loop.
func sumOf(k *ir.Kernel, from, to, step ir.Int, term func(i ir.Int) ir.Int) ir.Int {
	sum := ir.NewVar(k, "sum", ir.I(0))
	k.For(from, to, step, func(i ir.Int) { sum.Set(sum.Get().Add(term(i))) })
	return sum.Get()
}

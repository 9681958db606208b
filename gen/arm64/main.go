// Command arm64 writes the NEON kernels and their dispatch tables: one for CPUs
// with SDOT, and one for those without. Run it from the repository's root.
//
// It is one of Lockstep's insides, with no compatibility promise.
package main

import (
	"errors"
	"log"

	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	stubs := table.NewFile("arm64")

	// Only the integer products differ between the two tables.
	shared := &assembler{stubs: stubs}
	tier := table.Tier{Prepare: shared.prepareKernels(), Multiply: map[quant.Format][]string{}}
	for queries := 1; queries <= mostQueries; queries++ {
		tier.Mix = append(tier.Mix, shared.mix(queries))
	}
	tier.Others = map[string]string{
		"Softmax": shared.softmax(), "Merge": shared.merge(), "Squares": shared.squares(), "Rotate": shared.rotate(),
		"Halves": shared.halves(), "Stream": shared.stream(), "ReadState": shared.readState(), "ChangeState": shared.changeState(),
	}
	tier.AddElementwise(shared.elementwise)
	shared.skipBelow()
	for _, format := range quant.All {
		if format.Traits().Grid != nil {
			shared.expander(format)
		}
		if format.IsFloat() {
			tier.Multiply[format] = shared.multiplyKernels(format, isa{})
		}
	}
	err := shared.save("shared")

	for _, set := range []isa{neon, widening} {
		a := &assembler{stubs: stubs}
		for _, format := range quant.All {
			if !format.IsFloat() {
				tier.Multiply[format] = a.multiplyKernels(format, set)
			}
		}
		tier.Name, tier.Others["Peak"] = set.name, a.peak(set)
		stubs.Add(tier)
		err = errors.Join(err, a.save("multiply_"+set.name))
	}
	return errors.Join(err, stubs.Save())
}

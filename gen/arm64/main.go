// Command arm64 writes the NEON kernels and their dispatch tables: one for CPUs
// with i8mm, one for those with SDOT, and one for the rest. Run it from the repository's root.
//
// It is one of Lockstep's insides, with no compatibility promise.
package main

import (
	"errors"
	"log"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/internal/numeric/tile"
)

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	stubs := table.NewFile("arm64")

	// Only the integer products differ between the tables.
	shared := &assembler{stubs: stubs}
	tier := table.Tier{Prepare: shared.prepareKernels(quant.All, isa{}), Multiply: map[quant.Format][]string{}}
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
			tier.Multiply[format] = shared.multiplyKernels(format, isa{}, 1)
		}
	}
	err := shared.save("shared")

	shared = &assembler{stubs: stubs}
	tier.Loading = map[string]map[quant.Format]string{"Pack": shared.packKernels(), "Quantize": shared.quantizeKernels()}
	err = errors.Join(err, shared.save("load"))

	integers := slices.DeleteFunc(slices.Clone(quant.All), quant.Format.IsFloat)
	for _, set := range []isa{widening, neon, i8mm} {
		a := &assembler{stubs: stubs}
		if set == i8mm {
			maps.Copy(tier.Prepare, a.prepareKernels(integers, set))
		}
		for _, format := range integers {
			fewest := 1
			if set == i8mm { // for fewer tokens it keeps neon's kernels
				fewest = fewestPaired(tile.LayoutOf(format).Operand)
			}
			tier.Multiply[format] = append(tier.Multiply[format][:fewest-1], a.multiplyKernels(format, set, fewest)...)
		}
		tier.Name, tier.Others["Peak"] = set.name, a.peak(set)
		stubs.Add(tier)
		err = errors.Join(err, a.save("multiply_"+set.name))
	}
	return errors.Join(err, stubs.Save())
}

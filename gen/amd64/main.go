// Command amd64 writes the AVX2 and AVX-512 kernels, with avo, and their
// dispatch tables, with jennifer. Run it from the repository's root.
//
// It is one of Lockstep's insides, with no compatibility promise.
package main

import (
	"errors"
	"log"
	"strings"

	"github.com/lockstep/lockstep/gen/table"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	stubs := table.NewFile("amd64")

	// These gain nothing from wider vectors, so both tiers use the one copy.
	shared := newAssembler(avx2, stubs)
	prepare := shared.prepareKernels()
	shared.skipBelow()
	err := shared.save("shared")

	shared = newAssembler(avx2, stubs)
	loading := map[string]map[quant.Format]string{"Pack": shared.packKernels(), "Quantize": shared.quantizeKernels()}
	err = errors.Join(err, shared.save("load"))

	for _, set := range []isa{avx2, avx512} {
		tier := table.Tier{Name: strings.ToLower(set.name), Prepare: prepare, Loading: loading, Multiply: map[quant.Format][]string{}}

		a := newAssembler(set, stubs)
		for _, format := range quant.All {
			if format.Traits().Grid != nil {
				a.expander(format)
			}
			for tokens := 1; tokens <= set.tokens; tokens++ {
				tier.Multiply[format] = append(tier.Multiply[format], a.multiply(format, tokens))
			}
		}
		err = errors.Join(err, a.save("multiply_"+tier.Name))

		a = newAssembler(set, stubs)
		for queries := 1; queries <= mostQueries; queries++ {
			tier.Mix = append(tier.Mix, a.mix(queries))
		}
		tier.Others = map[string]string{
			"Softmax": a.softmax(), "Merge": a.merge(), "Squares": a.squares(), "Rotate": a.rotate(), "Halves": a.halves(), "Stream": a.stream(),
			"Peak": a.peak(), "ReadState": a.readState(), "ChangeState": a.changeState(),
		}
		tier.AddElementwise(a.elementwise)
		err = errors.Join(err, a.save("vector_"+tier.Name))
		stubs.Add(tier)
	}
	return errors.Join(err, stubs.Save())
}

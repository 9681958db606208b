// Command amd64 writes the kernels of the x86-64 tiers, with avo, and their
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

	// These gain nothing from wider vectors, so all tiers use the one copy.
	shared := newAssembler(avx2, stubs)
	prepare, apart := shared.prepareKernels()
	shared.skipBelow()
	err := shared.save("shared")

	shared = newAssembler(avx2, stubs)
	loading := map[string]map[quant.Format]string{"Pack": shared.packKernels(), "Quantize": shared.quantizeKernels()}
	err = errors.Join(err, shared.save("load"))

	for _, sets := range [][2]isa{{avx2, avxVNNI}, {avx512, avx512BW}} {
		err = errors.Join(err, tiers(sets, table.Tier{Prepare: prepare, Apart: apart, Loading: loading}, stubs))
	}
	return errors.Join(err, stubs.Save())
}

// tiers writes two tiers of one width. They differ only in how they multiply integers,
// so the second takes its other kernels from the first.
func tiers(sets [2]isa, tier table.Tier, stubs *table.File) error {
	a := newAssembler(sets[0], stubs)
	for queries := 1; queries <= mostQueries; queries++ {
		tier.Mix = append(tier.Mix, a.mix(queries))
	}
	tier.Others = map[string]string{
		"Softmax": a.softmax(), "Merge": a.merge(), "Squares": a.squares(), "Rotate": a.rotate(), "Halves": a.halves(), "Stream": a.stream(),
		"ReadState": a.readState(), "ChangeState": a.changeState(),
	}
	tier.AddElementwise(a.elementwise)
	err := a.save("vector_" + strings.ToLower(a.name))

	tier.Multiply = map[quant.Format][]string{}
	apart := tier.Apart
	for i, set := range sets {
		a, tier.Name = newAssembler(set, stubs), strings.ToLower(set.name)
		if tier.Apart = apart; set.vnni {
			tier.Apart = nil
		}
		for _, format := range quant.All {
			if i == 0 && format.Traits().Grid != nil {
				a.expander(format)
			}
			if i == 0 || !format.IsFloat() {
				tier.Multiply[format] = a.multiply(format)
			}
		}
		tier.Others["Peak"] = a.peak()
		err = errors.Join(err, a.save("multiply_"+tier.Name))
		stubs.Add(tier)
	}
	return err
}

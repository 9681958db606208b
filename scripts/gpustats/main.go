// Command gpustats prints what can be known of the GPU kernels' speed with no GPU:
// what AMD's and NVIDIA's compilers make of them, and what a pass asks of a device.
// Run it from the repository's root, on Linux.
//
// It needs Mesa's RADV (Debian: mesa-vulkan-drivers), which compiles for a GPU that
// is not there. For NVIDIA it needs clang and ptxas (PyPI: nvidia-cuda-nvcc-cu12).
//
//	go run ./scripts/gpustats -clang clang-15 -ptxas PATH/ptxas
//	go run ./scripts/gpustats -format IQ3_S
//	go run ./scripts/gpustats -shape qwen3.5-4b
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/kernel"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/numeric/quant"
	"github.com/lockstep/lockstep/ref"
)

func main() {
	clang, ptxas := flag.String("clang", "clang", "a clang that compiles for NVPTX"), flag.String("ptxas", "", "NVIDIA's assembler; without it, NVIDIA is left out")
	name := flag.String("format", "", "count only the kernels that multiply, with all weights in this format")
	shape := flag.String("shape", "qwen3-4b", "of the model, as for lockstep bench; qwen3-30b-a3b has experts, and qwen3.5-4b recurrent layers")
	flag.Parse()
	log.SetFlags(0)
	if os.Getenv(childVariable) != "" {
		must(0, compileHere())
		return
	}
	format, formats := quant.Q4_K, synth.Formats(synth.Q4KM)
	if *name != "" {
		var known bool
		if format, known = quant.Parse(*name); !known || format.IsFloat() {
			log.Fatalf("-format %s is no integer format; use one in %v", *name, quant.All)
		}
		formats = synth.Uniform(format)
	}
	counted := func(f findings) []driver.KernelSource {
		return slices.DeleteFunc(f.kernels, func(k driver.KernelSource) bool { return *name != "" && !strings.Contains(k.Name, "Multiply") })
	}
	cache := must(os.MkdirTemp("", "gpustats"))
	defer os.RemoveAll(cache)
	must(0, os.Setenv("LOCKSTEP_CACHE", cache))

	amd := must(survey(*shape, driver.Vulkan, false, formats))
	fmt.Printf("dispatches in %d layer(s), for 1 row: %d; for 8 rows: %d\n", amd.period, amd.dispatches[1], amd.dispatches[8])
	fmt.Printf("bytes read back for a row's best logits: %d\n\n", amd.readBack)
	reportRADV(counted(amd), format)
	if *ptxas == "" {
		return
	}
	kernels, spilling := counted(must(survey(*shape, driver.OpenCL, true, formats))), 0
	for _, k := range kernels {
		if bytes := must(ptxasSpills(*clang, *ptxas, k)); bytes > 0 {
			fmt.Printf("%s%v keeps %d bytes on the stack\n", k.Name, k.Constants, bytes)
			spilling++
		}
	}
	fmt.Printf("ptxas, sm_90: %d of %d kernels spill\n", spilling, len(kernels))
}

func reportRADV(kernels []driver.KernelSource, format quant.Format) {
	fmt.Println("Multiply for", format, "on navi21\ntokens  rows a thread  lanes  unroll  registers  instructions  for each multiply-add")
	spilling := 0
	for _, k := range kernels {
		s := must(radv(k))
		if s.spills > 0 {
			fmt.Printf("%s%v spills\n", k.Name, k.Constants)
			spilling++
		}
		if k.Name != "Multiply" || int(k.Constants[1]) != kernel.FormatBit(format) {
			continue
		}
		threads, tokens, groupRows, lanes, unroll := k.Constants[0], k.Constants[2], k.Constants[3], k.Constants[4], k.Constants[5]
		if format.Traits().Grid != nil && tokens >= kernel.TokenTile {
			unroll = min(unroll, kernel.GridUnroll)
		}
		rows := groupRows * lanes / threads
		each := float64(s.forASpan(ref.MatrixSpan/kernel.Chunk/int(unroll))) / float64(tokens*rows*ref.MatrixSpan)
		fmt.Printf("%6d %14d %6d %7d %10d %13d %22.3f\n", tokens, rows, lanes, unroll, s.registers, s.instructions, each)
	}
	fmt.Printf("\nRADV, navi21: %d of %d kernels spill\n", spilling, len(kernels))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

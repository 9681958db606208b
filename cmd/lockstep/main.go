// Lockstep runs language models with speculative decoding, on the CPU, Vulkan and OpenCL, with the same bits on each.
package main

import (
	"github.com/lockstep/lockstep/accel"
	"github.com/lockstep/lockstep/internal/app/cli"
)

var program = cli.Program{Name: "lockstep", Open: accel.Open, GPUs: accel.Devices}

func main() {
	accel.EnableProbes()
	program.Main()
}

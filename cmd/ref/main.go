// Ref is Lockstep in pure Go: it runs on the CPU, and loads no shared library.
package main

import (
	"github.com/lockstep/lockstep/internal/app/cli"
	"github.com/lockstep/lockstep/internal/backend/device"
)

func main() {
	cli.Program{Name: "ref", Open: device.OpenCPU}.Main()
}

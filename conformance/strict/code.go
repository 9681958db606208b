package strict

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
)

// From the SPIR-V specification.
const (
	spirvMagic, headerWords, version13 = 0x07230203, 5, 0x010300

	opCapability, opDecorate, noContraction                     = 17, 71, 42
	opFAdd, opFSub, opFMul, opFDiv                              = 129, 131, 133, 136
	denormPreserve, denormFlushToZero, signedZeroInfNanPreserve = 4464, 4465, 4466
	roundingModeRTE, roundingModeRTZ                            = 4467, 4468
	cooperativeMatrix                                           = 6022
	dotProductPacked, dotProduct                                = 6018, 6019
)

// checkSPIRV refuses a module that relies on what the device has not promised. A
// software driver runs it all the same. What is not SPIR-V is left to the driver.
func checkSPIRV(module []byte, info driver.Info) error {
	words := make([]uint32, len(module)/4)
	if _, err := binary.Decode(module, binary.LittleEndian, words); err != nil || len(words) < headerWords || words[0] != spirvMagic || info.API != driver.Vulkan {
		return nil
	}
	if words[1] > version13 {
		return errors.New("its SPIR-V is newer than the 1.3 of Vulkan 1.1")
	}
	offered := map[uint32]bool{
		denormPreserve: false, denormFlushToZero: false, signedZeroInfNanPreserve: false, roundingModeRTZ: false,
		roundingModeRTE: info.RoundsToNearest, dotProductPacked: info.Limits.Dot, dotProduct: info.Limits.Dot, cooperativeMatrix: info.Limits.Matrix,
	}
	exact := map[uint32]bool{}
	for words = words[headerWords:]; len(words) > 0; {
		length := int(words[0] >> 16)
		if length == 0 || length > len(words) {
			return errors.New("its SPIR-V is cut short")
		}
		in := append(words[:length:length], 0, 0) // so that any instruction has two operands
		words = words[length:]
		switch in[0] & 0xffff {
		case opCapability:
			if allowed, optional := offered[in[1]]; optional && !allowed {
				return fmt.Errorf("it declares the capability %d, which the device has not promised", in[1])
			}
		case opDecorate:
			exact[in[1]] = exact[in[1]] || in[2] == noContraction
		case opFAdd, opFSub, opFMul:
			if !exact[in[2]] {
				return errors.New("a float operation lacks NoContraction, so a GPU may fuse or reorder it")
			}
		case opFDiv:
			return errors.New("it divides floats, which a GPU need not round correctly")
		}
	}
	return nil
}

// checkOpenCL refuses floats that the compiler is free to fuse, as it is by default.
func checkOpenCL(source string, info driver.Info) error {
	if info.API == driver.OpenCL && strings.Contains(source, "float") && !strings.Contains(source, "#pragma OPENCL FP_CONTRACT OFF") {
		return errors.New("it has floats, and does not turn FP_CONTRACT off")
	}
	return nil
}

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/accel/driver"
	"github.com/lockstep/lockstep/accel/vulkan"
)

// RADV reads its settings as it loads and reports on stderr, so a child compiles each kernel.
const childVariable = "GPUSTATS_CHILD"

func compileHere() error {
	var source driver.KernelSource
	if err := json.NewDecoder(os.Stdin).Decode(&source); err != nil {
		return err
	}
	infos, err := vulkan.Driver{}.Devices()
	index := slices.IndexFunc(infos, func(info driver.Info) bool { return strings.Contains(info.Name, "NAVI21") })
	if index < 0 {
		return errors.Join(errors.New("RADV is not installed"), err)
	}
	device, err := vulkan.Driver{}.Open(index, driver.Options{})
	if err == nil {
		_, err = device.NewKernel(source)
	}
	return err
}

type statistics struct {
	instructions, registers, spills int
	loops                           []int // the lengths of those that hold a dot product, the innermost first
}

// forASpan counts the instructions in a round of the outermost loop, in which the innermost runs so many
// times, unless the compiler has unrolled it.
func (s statistics) forASpan(steps int) int {
	if len(s.loops) == 1 {
		return s.loops[0]
	}
	return s.loops[len(s.loops)-1] + (steps-1)*s.loops[0]
}

func radv(source driver.KernelSource) (s statistics, err error) {
	input, err := json.Marshal(source)
	if err != nil {
		return s, err
	}
	child := exec.Command(os.Args[0])
	child.Env = append(os.Environ(), childVariable+"=1", "RADV_FORCE_FAMILY=navi21", "RADV_DEBUG=shaderstats,shaders,nocache")
	text, err := output(child, input)
	if err != nil {
		return s, err
	}
	s.instructions, s.registers = number(text, `\nInstructions: (\d+)`), number(text, `\nVGPRs: (\d+)`)
	s.spills = number(text, `Spilled SGPRs: (\d+)`) + number(text, `Spilled VGPRs: (\d+)`) + number(text, `Scratch size: (\d+)`)

	_, listing, _ := strings.Cut(text, "\ndisasm:\n")
	var code []string
	labels := map[string]int{}
	for line := range strings.Lines(listing) {
		words := strings.Fields(line)
		if !strings.HasPrefix(line, "\t") {
			labels[strings.TrimSuffix(strings.TrimSpace(line), ":")] = len(code)
			continue
		}
		code = append(code, words[0])
		if start, backwards := labels[words[1]]; backwards && slices.ContainsFunc(code[start:], func(op string) bool { return strings.HasPrefix(op, "v_dot4") }) {
			s.loops = append(s.loops, len(code)-start)
		}
	}
	slices.Sort(s.loops)
	return s, nil
}

// builtIns stands in for the library of NVIDIA's OpenCL compiler.
const builtIns = `
#define get_group_id(d) __nvvm_read_ptx_sreg_ctaid_x()
#define get_local_id(d) __nvvm_read_ptx_sreg_tid_x()
#define barrier(flags) __nvvm_bar_sync(0)
#define min __builtin_elementwise_min
#define max __builtin_elementwise_max
#define fma __builtin_fmaf
#define convert_float(x) ((float)(x))
#define convert_float_rte(x) ((float)(x))
#define vload_half(index, pointer) __builtin_load_halff(pointer)
#define FP_FAST_FMAF
#define PTX
`

func ptxasSpills(clang, ptxas string, source driver.KernelSource) (int, error) {
	args := strings.Fields("-x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -march=sm_80 -Xclang -target-feature -Xclang +ptx70 -O3 -w -S -o - -")
	for i, value := range source.Constants {
		args = append(args, fmt.Sprintf("-DSPEC%d=%du", i, value))
	}
	ptx, err := output(exec.Command(clang, args...), []byte(builtIns+source.OpenCL))
	if err != nil {
		return 0, err
	}
	report, err := output(exec.Command(ptxas, "-arch", "sm_90", "-maxntid", strconv.Itoa(source.GroupSize), "-v", "-o", os.DevNull, "-"), []byte(ptx))
	if err != nil {
		return 0, err
	}
	return number(report, `(\d+) bytes stack frame`), nil
}

func output(command *exec.Cmd, input []byte) (string, error) {
	command.Stdin = bytes.NewReader(input)
	text, err := command.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", command.Path, err, text)
	}
	return string(text), nil
}

func number(text, pattern string) int {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		return must(0, fmt.Errorf("the compiler printed nothing like %s", pattern))
	}
	return must(strconv.Atoi(match[1]))
}

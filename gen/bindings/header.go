package main

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"strconv"
	"strings"
)

var (
	cComment   = regexp.MustCompile(`(?s)/\*.*?\*/`)
	cNumber    = regexp.MustCompile(`(?m)^#define\s+(CL_\w+)\s+(-?\w+)\s*$`)
	cBit       = regexp.MustCompile(`(?m)^#define\s+(CL_\w+)\s+\(1 << (\d+)\)`)
	cHandle    = regexp.MustCompile(`typedef struct \w+\s*\*\s*(\w+);`)
	cScalar    = regexp.MustCompile(`typedef (\w+)\s+(\w+);`)
	cCallback  = regexp.MustCompile(`void\s*\(CL_CALLBACK\s*\*\s*(\w+)\)\s*\([^)]*\)`)
	cPrototype = regexp.MustCompile(`extern CL_API_ENTRY\s+([^(]*?)\s*CL_API_CALL\s+(\w+)\(([^)]*)\)`)
)

// readHeader reads cl.h, which is regular enough to need no C parser.
func readHeader(path string) (*api, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name cl.h with -header", err)
	}
	text := cComment.ReplaceAllString(string(data), "")
	text = cCallback.ReplaceAllString(text, "intptr_t $1")

	a := newAPI("cl", "OpenCL")
	maps.Copy(a.scalars, map[string]string{"cl_int": "Result", "cl_uint": "uint32", "cl_ulong": "uint64", "intptr_t": "uintptr"})
	for _, match := range cNumber.FindAllStringSubmatch(text, -1) {
		if value, err := strconv.ParseInt(match[2], 0, 64); err == nil {
			a.constants[match[1]] = value
			// The build statuses reuse the values of the first errors.
			if value < 0 && !strings.HasPrefix(match[1], "CL_BUILD_") || match[1] == "CL_BUILD_PROGRAM_FAILURE" {
				a.results = append(a.results, match[1])
			}
		}
	}
	for _, match := range cBit.FindAllStringSubmatch(text, -1) {
		bit, _ := strconv.Atoi(match[2])
		a.constants[match[1]] = 1 << bit
	}
	for _, match := range cHandle.FindAllStringSubmatch(text, -1) {
		a.handles[match[1]] = true
	}
	for _, match := range cScalar.FindAllStringSubmatch(text, -1) {
		a.scalars[match[2]] = a.scalars[match[1]]
	}
	for _, match := range cPrototype.FindAllStringSubmatch(text, -1) {
		c := command{returns: parseDeclaration(match[1] + " " + match[2])}
		for param := range strings.SplitSeq(match[3], ",") {
			c.params = append(c.params, parseDeclaration(param))
		}
		a.commands[match[2]] = c
	}
	return a, nil
}

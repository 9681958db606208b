package main

import (
	"regexp"
	"strings"
)

// An api is what a C interface declares, by C name.
type api struct {
	pkg, title string
	constants  map[string]int64
	results    []string          // the constants that name a command's outcome
	scalars    map[string]string // to the Go type of the same size
	handles    map[string]bool
	structs    map[string][]declaration
	commands   map[string]command
}

func newAPI(pkg, title string) *api {
	return &api{
		pkg: pkg, title: title,
		constants: map[string]int64{},
		scalars:   map[string]string{"char": "byte", "float": "float32", "size_t": "uintptr"},
		handles:   map[string]bool{},
		structs:   map[string][]declaration{},
		commands:  map[string]command{},
	}
}

type command struct {
	returns declaration
	params  []declaration
}

// A declaration is a field, a parameter or a function's name, with its type.
type declaration struct {
	name, base string
	pointers   int
	length     string // of an array: a number or a constant
}

var (
	qualifier          = regexp.MustCompile(`\b(const|struct)\b`)
	declarationPattern = regexp.MustCompile(`(\w+)([\s*]+)(\w+)\s*(?:\[(\w+)\])?\s*$`)
)

// parseDeclaration reads text such as "const char* const* names". The forms it
// does not know, such as bit fields, get no type, and so cannot be bound.
func parseDeclaration(text string) declaration {
	match := declarationPattern.FindStringSubmatch(qualifier.ReplaceAllString(text, " "))
	if match == nil {
		return declaration{name: text}
	}
	return declaration{base: match[1], pointers: strings.Count(match[2], "*"), name: match[3], length: match[4]}
}

// goName turns VkBuffer, vkCreateBuffer, VK_WHOLE_SIZE and cl_device_id into
// Buffer, CreateBuffer, WholeSize and DeviceID.
func goName(name string) string {
	name = name[len("vk"):]
	if !strings.HasPrefix(name, "_") {
		return name
	}
	var result strings.Builder
	for word := range strings.SplitSeq(strings.ToUpper(name[1:]), "_") {
		switch word {
		case "", "ID", "CPU", "GPU", "FP", "EXT", "KHR", "AMD":
			result.WriteString(word)
		default:
			result.WriteString(word[:1] + strings.ToLower(word[1:]))
		}
	}
	return result.String()
}

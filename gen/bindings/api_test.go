package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseDeclaration(t *testing.T) {
	for text, want := range map[string]declaration{
		"uint32_t   count":              {name: "count", base: "uint32_t"},
		"const char* const*  names":     {name: "names", base: "char", pointers: 2},
		"\n const unsigned char ** all": {name: "all", base: "char", pointers: 2},
		"char name[VK_MAX_NAME_SIZE]":   {name: "name", base: "char", length: "VK_MAX_NAME_SIZE"},
		"uint32_t mask:8":               {name: "uint32_t mask:8"},
	} {
		assert.Equal(t, want, parseDeclaration(text))
	}
}

func TestRefusesWhatCannotBeCalled(t *testing.T) {
	word, float := declaration{name: "n", base: "int"}, declaration{name: "x", base: "float"}
	for want, params := range map[string][]declaration{
		"x cannot be passed": {float},
		"n cannot be passed": {word, word, word, word, word, word, word, word, word, word},
		"y has no Go type":   {{name: "y", base: "unknown"}},
	} {
		a := newAPI("vk", "Vulkan")
		a.scalars["int"] = "int32"
		a.commands["vkTry"] = command{returns: declaration{base: "void"}, params: params}
		_, err := emit(a, map[string]bool{"Try": true})
		assert.ErrorContains(t, err, want)
	}
}

package chat

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPlaces(t *testing.T) {
	for _, c := range []struct {
		format       Format
		text, places string // A is in the answer, ? undecided and - aside
	}{
		{qwen, `<think>a</think> b <t c`, `??????-----------AA??AA`},
		{qwen, `a<tool_call>{"name":"f"}</tool_call> b`, `A??????????-------------???????????--A`},
		{llama, `{"a":1} b`, `??????AAA`},
		{Harmony, `<|channel|>final<|message|>a<|end|>`, `---------------------------A??????-`},
	} {
		parser, places := NewParser(c.format, withTools), ""
		for _, r := range c.text {
			parser.Push(string(r))
			places += string("A?-"[parser.Place()])
		}
		assert.Equal(t, c.places, places, c.text)
	}
}

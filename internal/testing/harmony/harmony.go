// Package harmony makes a tiny random model that has gpt-oss's marks, for the tests of replies in channels.
package harmony

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Template reads the variables that gpt-oss's does, and adds little text.
const Template = `<|start|>system<|message|>{{ reasoning_effort or 'medium' }}
{%- for tool in tools or [] %}{{ ' ' + tool.function.name + tool.function.description }}{% endfor %}<|end|>
{%- for turn in messages %}
{%- if turn.tool_calls %}
{%- if turn.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ turn.thinking }}<|end|>{% endif %}
{%- set call = turn.tool_calls[0].function -%}
<|start|>assistant to=functions.{{ call.name }}<|channel|>commentary json<|message|>{{ call.arguments | tojson }}<|call|>
{%- else -%}
<|start|>{{ turn.role }}{{ '<|channel|>final' if turn.role == 'assistant' }}<|message|>{{ turn.content }}<|end|>
{%- endif %}
{%- endfor %}{{ '<|start|>assistant' if add_generation_prompt }}`

var marks = []string{"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"}

// ID returns the token of a mark.
func ID(mark string) int32 { return int32(tokenizer.TinyMinSize + slices.Index(marks, mark)) }

// Model writes the model as GGUF, and returns its path. As in some published files, its marks are not flagged
// as special, and the metadata says that <|end|> ends a turn.
func Model(t testing.TB) string {
	v := tokenizer.Tiny(tokenizer.TinyMinSize)
	v.Tokens = append(v.Tokens, marks...)
	v.Kinds = append(v.Kinds, slices.Repeat([]tokenizer.Kind{tokenizer.UserDefined}, len(marks))...)
	v.Merges, v.EOS, v.Ends = []string{}, ID("<|return|>"), []int32{ID("<|end|>")}
	shape := synth.Tiny("llama")
	shape.Layers, shape.Context, shape.Vocabulary = 1, 1024, len(v.Tokens)
	m := synth.New(shape, synth.Options{Seed: 1})
	metadata := synth.Metadata(m)
	maps.Copy(metadata, v.Metadata())
	metadata["tokenizer.chat_template"] = Template
	paths, err := gguf.WriteFile(filepath.Join(t.TempDir(), "harmony.gguf"), metadata, synth.Tensors(m), 1)
	require.NoError(t, err)
	return paths[0]
}

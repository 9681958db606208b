package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Architecture is what sets a family of decoders apart.
type Architecture struct {
	Biases      bool // queries, keys and values have a bias
	HeadNorms   bool // each head's query and key is normalized
	Interleaved bool // GGUF files interleave the rows of queries and keys
}

// Architectures lists the families by their names in GGUF and in config.json.
var Architectures = map[string]Architecture{
	"llama": {Interleaved: true},
	"qwen2": {Biases: true},
	"qwen3": {HeadNorms: true},
}

// aliases are the other names that config.json has for them.
var aliases = map[string]string{"mistral": "llama"}

func checkArchitecture(name string) error {
	if _, ok := Architectures[name]; ok {
		return nil
	}
	known := slices.AppendSeq(slices.Collect(maps.Keys(Architectures)), maps.Keys(aliases))
	slices.Sort(known)
	return fmt.Errorf("architecture %.80q is not supported; use a model of one of these: %s", name, strings.Join(known, ", "))
}

// Names are a file format's names for a decoder's tensors, without ".weight".
// Those of a block follow its prefix.
type Names struct {
	Embedding, OutputNorm, Output string

	Block                           string // a format for the prefix, given the layer
	AttentionNorm                   string
	Query, Key, Value, Out          string
	QueryNorm, KeyNorm              string
	FeedForwardNorm, Gate, Up, Down string
}

// GGUFNames are llama.cpp's.
var GGUFNames = Names{
	Embedding: "token_embd", OutputNorm: "output_norm", Output: "output",
	Block: "blk.%d.", AttentionNorm: "attn_norm",
	Query: "attn_q", Key: "attn_k", Value: "attn_v", Out: "attn_output",
	QueryNorm: "attn_q_norm", KeyNorm: "attn_k_norm",
	FeedForwardNorm: "ffn_norm", Gate: "ffn_gate", Up: "ffn_up", Down: "ffn_down",
}

// TransformersNames are those in a Hugging Face folder.
var TransformersNames = Names{
	Embedding: "model.embed_tokens", OutputNorm: "model.norm", Output: "lm_head",
	Block: "model.layers.%d.", AttentionNorm: "input_layernorm",
	Query: "self_attn.q_proj", Key: "self_attn.k_proj", Value: "self_attn.v_proj", Out: "self_attn.o_proj",
	QueryNorm: "self_attn.q_norm", KeyNorm: "self_attn.k_norm",
	FeedForwardNorm: "post_attention_layernorm", Gate: "mlp.gate_proj", Up: "mlp.up_proj", Down: "mlp.down_proj",
}

// decoder loads a whole model. If tied is set, one matrix is both the embedding
// and the output, whichever of the two names the file keeps it under.
func (l *Loader) decoder(c Config, names Names, tied bool) *Model {
	m := &Model{Config: c}
	embedding, output := names.Embedding+".weight", names.Output+".weight"
	if tied {
		if !l.Has(embedding) && l.Has(output) {
			embedding = output
		}
		m.Output = l.OutputMatrix(embedding, c.Vocabulary, c.Width)
		m.Embedding = m.Output
	} else {
		m.Embedding = l.Matrix(embedding, c.Vocabulary, c.Width)
		m.Output = l.OutputMatrix(output, c.Vocabulary, c.Width)
	}
	for layer := 0; layer < c.Layers && l.err == nil; layer++ {
		prefix := fmt.Sprintf(names.Block, layer)
		b := l.Block(c, names, prefix, c.Width)
		b.AttentionNorm = l.Vector(prefix+names.AttentionNorm+".weight", c.Width)
		m.Blocks = append(m.Blocks, b)
	}
	m.OutputNorm = l.Vector(names.OutputNorm+".weight", c.Width)
	l.RefuseUnused(func(name string) bool {
		return name == output || name == ropeFactorsName || strings.HasSuffix(name, "rotary_emb.inv_freq") ||
			strings.HasPrefix(name, "medusa_head.") // -md reads those from the same files
	})
	return m
}

// Block loads the layer whose tensors start with prefix, all but its
// AttentionNorm. Draft heads differ in that norm, and in the width of the input
// to attention.
func (l *Loader) Block(c Config, names Names, prefix string, input int) Block {
	architecture := Architectures[c.Architecture]
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	projection := func(name string, rows int) Linear {
		if architecture.Biases {
			l.take(prefix+name+".bias", rows)
		}
		return l.Linear(prefix+name, rows, input)
	}
	b := Block{
		Query: projection(names.Query, queries),
		Key:   projection(names.Key, keys),
		Value: projection(names.Value, keys),
		Out:   l.Linear(prefix+names.Out, c.Width, queries),

		FeedForwardNorm: l.Vector(prefix+names.FeedForwardNorm+".weight", c.Width),
		Gate:            l.Linear(prefix+names.Gate, c.FeedForward, c.Width),
		Up:              l.Linear(prefix+names.Up, c.FeedForward, c.Width),
		Down:            l.Linear(prefix+names.Down, c.Width, c.FeedForward),
	}
	if architecture.HeadNorms {
		b.QueryNorm = l.Vector(prefix+names.QueryNorm+".weight", c.HeadDim)
		b.KeyNorm = l.Vector(prefix+names.KeyNorm+".weight", c.HeadDim)
	}
	if architecture.Interleaved && l.GGUF != nil {
		b.Query, b.Key = b.Query.Deinterleaved(c.HeadDim), b.Key.Deinterleaved(c.HeadDim)
	}
	return b
}

package model

import "fmt"

// This file has the pieces that families and draft heads are put together from.

// The names that code outside a declaration knows. A folder's lie under a root,
// such as "model.", except for the output matrix.
var (
	EmbeddingName  = Name{"token_embd", "embed_tokens"}
	OutputNormName = Name{"output_norm", "norm"}
	OutputName     = Name{"output", "lm_head"}

	keyName, valueName = Name{"attn_k", "self_attn.k_proj"}, Name{"attn_v", "self_attn.v_proj"}
	keyNormName        = Name{"attn_k_norm", "self_attn.k_norm"}
)

// BlockPrefix is what the names of a layer's tensors start with.
func BlockPrefix(layer int) Name {
	return Name{fmt.Sprintf("blk.%d.", layer), fmt.Sprintf("layers.%d.", layer)}
}

// stack is the final norm, and each layer as block declares it.
func (m *Model) stack(block func(b *Block) []Weight) []Weight {
	weights := []Weight{vector(OutputNormName, &m.OutputNorm, m.Width)}
	for layer := range m.Blocks {
		weights = append(weights, Within(BlockPrefix(layer), layer, block(&m.Blocks[layer]))...)
	}
	return weights
}

// AttentionNorm is the norm before attention.
func (c *Config) AttentionNorm(b *Block) []Weight {
	return []Weight{vector(Name{"attn_norm", "input_layernorm"}, &b.AttentionNorm, c.Width)}
}

// Attention is its matrices, for an input of the given width.
func (c *Config) Attention(b *Block, input int) []Weight {
	return append(c.projections(b, input), c.attentionOut(b)...)
}

func (c *Config) projections(b *Block, input int) []Weight {
	l := c.Layer(b.Index)
	queries, keys := l.Heads*l.HeadDim, l.KVHeads*l.HeadDim
	weights := []Weight{
		matrix(Name{"attn_q", "self_attn.q_proj"}, input, Part{&b.Query, queries}).rotary(queries),
		matrix(keyName, input, Part{&b.Key, keys}).rotary(keys),
		matrix(valueName, input, Part{&b.Value, keys}),
	}
	switch {
	case l.Kind == Shared:
		return weights[:1]
	case l.KeyAsValue:
		return weights[:2]
	}
	return weights
}

func (c *Config) attentionOut(b *Block) []Weight {
	l := c.Layer(b.Index)
	return []Weight{matrix(Name{"attn_output", "self_attn.o_proj"}, l.Heads*l.HeadDim, Part{&b.Out, c.Width})}
}

// HeadNorms is the norms of each head of the queries, and of the keys if the layer has its own.
func (c *Config) HeadNorms(b *Block) []Weight {
	l := c.Layer(b.Index)
	weights := []Weight{vector(Name{"attn_q_norm", "self_attn.q_norm"}, &b.QueryNorm, l.HeadDim).rotary(l.HeadDim)}
	if l.Kind == Shared {
		return weights
	}
	return append(weights, vector(keyNormName, &b.KeyNorm, l.HeadDim).rotary(l.HeadDim))
}

// MLP is the gated feed-forward block, with the norm before it.
func (c *Config) MLP(b *Block) []Weight {
	return c.mlpWith(b, c.gateAndUp(b)...)
}

func (c *Config) gateAndUp(b *Block) []Weight {
	rows := c.Layer(b.Index).FeedForward
	return []Weight{
		matrix(Name{"ffn_gate", "mlp.gate_proj"}, c.Width, Part{&b.Gate, rows}),
		matrix(Name{"ffn_up", "mlp.up_proj"}, c.Width, Part{&b.Up, rows}),
	}
}

func (c *Config) down(b *Block) Weight {
	return matrix(Name{"ffn_down", "mlp.down_proj"}, c.Layer(b.Index).FeedForward, Part{&b.Down, c.Width})
}

func (c *Config) mlpWith(b *Block, gateAndUp ...Weight) []Weight {
	return append(gateAndUp, c.feedForwardNorm(b), c.down(b))
}

func (c *Config) feedForwardNorm(b *Block) Weight {
	return vector(Name{"ffn_norm", "post_attention_layernorm"}, &b.FeedForwardNorm, c.Width)
}

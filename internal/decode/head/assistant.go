package head

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// Assistant is Gemma 4's drafter. Its layers have no keys or values, and attend
// to the target's. Every step of a round stands at the latest token's position.
type Assistant struct {
	Coupling

	layers         model.Model  // with the output matrix
	caches         []int        // by layer: the target's layer that it reads
	before, after  model.Linear // [Width, 2·target's width] and [target's width, Width]
	embedding      *model.Matrix
	embeddingScale float32
}

// Forward records a step in the target's cache: from each row's token and state to the next state, and to
// logits for the rows that want them. A row's position is the last one that the target has read.
func (a *Assistant) Forward(p *ref.Program, state ref.Tensor) (next, logits ref.Tensor) {
	c := &a.layers.Config
	x := p.Multiply(p.Join(p.Scale(p.Embed(a.embedding), a.embeddingScale), state), a.before)[0]
	for i, layer := range a.caches {
		b := &a.layers.Blocks[i]
		rotate := ref.Rotation(c, b, i, p.Multiply(p.Norm(x, b.AttentionNorm, c.Epsilon), b.Query))
		rotate.Layer, rotate.Rope.Lead = layer, 1
		attended := p.Attend(ref.Attend{Query: p.Rotate(rotate), Layer: layer})
		x = p.NormAdd(p.Multiply(attended, b.Out)[0], b.PostAttentionNorm, c.Epsilon, x)
		x = p.Scale(ref.FeedForward(p, c, b, x), b.OutputScale[0])
	}
	final := p.Norm(x, a.layers.OutputNorm, c.Epsilon)
	return p.Multiply(final, a.after)[0], p.Multiply(p.Gather(final), model.Linear{Matrix: a.layers.Output})[0]
}

const assistedFamily = "gemma4"

var (
	beforeName = model.Name{GGUF: "nextn.pre_projection", Folder: "pre_projection"}
	afterName  = model.Name{GGUF: "nextn.post_projection", Folder: "post_projection"}
)

func isAssistant(c *model.Checkpoint) bool {
	return c.Has(beforeName.GGUF+".weight") || c.Has(beforeName.Folder+".weight")
}

func (l *loader) assistant() (opened, error) {
	read := l.readAssistantConfig
	if l.GGUF != nil {
		read = l.readAssistantMetadata
	}
	c, err := read()
	if err != nil {
		return opened{}, err
	}
	if c.Architecture != assistedFamily || c.LayerEmbeddingWidth > 0 || c.Mixture.Experts > 0 {
		return opened{}, fmt.Errorf("%s: only an assistant of Gemma 4's layers, without experts or embeddings by layer, is supported; use another", l.Path)
	}
	caches, differences := sharedCaches(&c, &l.target.Config, l.IsHollow)
	n := needs{width: l.cols(l.Stem(beforeName)+".weight") / 2, vocabulary: c.Vocabulary, others: differences}
	return opened{n, func() (Head, error) { return l.loadAssistant(c, caches) }}, nil
}

// readAssistantConfig reads the layers as if they had keys of their own, as a whole model must.
func (l *loader) readAssistantConfig() (model.Config, error) {
	var j struct {
		wrapping
		Text map[string]json.RawMessage `json:"text_config"`
	}
	if err := l.readJSON(&j, &j.wrapping); err != nil {
		return model.Config{}, err
	}
	if j.Layer = j.Text; j.Text == nil {
		return model.Config{}, fmt.Errorf("%s has no text_config; use the config.json that was published with the assistant", l.configPath())
	}
	delete(j.Layer, "num_kv_shared_layers")
	var modelType string
	_ = json.Unmarshal(j.Layer["model_type"], &modelType)
	return j.layers(l.configPath(), cmp.Or(modelType, "gemma4_text"))
}

// readAssistantMetadata does the same for llama.cpp's architecture gemma4-assistant.
func (l *loader) readAssistantMetadata() (model.Config, error) {
	const prefix = assistedFamily + "-assistant"
	m := l.GGUF.Metadata
	if architecture, _ := m.String("general.architecture"); architecture != prefix {
		return model.Config{}, fmt.Errorf("%s has the architecture %.80q, not %s; use an assistant for Gemma 4", l.Path, architecture, prefix)
	}
	defer func() { l.GGUF.Metadata = m }()
	l.GGUF.Metadata = maps.Clone(m)
	delete(l.GGUF.Metadata, prefix+".attention.shared_kv_layers")
	return l.GGUFConfig(assistedFamily, prefix, max(l.rows(model.EmbeddingName.GGUF+".weight"), 1))
}

// sharedCaches finds the target's last cache of each layer's type, or else says what differs.
func sharedCaches(c, target *model.Config, hollow bool) (caches []int, differences []string) {
	if target.Architecture != assistedFamily {
		return nil, []string{fmt.Sprintf("architecture (%s, not %s)", target.Architecture, assistedFamily)}
	}
	keys := func(l model.Layer) string {
		if hollow { // GGUF keeps how many turn in a tensor
			return fmt.Sprintf("%d heads of %d", l.KVHeads, l.HeadDim)
		}
		return fmt.Sprintf("%d heads of %d, of which %d turn", l.KVHeads, l.HeadDim, 2*l.Rope.Turning(l.HeadDim))
	}
	for i := range c.Layers {
		own, found, theirs := c.Layer(i), -1, "none"
		for layer := range target.Layers {
			if l := target.Layer(layer); l.Kind == model.Cached && l.Rope.Proportional == own.Rope.Proportional { // as only global layers are
				found, theirs = layer, keys(l)
			}
		}
		if theirs != keys(own) {
			return nil, []string{fmt.Sprintf("the keys that its layer %d reads (%s, where the target has %s)", i, keys(own), theirs)}
		}
		caches = append(caches, found)
	}
	return caches, nil
}

func (l *loader) loadAssistant(c model.Config, caches []int) (*Assistant, error) {
	const root = "model."
	t := l.target
	for i := range c.PerLayer {
		c.PerLayer[i].Kind, c.PerLayer[i].From = model.Shared, i // so that it declares no keys, and keeps its sizes
	}
	a := &Assistant{
		Coupling: Coupling{Kind: KindMTP, Taps: []int{t.Layers}, Width: t.Width},
		layers:   model.Model{Config: c}, caches: caches, embedding: t.Embedding, embeddingScale: t.EmbeddingScale,
		before: l.Linear(l.Stem(beforeName), c.Width, 2*t.Width), after: l.Linear(l.Stem(afterName), t.Width, c.Width),
	}
	weights := a.layers.Weights()
	for i := range weights {
		weights[i].Prefix.Folder = root + weights[i].Prefix.Folder
	}
	l.Fill(&c, weights)

	// Its own embedding is only an output matrix. That is cut as every draft's is, and not by its clusters.
	tied := l.Stem(model.Name{GGUF: model.EmbeddingName.GGUF, Folder: root + model.EmbeddingName.Folder}) + ".weight"
	output := tied
	if l.Has(l.outputName()) {
		output = l.outputName()
	}
	a.layers.Output = l.OutputMatrix(output, c.Vocabulary, c.Width)
	a.mapFirst(c.Vocabulary, t.Vocabulary)
	l.RefuseUnused(func(name string) bool {
		return name == tied || strings.HasPrefix(name, "masked_emb") || leftOver(name)
	})
	return a, nil
}

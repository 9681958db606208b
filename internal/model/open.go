package model

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

// File is a model and the open checkpoint that its matrices read from. The
// checkpoint's GGUF or Folder also holds the tokenizer.
type File struct {
	*Model
	*Checkpoint
	Name string // of the file or the folder, without an extension or a shard's number
}

// Open loads the model at path, which is anything that [OpenCheckpoint] takes.
// Unless suffix is empty, it names a format for the matrices, such as "Q8_0".
func Open(path, suffix string) (*File, error) {
	c, err := OpenCheckpoint(path)
	if err != nil {
		return nil, err
	}
	f, err := c.Load(suffix)
	if err != nil {
		c.Close()
	}
	return f, err
}

// Load is like [Open], for a checkpoint that is open already.
func (c *Checkpoint) Load(suffix string) (*File, error) {
	m, err := Load(c, suffix)
	if err != nil {
		return nil, err
	}
	return &File{Model: m, Checkpoint: c, Name: c.name()}, nil
}

// Load loads the model in a checkpoint, which must stay open while it is used.
func Load(c *Checkpoint, suffix string) (*Model, error) {
	if err := c.refuseFolded(); err != nil {
		return nil, err
	}
	l := NewLoader(c, suffix)
	load := l.fromFolder
	if c.GGUF != nil {
		load = l.fromGGUF
	}
	m, err := load()
	if err == nil {
		err = l.Err()
	}
	if err != nil {
		return nil, err
	}
	if stored := m.Format(); l.convert && !stored.IsFloat() && stored != l.format {
		return nil, fmt.Errorf("%s is already quantized, as %v; leave out the suffix :%s", c.Path, stored, suffix)
	}
	return m, nil
}

// Format is that of the model's first matrix, which in a mix of formats is the usual one.
func (m *Model) Format() quant.Format {
	return cmp.Or(m.Blocks[0].Query.Matrix, m.Blocks[0].Mixer.In.Matrix).Format
}

func (c *Checkpoint) refuseFolded() error {
	if c.isFolded() {
		return fmt.Errorf("%s has a Hadamard transform folded into its weights, which is not supported; use the original model", c.Path)
	}
	return nil
}

// isFolded tells a variant whose tensors have the usual names and shapes, but expect their inputs rotated.
func (c *Checkpoint) isFolded() bool {
	if c.GGUF != nil {
		return c.GGUF.Has("prism.hadamard.version")
	}
	_, err := os.Stat(filepath.Join(c.Folder, "hadamard_packing.json"))
	return err == nil
}

func (l *Loader) fromGGUF() (*Model, error) {
	architecture, err := gguf.Or(l.GGUF.String, "general.architecture", "")
	if err == nil {
		err = checkArchitecture(architecture)
	}
	if len(l.Tensors) == 0 {
		err = errors.New("it has no weights, only metadata such as a vocabulary; name a whole model")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.Path, err)
	}
	vocabulary := 1 // if the embedding is missing or misshapen, loading it will say so
	if t, _ := l.Find(EmbeddingName.GGUF + ".weight"); len(t.Shape) == 2 {
		vocabulary = t.Shape[0]
	}
	c, err := l.GGUFConfig(architecture, architecture, vocabulary)
	if err != nil {
		return nil, err
	}
	return l.decoder(c, OutputName.GGUF, !l.Has(OutputName.GGUF+".weight"), false), nil
}

func (c *Checkpoint) folderConfig() (f FolderConfig, err error) {
	path := filepath.Join(c.Folder, "config.json")
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, fmt.Errorf("%s is missing; put the model's config.json and tokenizer beside its weights", path)
	}
	if err != nil {
		return f, err
	}
	return ParseConfig(path, text)
}

func (l *Loader) fromFolder() (*Model, error) {
	f, err := l.folderConfig()
	if err != nil {
		return nil, err
	}
	output := OutputName.Folder
	l.root = "model."
	if f.multimodal || l.Has(textModelRoot+OutputNormName.Folder+".weight") {
		l.root, output = l.findTextModel()
	}
	tied := !l.Has(output + ".weight")
	if f.tied != nil && (tied || !f.multimodal) { // the two levels of a multimodal config often disagree
		tied = *f.tied
	}
	return l.decoder(f.Config, output, tied, f.multimodal), nil
}

// decoder loads a whole model. If tied is set, one matrix is both the embedding
// and the output, whichever of the two names the file keeps it under.
func (l *Loader) decoder(c Config, outputStem string, tied, multimodal bool) *Model {
	if Families[c.Architecture].MeasuredMLP {
		l.measureMLP(&c)
	}
	m := &Model{Config: c, MTPLayers: l.mtpLayers(&c)}
	if multimodal {
		m.Notes = append(m.Notes, multimodalNote)
	}
	l.suppress(m)
	embedding, output := l.Stem(EmbeddingName)+".weight", outputStem+".weight"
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
	l.Fill(&c, m.Weights())
	l.skipSharedKeys(&c)
	l.RefuseUnused(func(name string) bool {
		return name == output || multimodal && isForImages(name) || strings.HasSuffix(name, "rotary_emb.inv_freq") ||
			strings.HasPrefix(name, "medusa_head.") || m.isForMTP(name) // drafters read those from the same files
	})
	return m
}

// measureMLP takes the MLP's width from the first layer's gate. If that is missing or misshapen, loading it will say so.
func (l *Loader) measureMLP(c *Config) {
	weights := (&Model{Config: *c}).Weights()
	gate := weights[slices.IndexFunc(weights, func(w Weight) bool { return w.GGUF == "ffn_gate" })]
	if t, _ := l.Find(l.StemOf(gate) + ".weight"); len(t.Shape) == 2 {
		measured := *c
		if measured.FeedForward = t.Shape[0]; measured.Check() == nil {
			*c = measured
		}
	}
}

func (c *Checkpoint) name() string {
	if c.GGUF != nil {
		return tensor.Stem(filepath.Base(c.Path))
	}
	folder, err := filepath.Abs(c.Folder)
	if err != nil {
		folder = c.Folder
	}
	// The hub's cache keeps a model in models--ORG--REPO/snapshots/COMMIT.
	if repo, ok := strings.CutPrefix(filepath.Base(filepath.Dir(filepath.Dir(folder))), "models--"); ok {
		return strings.Replace(repo, "--", "/", 1)
	}
	return filepath.Base(folder)
}

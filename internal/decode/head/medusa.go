package head

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// Medusa is several independent heads over the target's last state. From the
// state at position t, head k guesses the token at t+k+2.
type Medusa struct {
	Coupling
	heads []medusaHead
}

type medusaHead struct {
	blocks []model.Linear // [Width, Width]
	output *model.Matrix  // [Outputs, Width]
}

// Heads is the number of heads, and so the depth of its drafts.
func (m *Medusa) Heads() int { return len(m.heads) }

// Forward records head k, from a kept state to logits.
func (m *Medusa) Forward(p *ref.Program, k int, x ref.Tensor) ref.Tensor {
	for _, block := range m.heads[k].blocks {
		x = p.Gate(ref.SiLU, p.Multiply(x, block)[0], ref.None, x)
	}
	return p.Multiply(p.Gather(x), model.Linear{Matrix: m.heads[k].output})[0]
}

// medusaLayout is one way to name the tensors.
type medusaLayout struct {
	prefix string
	vLLM   bool
}

var medusaLayouts = []medusaLayout{{"", false}, {"medusa_head.", false}, {"", true}, {"medusa_heads.", true}}

func findMedusa(c *model.Checkpoint) (medusaLayout, bool) {
	for _, layout := range medusaLayouts {
		if c.Has(layout.block(0, 0) + ".weight") {
			return layout, true
		}
	}
	return medusaLayouts[0], false
}

func (m medusaLayout) block(k, j int) string {
	if m.vLLM {
		return fmt.Sprintf("%sblocks.%d.layers.%d", m.prefix, k, j)
	}
	return fmt.Sprintf("%s%d.%d.linear", m.prefix, k, j)
}

func (m medusaLayout) tokenMap() string { return m.prefix + "token_map" }

// output names the last matrix of head k, or is empty where the files leave that to the target.
func (m medusaLayout) output(c *model.Checkpoint, k, blocks int) string {
	names := []string{fmt.Sprintf("%s%d.%d.weight", m.prefix, k, blocks)}
	if m.vLLM {
		names = []string{fmt.Sprintf("%slm_heads.%d.weight", m.prefix, k), m.prefix + "lm_heads.0.weight", m.prefix + "lm_head.weight"}
	}
	if i := slices.IndexFunc(names, c.Has); i >= 0 {
		return names[i]
	}
	return ""
}

// medusa goes by the tensors alone: a published config.json says 2 heads where there are 5.
func (l *loader) medusa() (opened, error) {
	layout, found := findMedusa(l.Checkpoint)
	if !found {
		return opened{}, fmt.Errorf("%s has no tensor %s.weight, nor any other layout of Medusa's", l.Path, layout.block(0, 0))
	}
	blocks := 1
	for l.Has(layout.block(0, blocks) + ".weight") {
		blocks++
	}
	n := needs{width: l.rows(layout.block(0, 0) + ".weight"), vocabulary: l.rows(layout.output(l.Checkpoint, 0, blocks))}
	if n.vocabulary == 0 || n.vocabulary == l.rows(layout.tokenMap()) {
		n.vocabulary = l.target.Vocabulary // the files do not tell
	}
	return opened{n, func() (Head, error) { return l.loadMedusa(layout, blocks, n.vocabulary) }}, nil
}

func (l *loader) loadMedusa(layout medusaLayout, blocks, vocabulary int) (*Medusa, error) {
	width, first := l.target.Width, layout.output(l.Checkpoint, 0, blocks)
	rows := cmp.Or(l.rows(first), l.target.Vocabulary)
	outputs := rows
	var ids []int64
	if name := layout.tokenMap(); l.Has(name) {
		ids = l.Ints(name, l.rows(name))
		outputs = len(ids)
	}
	m := &Medusa{Coupling: Coupling{Kind: KindMedusa, Taps: []int{l.target.Layers}, Width: width}}
	if err := cmp.Or(l.Err(), l.mapOutputs(&m.Coupling, outputs, ids, vocabulary)); err != nil {
		return nil, err
	}
	if outputs == 0 {
		return nil, fmt.Errorf("%s: the token_map is empty; download or convert the head again", l.Path)
	}

	matrices := map[string]*model.Matrix{} // so that heads which share one share its memory
	for k := 0; l.Has(layout.block(k, 0)+".weight") && l.Err() == nil; k++ {
		var h medusaHead
		for j := range blocks {
			h.blocks = append(h.blocks, l.Linear(layout.block(k, j), width, width))
		}
		name := layout.output(l.Checkpoint, k, blocks)
		if (name == "") != (first == "") {
			return nil, fmt.Errorf("%s: only some of the heads have an output matrix; download or convert it again", l.Path)
		}
		if matrices[name] == nil {
			matrices[name] = l.target.Output
			if name != "" {
				matrices[name] = l.OutputMatrix(name, rows, width)
			}
			if outputs != rows && l.Err() == nil {
				matrices[name] = pickRows(matrices[name], ids)
			}
		}
		h.output = matrices[name]
		m.heads = append(m.heads, h)
	}
	l.RefuseUnused(func(name string) bool { return !strings.HasPrefix(name, layout.prefix) })
	return m, nil
}

// pickRows returns the matrix that has only some rows of m.
func pickRows(m *model.Matrix, rows []int64) *model.Matrix {
	return &model.Matrix{Name: m.Name, Format: m.Format, Rows: len(rows), Cols: m.Cols, Source: picked{m, rows}}
}

type picked struct {
	from *model.Matrix
	rows []int64
}

func (p picked) ReadRows(dst []byte, first int) error {
	size := p.from.RowBytes()
	for i := range len(dst) / size {
		if err := p.from.Source.ReadRows(dst[i*size:][:size], int(p.rows[first+i])); err != nil {
			return err
		}
	}
	return nil
}

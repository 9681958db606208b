package head

import (
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref"
)

// eagle1 is EAGLE-1 and EAGLE-2. It reads the target's state after the final
// norm and imitates it, so it has no norm at either end.
type eagle1 struct {
	fuse model.Linear // [Width, 2·Width]
}

func (eagle1) State(_ *ref.Program, kept ref.Tensor) ref.Tensor { return kept }

func (e eagle1) enter(p *ref.Program, embedded, state ref.Tensor) (input, residual ref.Tensor) {
	x := p.Multiply(p.Join(embedded, state), e.fuse)[0]
	return x, x
}

func (eagle1) leave(_ *ref.Program, x ref.Tensor) (state, final ref.Tensor) { return x, x }

func (l *loader) eagle() (opened, error) {
	s, err := l.readConfig()
	c := s.layer
	return opened{needs{width: c.Width, vocabulary: c.Vocabulary}, func() (Head, error) { return l.loadEagle(c) }}, err
}

func (l *loader) loadEagle(c model.Config) (*Eagle, error) {
	e := &Eagle{
		Coupling: Coupling{Kind: KindEagle, Taps: []int{l.target.Layers}, Width: c.Width},
		Config:   c, generation: eagle1{l.Linear(fusion, c.Width, 2*c.Width)},
	}
	err := l.decoder(e, model.BlockPrefix(0), c.Width, nil)
	l.RefuseUnused(leftOver)
	return e, err
}

package head

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/model"
)

// needs is the target that a head was trained for, as far as its files tell.
type needs struct {
	width, vocabulary int
	layers            int      // or zero
	taps              []int    // inputs of layers
	final             bool     // the taps may also be the state after the last
	others            []string // what else differs
}

// fit refuses a head for another target. Vocabularies may differ by a
// hundredth, as padding and a fine-tune's added tokens make them.
func (n needs) fit(path string, t *model.Model) error {
	var differences []string
	if n.width != t.Width {
		differences = append(differences, "hidden size")
	}
	if max(n.vocabulary-t.Vocabulary, t.Vocabulary-n.vocabulary) > t.Vocabulary/100 {
		differences = append(differences, "vocabulary")
	}
	outside := func(layer int) bool { return layer < 0 || layer > t.Layers || layer == t.Layers && !n.final }
	if n.layers != 0 && n.layers != t.Layers || slices.ContainsFunc(n.taps, outside) {
		differences = append(differences, "number of layers")
	}
	if differences = append(differences, n.others...); differences == nil {
		return nil
	}
	return fmt.Errorf("%s is a head for %v, but the target has hidden size %d, %d tokens and %d layers; they differ in %s, so use a head that was trained for this target",
		path, n, t.Width, t.Vocabulary, t.Layers, strings.Join(differences, " and "))
}

func (n needs) String() string {
	text := "a model with "
	if n.layers != 0 {
		text += fmt.Sprintf("%d layers, ", n.layers)
	}
	text += fmt.Sprintf("hidden size %d and %d tokens", n.width, n.vocabulary)
	if n.taps != nil {
		text += fmt.Sprintf(", and reads the inputs of layers %v", n.taps)
	}
	return text
}

package tokenizer

import (
	"fmt"
	"math"
	"slices"

	"golang.org/x/text/unicode/norm"

	"github.com/lockstep/lockstep/internal/file/manifest"
)

var (
	formNames   = map[norm.Form]string{norm.NFC: "NFC", norm.NFD: "NFD", norm.NFKC: "NFKC", norm.NFKD: "NFKD"}
	prefixNames = map[spacePrefix]string{prefixAlways: "always", prefixMissing: "missing", prefixFirst: "first"}
)

// Hash is 64 hex digits that follow all that decides tokens and their text, however the files spell it.
// Receipts hold it, so no line may change: docs/identity.md has the definition.
func (t *Tokenizer) Hash() string {
	var m manifest.Manifest
	kinds := make([]byte, len(t.kinds))
	scores := slices.Clone(t.scoreRanks)
	for id, kind := range t.kinds {
		if kinds[id] = byte(kind); scores != nil && kind != Normal {
			scores[id] = 0
		}
	}
	m.Bytes("pieces", t.pieces)
	manifest.List(&m, "offsets", t.offsets)
	m.Bytes("kinds", kinds)
	manifest.List(&m, "scores", scores)
	manifest.List(&m, "merges", t.mergedPairs())

	m.Int("bos", int(t.bos))
	m.Int("eos", int(t.eos))
	manifest.List(&m, "ends", t.ends)
	m.Flag("add_bos", t.addBOS)
	m.Flag("sentencepiece", t.sentencePiece)
	m.Flag("gemma", t.gemma)
	m.Flag("space_runs", t.spaceRuns)

	m.Flag("whole_words", t.wholeWords)
	m.Text("space_prefix", prefixNames[t.prefix])
	for i, form := range t.forms {
		m.Text(fmt.Sprintf("normalizer.%d", i), formNames[form])
	}
	for i, s := range t.splitters {
		m.Text(fmt.Sprintf("splitter.%d", i), s.name)
	}
	for id, margin := range t.margins {
		m.Flag(fmt.Sprintf("token.%d.lstrip", id), margin.StripLeft)
		m.Flag(fmt.Sprintf("token.%d.rstrip", id), margin.StripRight)
		m.Flag(fmt.Sprintf("token.%d.single_word", id), margin.SingleWord)
	}
	return m.Hash()
}

// mergedPairs lists the left and right ids of the merges that can happen, the first merging first.
func (t *Tokenizer) mergedPairs() []uint32 {
	const unused = math.MaxUint32
	ids := make([]uint32, 0, 2*len(t.merges))
	for both, m := range t.merges {
		at := 2 * int(m.rank)
		for len(ids) <= at {
			ids = append(ids, unused, unused)
		}
		ids[at], ids[at+1] = uint32(both>>32), uint32(both)
	}
	return slices.DeleteFunc(ids, func(id uint32) bool { return id == unused })
}

package tokenizer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// The numbers of the protocol buffer fields in tokenizer.model.
const (
	modelPiece, modelTrainer, modelNormalizer = 1, 2, 3
	pieceText, pieceScore, pieceKind          = 1, 2, 3
	trainerAlgorithm, trainerSpaceAsSuffix    = 3, 24
	normalizerName, normalizerRules           = 1, 2
	normalizerPrefix, normalizerSqueeze       = 3, 4

	algorithmBPE = 2
)

var errNotSentencePiece = errors.New("the file is cut short, or is not a SentencePiece model; " +
	"download it again, or download tokenizer.json")

func readSentencePiece(path string, s settings) (description, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return description{}, err
	}
	if err := textfile.Placeholder(path, string(data)); err != nil {
		return description{}, err
	}
	v, err := parseSentencePiece(data)
	if err != nil {
		return description{}, fmt.Errorf("%s: %w", path, err)
	}
	if s.BOS == "" && len(s.BOSID) == 0 {
		v.BOS = v.find("<s>", nil)
	}
	v.EOS = v.find("</s>", nil)
	d := description{vocabulary: v}
	if d.added, err = readAddedTokens(filepath.Join(filepath.Dir(path), "added_tokens.json")); err != nil {
		return d, err
	}
	switch {
	case !v.AddSpacePrefix || !unlessFalse(s.AddPrefixSpace):
	case unlessFalse(s.Legacy):
		d.pipeline.prefix = prefixAlways
	default:
		d.pipeline.prefix = prefixFirst
	}
	return d, nil
}

// readAddedTokens reads the file, if any, where older versions of transformers kept added tokens by name.
func readAddedTokens(path string) (added []addedToken, err error) {
	var ids map[string]int
	if err := textfile.ReadJSON(path, &ids); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, token := range slices.Sorted(maps.Keys(ids)) {
		added = append(added, addedToken{ID: ids[token], Content: token})
	}
	return added, nil
}

func parseSentencePiece(data []byte) (Vocabulary, error) {
	v := Vocabulary{SentencePiece: true, AddBOS: true, BOS: None}
	specs := map[uint64]map[uint64]field{}
	for len(data) > 0 {
		var outer field
		if outer, data = nextField(data); outer.number == 0 {
			return v, errNotSentencePiece
		}
		inner := map[uint64]field{}
		for rest := outer.bytes; len(rest) > 0 && outer.number <= modelNormalizer; {
			var f field
			if f, rest = nextField(rest); f.number == 0 {
				return v, errNotSentencePiece
			}
			inner[f.number] = f
		}
		if specs[outer.number] = inner; outer.number == modelPiece {
			v.Tokens = append(v.Tokens, string(inner[pieceText].bytes))
			v.Scores = append(v.Scores, math.Float32frombits(uint32(inner[pieceScore].value)))
			v.Kinds = append(v.Kinds, Kind(inner[pieceKind].or(uint64(Normal))))
		}
	}
	trainer, normalizer := specs[modelTrainer], specs[modelNormalizer]
	switch {
	case trainer == nil || normalizer == nil:
		return v, errNotSentencePiece
	case trainer[trainerAlgorithm].value != algorithmBPE || trainer[trainerSpaceAsSuffix].value != 0:
		return v, errors.New("the SentencePiece model is not supported: it is Unigram or another kind than plain BPE")
	case len(normalizer[normalizerRules].bytes) > 0 || normalizer[normalizerSqueeze].or(1) != 0:
		return v, fmt.Errorf("the normalizer %.60q is not supported, nor is remove_extra_whitespaces",
			normalizer[normalizerName].bytes)
	}
	v.AddSpacePrefix = normalizer[normalizerPrefix].or(1) != 0
	return v, nil
}

// field is one field of a protocol buffer. The zero field is one that is absent or damaged.
type field struct {
	number, value uint64
	bytes         []byte
}

func (f field) or(fallback uint64) uint64 {
	if f.number == 0 {
		return fallback
	}
	return f.value
}

func nextField(data []byte) (f field, rest []byte) {
	const varint, delimited, fixed32 = 0, 2, 5
	tag, n := binary.Uvarint(data)
	if n <= 0 {
		return field{}, nil
	}
	f.number, data = tag>>3, data[n:]
	value, n := binary.Uvarint(data)
	switch wire := tag & 7; {
	case wire == varint && n > 0:
		f.value = value
		return f, data[n:]
	case wire == delimited && n > 0 && value <= uint64(len(data)-n):
		f.bytes = data[n : n+int(value)]
		return f, data[n+int(value):]
	case wire == fixed32 && len(data) >= 4:
		f.value = uint64(binary.LittleEndian.Uint32(data))
		return f, data[4:]
	}
	return field{}, nil
}

package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// tokenizerJSON is the part of tokenizer.json that decides the ids.
type tokenizerJSON struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    *stage       `json:"normalizer"`
	PreTokenizer  *stage       `json:"pre_tokenizer"`
	PostProcessor *stage       `json:"post_processor"`
	Model         struct {
		Type          string          `json:"type"`
		Vocab         json.RawMessage `json:"vocab"`
		Merges        json.RawMessage `json:"merges"`
		Unknown       string          `json:"unk_token"`
		SubwordPrefix string          `json:"continuing_subword_prefix"`
		WordSuffix    string          `json:"end_of_word_suffix"`
		ByteFallback  bool            `json:"byte_fallback"`
		IgnoreMerges  bool            `json:"ignore_merges"`
	} `json:"model"`
}

// stage is a normalizer, a pre-tokenizer or a post-processor. Its type decides which fields it uses.
type stage struct {
	Type          string   `json:"type"`
	Normalizers   []*stage `json:"normalizers"`
	PreTokenizers []*stage `json:"pretokenizers"`
	Processors    []*stage `json:"processors"`

	Pattern          struct{ String, Regex string } `json:"pattern"`
	Content          string                         `json:"content"`
	Prepend          string                         `json:"prepend"`
	Behavior         string                         `json:"behavior"`
	Invert           bool                           `json:"invert"`
	IndividualDigits bool                           `json:"individual_digits"`
	UseRegex         *bool                          `json:"use_regex"`
	AddPrefixSpace   *bool                          `json:"add_prefix_space"`
	Replacement      string                         `json:"replacement"`
	PrependScheme    string                         `json:"prepend_scheme"`
	Split            *bool                          `json:"split"`

	Single        []struct{ SpecialToken *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int32 }              `json:"special_tokens"`
}

// maxStages bounds the passes that a file can ask for over a text.
const maxStages = 32

// flatten returns the stages in order, with sequences opened.
func (s *stage) flatten() []*stage {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*stage{s}
	}
	var stages []*stage
	for _, inner := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors) {
		stages = append(stages, inner.flatten()...)
	}
	return stages
}

// unlessFalse reads a flag that is on by default.
func unlessFalse(flag *bool) bool { return flag == nil || *flag }

func readTokenizerJSON(path string) (description, error) {
	var file tokenizerJSON
	if err := textfile.ReadJSON(path, &file); err != nil {
		return description{}, err
	}
	d, err := file.describe()
	if err != nil {
		return d, fmt.Errorf("%s: %w", path, err)
	}
	return d, nil
}

func (f *tokenizerJSON) describe() (description, error) {
	d := description{vocabulary: Vocabulary{BOS: None, EOS: None}, added: f.Added}
	d.pipeline.wholeWords = f.Model.IgnoreMerges
	normalizers, preTokenizers := f.Normalizer.flatten(), f.PreTokenizer.flatten()
	switch {
	case f.Model.Type != "BPE" && f.Model.Type != "":
		return d, fmt.Errorf("the tokenizer model %.60q is not supported; only BPE is", f.Model.Type)
	case !bytes.HasPrefix(f.Model.Vocab, []byte("{")) || !bytes.HasPrefix(f.Model.Merges, []byte("[")):
		return d, errors.New(`"model" must hold "vocab", an object, and "merges", a list`)
	case f.Model.SubwordPrefix != "" || f.Model.WordSuffix != "":
		return d, errors.New("continuing_subword_prefix and end_of_word_suffix are not supported")
	case len(normalizers)+len(preTokenizers) > maxStages:
		return d, fmt.Errorf("there are more than %d normalizers and pre-tokenizers", maxStages)
	}
	for _, s := range normalizers {
		if err := d.addNormalizer(s); err != nil {
			return d, err
		}
	}
	for _, s := range preTokenizers {
		if err := d.addPreTokenizer(s); err != nil {
			return d, err
		}
	}
	byteLevel := slices.ContainsFunc(preTokenizers, func(s *stage) bool { return s.Type == "ByteLevel" })
	if byteLevel == d.vocabulary.SentencePiece {
		return d, errors.New(`the tokenizer is not supported: it must either be ByteLevel or write spaces as "▁"`)
	}
	for _, s := range f.PostProcessor.flatten() {
		if err := d.addPostProcessor(s); err != nil {
			return d, err
		}
	}
	return d, f.readModel(&d.vocabulary)
}

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

func (d *description) addNormalizer(s *stage) error {
	form, isForm := normalForms[s.Type]
	switch {
	case isForm:
		d.pipeline.forms = append(d.pipeline.forms, form)
	case s.Type == "Prepend" && s.Prepend == string(spaceMark):
		d.pipeline.prefix = prefixAlways
	case s.Type == "Replace" && s.Pattern.String == " " && s.Content == string(spaceMark):
		d.vocabulary.SentencePiece = true
	default:
		return fmt.Errorf("the normalizer %.60q is not supported", s.Type)
	}
	return nil
}

var prependSchemes = map[string]spacePrefix{
	"": prefixMissing, "always": prefixMissing, "first": prefixFirst, "never": prefixNever,
}

func (d *description) addPreTokenizer(s *stage) error {
	p := &d.pipeline
	prefix, knownScheme := prependSchemes[s.PrependScheme]
	first := len(p.splitters) == 0 // a prefix after a split would go before every word
	switch {
	case s.Type == "ByteLevel" && (first || !unlessFalse(s.AddPrefixSpace)):
		if unlessFalse(s.AddPrefixSpace) {
			p.prefix = prefixMissing
		}
		if unlessFalse(s.UseRegex) {
			p.splitters = append(p.splitters, gpt2Words)
		}
	case s.Type == "Metaspace" && first && knownScheme && s.Replacement == string(spaceMark):
		d.vocabulary.SentencePiece = true
		if p.prefix == prefixNever && unlessFalse(s.AddPrefixSpace) {
			p.prefix = prefix
		}
		if unlessFalse(s.Split) {
			p.splitters = append(p.splitters, metaspaceWords)
		}
	case s.Type == "Digits" && s.IndividualDigits:
		p.splitters = append(p.splitters, digit)
	case s.Type == "Digits":
		p.splitters = append(p.splitters, digits)
	case s.Type == "Punctuation" && cmp.Or(s.Behavior, "Isolated") == "Isolated":
		p.splitters = append(p.splitters, punctuation)
	case s.Type == "Punctuation" && s.Behavior == "Contiguous":
		p.splitters = append(p.splitters, punctuations)
	case s.Type == "Split" && s.Pattern.String == " " && d.vocabulary.SentencePiece:
		// By now the spaces have become marks, so this finds nothing to split at.
	case s.Type == "Split" && s.Pattern.Regex != "" && s.keepsAll():
		split, err := compile(s.Pattern.Regex)
		if err != nil {
			return err
		}
		p.splitters = append(p.splitters, split)
	default:
		return fmt.Errorf("the pre-tokenizer %.60q is not supported", strings.TrimSpace(s.Type+" "+s.Behavior))
	}
	return nil
}

// keepsAll reports whether a Split makes a word of each match and drops nothing. The known patterns match every
// character, so keeping only their matches comes to the same.
func (s *stage) keepsAll() bool {
	return s.Behavior == "Isolated" || s.Behavior == "Removed" && s.Invert && patterns[s.Pattern.Regex].first != nil
}

// addPostProcessor finds BOS. What a processor puts after the text would end it, and has no place in a prompt.
func (d *description) addPostProcessor(s *stage) error {
	switch {
	case s.Type != "ByteLevel" && s.Type != "TemplateProcessing":
		return fmt.Errorf("the post-processor %.60q is not supported", s.Type)
	case len(s.Single) > 0 && s.Single[0].SpecialToken != nil:
		ids := s.SpecialTokens[s.Single[0].SpecialToken.ID].IDs
		if len(ids) != 1 {
			return fmt.Errorf("the post-processor puts %d tokens before a text; only one is supported", len(ids))
		}
		d.vocabulary.BOS, d.vocabulary.AddBOS = ids[0], true
	}
	return nil
}

func (f *tokenizerJSON) readModel(v *Vocabulary) error {
	entries, err := scanVocab(string(f.Model.Vocab))
	if err != nil {
		return err
	}
	v.Tokens, v.Kinds = make([]string, 0, len(entries)+len(f.Added)), make([]Kind, 0, len(entries)+len(f.Added))
	for _, entry := range entries {
		kind := Normal
		if _, isByte := fallbackByte(entry.token); isByte && f.Model.ByteFallback {
			kind = Byte
		} else if entry.token == f.Model.Unknown {
			kind = Unknown
		}
		if err := v.place(entry.id, entry.token, kind, len(entries)); err != nil {
			return err
		}
	}
	v.Merges, err = scanMerges(string(f.Model.Merges))
	return err
}

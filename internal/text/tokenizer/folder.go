package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/textfile"
)

// FromFolder reads the tokenizer of a Hugging Face folder: tokenizer.json, or failing that SentencePiece's
// tokenizer.model, with the special tokens that the configuration files beside it name.
func FromFolder(dir string) (*Tokenizer, error) {
	s, err := readSettings(dir)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "tokenizer.json")
	d, err := readTokenizerJSON(path)
	if errors.Is(err, os.ErrNotExist) {
		path = filepath.Join(dir, "tokenizer.model")
		d, err = readSentencePiece(path, s)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s has neither tokenizer.json nor tokenizer.model; download one from the model's repository", dir)
	}
	if err != nil {
		return nil, err
	}
	d.vocabulary.Gemma = holdsGemma(dir)
	t, err := d.finish(s)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// holdsGemma reports whether config.json names one of Gemma's families.
func holdsGemma(dir string) bool {
	var config struct {
		Type    string   `json:"model_type"`
		Classes []string `json:"architectures"`
		Text    struct {
			Type string `json:"model_type"`
		} `json:"text_config"`
	}
	_ = textfile.ReadJSON(filepath.Join(dir, "config.json"), &config) // the model's loader reports a bad one
	if config.Type == "" && len(config.Classes) > 0 {
		config.Type = strings.ToLower(config.Classes[0])
	}
	return strings.HasPrefix(config.Type, "gemma") || strings.HasPrefix(config.Text.Type, "gemma")
}

// settings is what the configuration files say of the tokenizer. Each file uses some of the same keys.
type settings struct {
	BOS            tokenName          `json:"bos_token"`
	EOS            tokenName          `json:"eos_token"`
	BOSID          idList             `json:"bos_token_id"`
	EOSID          idList             `json:"eos_token_id"`
	AddBOS         *bool              `json:"add_bos_token"`
	AddPrefixSpace *bool              `json:"add_prefix_space"`
	Legacy         *bool              `json:"legacy"`
	Added          map[int]addedToken `json:"added_tokens_decoder"`
}

// readSettings lets each file override those before it, except that all their end tokens count.
func readSettings(dir string) (settings, error) {
	var s settings
	for _, name := range []string{"config.json", "generation_config.json", "special_tokens_map.json", "tokenizer_config.json"} {
		if err := textfile.ReadJSON(filepath.Join(dir, name), &s); err != nil && !errors.Is(err, os.ErrNotExist) {
			return s, err
		}
	}
	return s, nil
}

// tokenName is a token's text, which older files wrap in an object.
type tokenName string

func (n *tokenName) UnmarshalJSON(data []byte) error {
	var wrapped struct{ Content string }
	if json.Unmarshal(data, (*string)(n)) == nil {
		return nil
	}
	if json.Unmarshal(data, &wrapped) != nil {
		return fmt.Errorf("bos_token and eos_token must be strings, not %.40s", data)
	}
	*n = tokenName(wrapped.Content)
	return nil
}

// idList gathers ids that are given alone or in a list.
type idList []int32

func (l *idList) UnmarshalJSON(data []byte) error {
	var ids []int32
	if json.Unmarshal(data, &ids) != nil {
		ids = []int32{None}
		if json.Unmarshal(data, &ids[0]) != nil {
			return fmt.Errorf("bos_token_id and eos_token_id must be whole numbers or lists of them, not %.40s", data)
		}
	}
	*l = append(*l, ids...)
	return nil
}

// addedToken is a token that the files list beside the trained vocabulary.
type addedToken struct {
	ID      int    `json:"id"`
	Content string `json:"content"`
	Special bool   `json:"special"`
	margins
}

// description is a tokenizer as its main file gives it, before the settings are applied.
type description struct {
	vocabulary Vocabulary
	pipeline   pipeline
	added      []addedToken
}

// maxGap is how many ids a file may leave without a token, so that one id cannot ask for a huge table.
const maxGap = 1 << 16

// place puts a token at an id. A file that lists count tokens has no use for ids far beyond that.
func (v *Vocabulary) place(id int, token string, kind Kind, count int) error {
	if id < 0 || id >= count+maxGap {
		return fmt.Errorf("the token %.40q has the id %d, in a vocabulary of %d tokens", token, id, count)
	}
	for len(v.Tokens) <= id {
		v.Tokens, v.Kinds = append(v.Tokens, ""), append(v.Kinds, Unused)
		if v.Scores != nil {
			v.Scores = append(v.Scores, 0)
		}
	}
	v.Tokens[id], v.Kinds[id] = token, kind
	return nil
}

func (d description) finish(s settings) (*Tokenizer, error) {
	// The settings come last: a fine-tune often renames reserved tokens there alone.
	for id, token := range s.Added {
		token.ID = id
		d.added = append(d.added, token)
	}
	slices.SortStableFunc(d.added, func(a, b addedToken) int { return a.ID - b.ID })
	v := &d.vocabulary
	count := len(v.Tokens) + len(d.added)
	d.pipeline.margins = map[int32]margins{}
	for _, token := range d.added {
		kind := UserDefined
		if token.Special {
			kind = Control
		}
		if token.ID >= 0 && token.ID < len(v.Kinds) && (v.Kinds[token.ID] == Unknown || v.Kinds[token.ID] == Control) {
			kind = v.Kinds[token.ID] // one file's word is enough to make it a mark
		}
		if err := v.place(token.ID, token.Content, kind, count); err != nil {
			return nil, err
		}
		d.pipeline.margins[int32(token.ID)] = token.margins
	}

	outside := func(id int32) bool { return id < 0 || int(id) >= len(v.Tokens) }
	v.Ends = slices.DeleteFunc(s.EOSID, outside)
	if v.BOS == None {
		v.BOS = v.find(s.BOS, slices.DeleteFunc(s.BOSID, outside))
	}
	if eos := v.find(s.EOS, v.Ends); eos != None {
		v.EOS = eos
	}
	if s.AddBOS != nil {
		v.AddBOS = *s.AddBOS
	}
	return build(*v, d.pipeline)
}

// find returns the token with a name, or else the first of ids, or else None.
func (v *Vocabulary) find(name tokenName, ids []int32) int32 {
	if id := slices.Index(v.Tokens, string(name)); name != "" && id >= 0 {
		return int32(id)
	}
	if len(ids) > 0 {
		return ids[0]
	}
	return None
}

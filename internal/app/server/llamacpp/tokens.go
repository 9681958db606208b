package llamacpp

import (
	"unicode/utf8"

	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// These keep a response in proportion to the largest body. docs/llama-server.md states them.
const (
	maxPieces    = 1 << 18
	maxTextBytes = 16 << 20
)

// mixed is a text in which token ids may stand between strings.
type mixed []turn.Prompt

func (m *mixed) read(v api.Value) error {
	if v.IsArray() {
		return v.Each(m.add)
	}
	if !v.IsString() {
		return v.Refuse("expected a string, or an array of strings and token ids")
	}
	return m.add(v)
}

func (m *mixed) add(v api.Value) error {
	if v.IsString() {
		*m = append(*m, turn.Prompt{})
		return v.Into(&(*m)[len(*m)-1].Text)
	}
	id, err := readID(v)
	if len(*m) == 0 || (*m)[len(*m)-1].IDs == nil {
		*m = append(*m, turn.Prompt{})
	}
	last := &(*m)[len(*m)-1]
	last.IDs = append(last.IDs, id)
	return err
}

func readID(v api.Value) (id int32, err error) {
	if string(v.Raw) == "null" {
		return 0, v.Refuse("expected a token id, but got null")
	}
	err = v.Into(&id)
	return id, err
}

// encode adds a BOS only before a string that comes first.
func (m mixed) encode(vocabulary *turn.Tokenizer, options turn.EncodeOptions) []int32 {
	ids := []int32{}
	for _, part := range m {
		if part.IDs == nil {
			part.IDs = vocabulary.Encode(part.Text, options)
		}
		ids, options.BOS = append(ids, part.IDs...), false
	}
	return ids
}

func tokenize(x *api.Exchange) error {
	var content mixed
	options, withPieces := turn.EncodeOptions{Control: true}, false
	err := x.Decode(api.Fields{
		"content": content.read, "add_special": &options.BOS, "parse_special": &options.Control, "with_pieces": &withPieces,
		"model": oneModel,
	})
	if err != nil {
		return err
	}
	return inQueue(x, func() error {
		vocabulary := x.Model.Tokenizer()
		ids := content.encode(vocabulary, options)
		if err := checkIDs(vocabulary, "content", ids); err != nil {
			return err
		}
		switch {
		case !withPieces:
			return x.SendJSON(object{"tokens": ids})
		case len(ids) > maxPieces:
			return api.Invalid("with_pieces", "the limit is %d tokens, and the content has %d; send it in parts", maxPieces, len(ids))
		}
		pieces := make([]piece, len(ids))
		for i, id := range ids {
			text := vocabulary.Piece(id)
			if pieces[i] = (piece{id, string(text)}); !utf8.Valid(text) {
				pieces[i].Piece = api.ByteValues(text)
			}
		}
		return x.SendJSON(object{"tokens": pieces})
	})
}

type piece struct {
	ID    int32 `json:"id"`
	Piece any   `json:"piece"` // its bytes, if it is part of a character
}

var oneModel = api.Ignored("this server has one model")

func checkIDs(vocabulary *turn.Tokenizer, field string, ids []int32) error {
	for _, id := range ids {
		if id < 0 || int(id) >= vocabulary.Size() {
			return api.Invalid(field, "there is no token %d; the model's ids go from 0 to %d", id, vocabulary.Size()-1)
		}
	}
	return nil
}

func detokenize(x *api.Exchange) error {
	vocabulary := x.Model.Tokenizer()
	var ids []int32
	size := 0
	add := func(v api.Value) error {
		id, err := readID(v)
		if ids, size = append(ids, id), size+len(vocabulary.Piece(id)); size > maxTextBytes {
			return api.Invalid("tokens", "their text is longer than the limit of %d MiB; send them in parts", maxTextBytes>>20)
		}
		return err
	}
	if err := x.Decode(api.Fields{"tokens": func(v api.Value) error { return v.Each(add) }, "model": oneModel}); err != nil {
		return err
	}
	if err := checkIDs(vocabulary, "tokens", ids); err != nil {
		return err
	}
	return inQueue(x, func() error {
		return x.SendJSON(object{"content": vocabulary.Decode(ids, turn.DecodeOptions{Control: true})})
	})
}

package tokenizer

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// scanner walks JSON that is known to be valid. It reads the two long lists of tokenizer.json several times as
// fast as reflection does, and those lists are most of the time that loading takes.
type scanner struct{ rest string }

// peek skips separators and returns the next byte.
func (s *scanner) peek() byte {
	for ; s.rest != ""; s.rest = s.rest[1:] {
		if b := s.rest[0]; b > ' ' && b != ',' && b != ':' {
			return b
		}
	}
	return 0
}

func (s *scanner) skip(bracket byte) bool {
	if s.peek() != bracket {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

func (s *scanner) string() (text string, ok bool) {
	if s.peek() != '"' {
		return "", false
	}
	end, escaped := 1, false
	for ; s.rest[end] != '"'; end++ {
		if s.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := s.rest[:end+1]
	if s.rest = s.rest[end+1:]; !escaped {
		return quoted[1:end], true
	}
	var unescaped string
	err := json.Unmarshal([]byte(quoted), &unescaped)
	return unescaped, err == nil
}

type vocabEntry struct {
	token string
	id    int
}

// scanVocab reads an object from tokens to ids.
func scanVocab(object string) ([]vocabEntry, error) {
	entries := make([]vocabEntry, 0, strings.Count(object, ":"))
	for s := (scanner{object[1:]}); !s.skip('}'); {
		token, _ := s.string()
		s.peek()
		end := strings.IndexAny(s.rest, ",} \t\r\n")
		id, err := strconv.Atoi(s.rest[:end])
		if err != nil {
			return nil, fmt.Errorf("the id of the token %.40q is not a whole number", token)
		}
		entries, s.rest = append(entries, vocabEntry{token, id}), s.rest[end:]
	}
	return entries, nil
}

// scanMerges reads a list of merges: "left right" in older files, and ["left", "right"] in newer ones.
func scanMerges(list string) ([]string, error) {
	merges := make([]string, 0, strings.Count(list, `"`)/2)
	for s := (scanner{list[1:]}); !s.skip(']'); {
		isPair := s.skip('[')
		rule, ok := s.string()
		if isPair {
			right, hasRight := s.string()
			rule, ok = rule+" "+right, ok && hasRight && s.skip(']')
		}
		if !ok {
			return nil, fmt.Errorf("merge %d is neither a string nor a pair of strings", len(merges))
		}
		merges = append(merges, rule)
	}
	return merges, nil
}

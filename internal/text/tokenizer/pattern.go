package tokenizer

import (
	"cmp"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

// maxPatternLength bounds the work that a pattern from a file can ask for at each character.
const maxPatternLength = 2048

// compile returns a splitter that makes words of a pattern's matches and of what lies between them. Beyond the
// known patterns, it takes those that package regexp reads just as the tokenizers library does.
func compile(pattern string) (splitter, error) {
	if known, ok := patterns[pattern]; ok {
		return known, nil
	}
	translated, ok := translate(pattern)
	var re *regexp.Regexp
	if ok && len(pattern) <= maxPatternLength && isSimple(translated) {
		re, _ = regexp.Compile(translated) // nil if it fails
	}
	if re == nil || re.MatchString("") {
		return splitter{}, fmt.Errorf("the pre-tokenizer pattern %.200q is not supported", pattern)
	}
	return splitter{fmt.Sprintf("pattern %x", pattern), func(text string) int {
		if match := re.FindStringIndex(text); match != nil {
			return cmp.Or(match[0], match[1], len(text))
		}
		return len(text)
	}}, nil
}

func mustCompile(pattern string) splitter {
	s, err := compile(pattern)
	if err != nil {
		panic(err)
	}
	return s
}

// translate widens \s to Unicode's white space. It fails on the other escapes whose meaning differs between
// engines, and on classes within classes.
func translate(pattern string) (string, bool) {
	const space = `\t-\r\x{85}\p{Z}`
	var out strings.Builder
	out.WriteString("(?m)")
	inClass := false
	for i := 0; i < len(pattern); i++ {
		switch rest := pattern[i:]; {
		case strings.HasPrefix(rest, `\s`) && inClass:
			out.WriteString(space)
			i++
		case strings.HasPrefix(rest, `\s`):
			out.WriteString("[" + space + "]")
			i++
		case rest[0] == '\\' && len(rest) > 1:
			if strings.ContainsAny(rest[1:2], "SwWdDbBAzQ") {
				return "", false
			}
			out.WriteString(rest[:2])
			i++
		case rest[0] == '[' && inClass:
			return "", false
		default:
			inClass = rest[0] == '[' || inClass && rest[0] != ']'
			out.WriteByte(rest[0])
		}
	}
	return out.String(), true
}

// isSimple reports whether a pattern is a plain sequence in which only the last item, a final $ aside, repeats
// freely. Finding all matches of anything richer can take quadratic time.
func isSimple(pattern string) bool {
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return false
	}
	items := []*syntax.Regexp{tree}
	if tree.Op == syntax.OpConcat {
		items = tree.Sub
	}
	if len(items) > 1 && items[len(items)-1].Op == syntax.OpEndLine {
		items = items[:len(items)-1]
	}
	for i, item := range items {
		free := item.Op == syntax.OpPlus || item.Op == syntax.OpStar
		if item.Op == syntax.OpQuest || item.Op == syntax.OpRepeat && item.Max >= 0 || free && i == len(items)-1 {
			item = item.Sub[0]
		}
		if item.Op != syntax.OpLiteral && item.Op != syntax.OpCharClass {
			return false
		}
	}
	return true
}

package tokenizer

import (
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A splitter cuts a text into words. Its first returns the length of the first word of a text that is not empty: at least one byte.
//
// Models define their words by regular expressions that need look-ahead. A backtracking engine takes quadratic
// time on some inputs, so each is written out here, and the tests hold it to its pattern.
type splitter struct {
	name  string // in the tokenizer's hash, so it never changes
	first func(text string) int
}

var (
	gpt2Words, llama3Words  = splitter{"gpt2", gpt2Word}, splitter{"llama3", llama3Word}
	qwen2Words, qwen35Words = splitter{"qwen2", qwen2Word}, splitter{"qwen35", qwen35Word}
	tekkenWords, gpt4oWords = splitter{"tekken", tekkenWord}, splitter{"gpt4o", gpt4oWord}
	metaspaceWords          = splitter{"metaspace", metaspaceWord}

	digit, digits             = runsOf("digit", unicode.IsNumber, 1), runsOf("digits", unicode.IsNumber, math.MaxInt)
	punctuation, punctuations = runsOf("punctuation", isPunctuation, 1), runsOf("punctuations", isPunctuation, math.MaxInt)
	newline                   = runsOf("newline", isNewline, 1)
)

// The parts that the patterns share.
const (
	contractionPattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	leadPattern        = `[^\r\n\p{L}\p{N}]?`
	upperPattern       = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lowerPattern       = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	lowerWordPattern   = leadPattern + upperPattern + `*` + lowerPattern + `+`
	upperWordPattern   = leadPattern + upperPattern + `+` + lowerPattern + `*`
	symbolsPattern     = `| ?[^\s\p{L}\p{N}]+`
	spacesPattern      = `|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// patterns holds the splitters by the expressions that tokenizer.json gives for them.
var patterns = map[string]splitter{
	`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+` + symbolsPattern + `|\s+(?!\S)|\s+`: gpt2Words,

	contractionPattern + `|` + leadPattern + `\p{L}+|\p{N}{1,3}` + symbolsPattern + `[\r\n]*` + spacesPattern: llama3Words,

	contractionPattern + `|` + leadPattern + `\p{L}+|\p{N}` + symbolsPattern + `[\r\n]*` + spacesPattern: qwen2Words,

	contractionPattern + `|` + leadPattern + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + spacesPattern: qwen35Words,

	lowerWordPattern + `|` + upperWordPattern + `|\p{N}` + symbolsPattern + `[\r\n/]*` + spacesPattern: tekkenWords,

	lowerWordPattern + contractionPattern + `?|` + upperWordPattern + contractionPattern + `?|\p{N}{1,3}` +
		symbolsPattern + `[\r\n/]*` + spacesPattern: gpt4oWords,
}

func gpt2Word(text string) int {
	if n := contraction(text, false); n > 0 {
		return n
	}
	for _, class := range [...]func(rune) bool{unicode.IsLetter, unicode.IsNumber, isSymbol} {
		if n := spacedRun(text, class); n > 0 {
			return n
		}
	}
	return spaces(text)
}

func llama3Word(text string) int { return letterWord(text, 3) }
func qwen2Word(text string) int  { return letterWord(text, 1) }

func letterWord(text string, digits int) int {
	if n := contraction(text, true); n > 0 {
		return n
	}
	start := lead(text)
	if n := run(text[start:], unicode.IsLetter); n > 0 {
		return start + n
	}
	return nonLetters(text, digits, isSymbol, isNewline)
}

// qwen35Word is qwen2Word with marks counted as letters.
func qwen35Word(text string) int {
	if n := contraction(text, true); n > 0 {
		return n
	}
	for _, start := range [...]int{lead(text), 0} { // a mark may be the lead, or else the whole word
		if n := run(text[start:], isLetterOrMark); n > 0 {
			return start + n
		}
	}
	return nonLetters(text, 1, func(r rune) bool { return isSymbol(r) && !unicode.IsMark(r) }, isNewline)
}

func tekkenWord(text string) int {
	if n := casedWord(text); n > 0 {
		return n
	}
	return nonLetters(text, 1, isSymbol, isNewlineOrSlash)
}

func gpt4oWord(text string) int {
	if n := casedWord(text); n > 0 {
		return n + contraction(text[n:], true)
	}
	return nonLetters(text, 3, isSymbol, isNewlineOrSlash)
}

// casedWord matches capitals and then small letters, so that camelCase is two words. Marks, and letters that have
// no case, count as both.
func casedWord(text string) int {
	first := lead(text)
	for _, start := range [...]int{first, 0} {
		end := start + run(text[start:], mayBeUpper)
		if n := run(text[end:], mayBeLower); n > 0 {
			return end + n
		}
		if n := len(strings.TrimRightFunc(text[start:end], isCapital)); n > 0 {
			return start + n
		}
	}
	if n := run(text[first:], mayBeUpper); n > 0 {
		return first + n
	}
	return 0
}

// nonLetters matches a few digits; or symbols and their tail; or white space, up to its last line end if it has one.
func nonLetters(text string, digits int, symbol, tail func(rune) bool) int {
	if n := shortRun(text, unicode.IsNumber, digits); n > 0 {
		return n
	}
	if n := spacedRun(text, symbol); n > 0 {
		return n + run(text[n:], tail)
	}
	if last := strings.LastIndexAny(text[:run(text, unicode.IsSpace)], "\r\n"); last >= 0 {
		return last + 1
	}
	return spaces(text)
}

// spaces matches white space, leaving the last of several characters to the word that follows.
func spaces(text string) int {
	n := run(text, unicode.IsSpace)
	if _, last := utf8.DecodeLastRuneInString(text[:n]); last < n && n < len(text) {
		return n - last
	}
	return n
}

func contraction(text string, anyCase bool) int {
	if !strings.HasPrefix(text, "'") {
		return 0
	}
	for _, ending := range [...]string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
		head := text[:shortRun(text, func(rune) bool { return true }, len(ending))]
		if head == ending || anyCase && strings.EqualFold(head, ending) {
			return len(head)
		}
	}
	return 0
}

// lead matches the one character that may come before a word's letters.
func lead(text string) int {
	return shortRun(text, func(r rune) bool { return !isNewline(r) && !unicode.IsLetter(r) && !unicode.IsNumber(r) }, 1)
}

// spacedRun matches a run of a class, with the space before it if there is one.
func spacedRun(text string, class func(rune) bool) int {
	rest := strings.TrimPrefix(text, " ")
	if n := run(rest, class); n > 0 {
		return len(text) - len(rest) + n
	}
	return 0
}

// spacedWord matches any spaces and all that follows them, up to the next space.
func spacedWord(text string) int {
	return beforeSpace(text, len(text)-len(strings.TrimLeft(text, " ")))
}

// metaspaceWord starts a word at every space.
func metaspaceWord(text string) int { return beforeSpace(text, 1) }

func beforeSpace(text string, from int) int {
	if n := strings.IndexByte(text[from:], ' '); n >= 0 {
		return from + n
	}
	return len(text)
}

// runsOf makes words of up to limit characters of a class, and of whatever lies between them.
func runsOf(name string, class func(rune) bool, limit int) splitter {
	return splitter{name, func(text string) int {
		if n := shortRun(text, class, limit); n > 0 {
			return n
		}
		return run(text, func(r rune) bool { return !class(r) })
	}}
}

// run returns the length in bytes of the characters of a class that text starts with.
func run(text string, class func(rune) bool) int { return shortRun(text, class, math.MaxInt) }

func shortRun(text string, class func(rune) bool, limit int) int {
	for at, r := range text {
		if limit == 0 || !class(r) {
			return at
		}
		limit--
	}
	return len(text)
}

func isNewline(r rune) bool        { return r == '\n' || r == '\r' }
func isNewlineOrSlash(r rune) bool { return isNewline(r) || r == '/' }
func isLetterOrMark(r rune) bool   { return unicode.IsLetter(r) || unicode.IsMark(r) }
func isSymbol(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !unicode.IsSpace(r)
}
func isCapital(r rune) bool  { return unicode.IsUpper(r) || unicode.IsTitle(r) }
func mayBeUpper(r rune) bool { return isLetterOrMark(r) && !unicode.IsLower(r) }
func mayBeLower(r rune) bool { return isLetterOrMark(r) && !isCapital(r) }

// isPunctuation also counts ASCII's symbols, as the Punctuation pre-tokenizer does.
func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r)
}

package cli

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	urfave "github.com/urfave/cli/v3"
)

// flag is one row of the table of flags.
type flag struct {
	spellings string // with their dashes, separated by spaces
	value     string // a name for the value in the help; empty for a switch
	usage     string // empty keeps the flag out of the help
	set       func(value string) error
}

func (f flag) is(spelling string) bool { return slices.Contains(strings.Fields(f.spellings), spelling) }

// modeValue marks a switch that on, off or auto may follow, as in llama.cpp's later releases.
const modeValue = "[on|off|auto]"

// pairValue marks a flag whose value may be two words.
const pairValue = "A B"

func (f flag) isSwitch() bool { return f.value == "" || f.value == modeValue }

// flagGroup is some flags that the same commands use. Every command accepts every flag, wherever it stands, so that
// a flag in the wrong place earns an explanation.
type flagGroup struct {
	title    string
	commands []string
	flags    []flag
}

func (g flagGroup) appliesTo(command string) bool { return slices.Contains(g.commands, command) }

// argument is one use of a flag.
type argument struct {
	group           flagGroup
	flag            flag
	spelling, value string
}

// recorder is a flag as the parser sees it. It only lists its uses, because what they mean depends on a command that
// may come later in the line.
type recorder struct {
	group flagGroup
	flag  flag
	given *[]argument
}

func parserFlags(groups []flagGroup, given *[]argument) (flags []urfave.Flag) {
	for _, group := range groups {
		for _, f := range group.flags {
			flags = append(flags, &recorder{group, f, given})
		}
	}
	return flags
}

func (r *recorder) Names() []string {
	names := strings.Fields(r.flag.spellings)
	for i, name := range names {
		names[i] = strings.TrimLeft(name, "-")
	}
	return names
}

func (r *recorder) Set(name, value string) error {
	spelling := strings.Fields(r.flag.spellings)[slices.Index(r.Names(), name)]
	*r.given = append(*r.given, argument{r.group, r.flag, spelling, value})
	return nil
}

func (r *recorder) String() string   { return r.flag.spellings }
func (r *recorder) IsBoolFlag() bool { return r.flag.isSwitch() }
func (*recorder) IsLocal() bool      { return false }
func (*recorder) IsSet() bool        { return false }
func (*recorder) Get() any           { return nil }
func (*recorder) PreParse() error    { return nil }
func (*recorder) PostParse() error   { return nil }

// normalize rewrites what llama.cpp takes and the parser does not: "--top_k" as "--top-k", "--color on" as
// "--color=on", and a value of two words as one.
func normalize(args []string, groups []flagGroup) (words []string) {
	for len(args) > 0 && args[0] != "--" {
		word := args[0]
		args = args[1:]
		spelling, _, joined := strings.Cut(word, "=")
		dashed := strings.ReplaceAll(spelling, "_", "-")
		var f flag
		if strings.HasPrefix(word, "-") {
			f = findFlag(groups, strings.TrimLeft(dashed, "-"))
		}
		if f.spellings != "" {
			word = dashed + word[len(spelling):]
		}
		switch {
		case joined || len(args) == 0:
		case f.value == pairValue && len(args) > 1 && !strings.HasPrefix(args[1], "-"):
			word, args = word+"="+args[0]+" "+args[1], args[2:]
		case !f.isSwitch() || f.value == modeValue && isMode(args[0]):
			word, args = word+"="+args[0], args[1:]
		}
		words = append(words, word)
	}
	return append(words, args...)
}

func isMode(word string) bool {
	_, err := parseSwitch(word)
	return err == nil || word == "auto"
}

// findFlag takes a name without its dashes, and returns the zero flag if there is none.
func findFlag(groups []flagGroup, name string) flag {
	for _, group := range groups {
		for _, f := range group.flags {
			if f.is("-"+name) || f.is("--"+name) {
				return f
			}
		}
	}
	return flag{}
}

// explainParseError adds the cure to the parser's two complaints.
func explainParseError(err error, args []string, groups []flagGroup) error {
	if spelling, ok := strings.CutPrefix(err.Error(), "flag needs an argument: "); ok {
		return usagef("%s needs a value after it; see --help", spelling)
	}
	name, ok := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !ok {
		return usageError{err}
	}
	typed := "--" + name
	for _, arg := range slices.Backward(args) {
		if spelling, _, _ := strings.Cut(arg, "="); spelling == "-"+name || spelling == "--"+name {
			typed = spelling
		}
	}
	nearest := strings.TrimLeft(urfave.SuggestFlag(parserFlags(groups, nil), name, true), "-")
	for spelling := range strings.FieldsSeq(findFlag(groups, nearest).spellings) {
		if strings.TrimLeft(spelling, "-") == nearest { // the library gives -ngl two dashes
			return usagef("there is no flag %s; did you mean %s? --help lists the flags", typed, spelling)
		}
	}
	return usagef("there is no flag %s; --help lists the flags", typed)
}

// abridge quotes the start of a value for a message.
func abridge(value string) string {
	if runes := []rune(value); len(runes) > 60 {
		value = string(runes[:60]) + "..."
	}
	return strconv.Quote(value)
}

// The functions below return the setters of the common kinds of flag.

func toggle(target *bool) func(string) error { return parsed(target, parseSwitch) }

func toggleOff(target *bool) func(string) error {
	return parsed(target, func(value string) (bool, error) {
		on, err := parseSwitch(value)
		return !on, err
	})
}

// when acts if a switch is on.
func when(act func()) func(string) error {
	return func(value string) error {
		on, err := parseSwitch(value)
		if on {
			act()
		}
		return err
	}
}

func parseSwitch(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "on", "1", "enabled":
		return true, nil
	case "false", "off", "0", "disabled":
		return false, nil
	}
	return false, errors.New("this flag is a switch; give it no value, or true or false")
}

func parsed[T any](target *T, parse func(string) (T, error)) func(string) error {
	return func(value string) (err error) {
		*target, err = parse(value)
		return err
	}
}

var errEmpty = errors.New("the value is empty; give one, or leave the flag out")

// word refuses an empty value, which is most often a shell variable that was never set.
func word(target *string) func(string) error { return parsed(target, parseWord) }

func parseWord(value string) (string, error) {
	if value == "" {
		return "", errEmpty
	}
	return value, nil
}

func words(target *[]string) func(string) error {
	return func(value string) error {
		value, err := parseWord(value)
		*target = append(*target, value)
		return err
	}
}

// inUTF8 guards the setter of a text that the model will read or write.
func inUTF8(set func(string) error) func(string) error {
	return func(value string) error {
		if !utf8.ValidString(value) {
			return errors.New("the text is not UTF-8; set the terminal's encoding to UTF-8")
		}
		return set(value)
	}
}

func integer(target *int, least int) func(string) error {
	return parsed(target, func(value string) (int, error) { return parseInteger(value, least, math.MaxInt32) })
}

func parseInteger(value string, least, most int) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(value))
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("give a whole number from %d to %d", least, most)
	}
	return n, nil
}

func number(target *float64) func(string) error {
	return parsed(target, func(value string) (float64, error) {
		x, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
		if err != nil {
			return 0, errors.New("give a number such as 0.5, with a point for decimals")
		}
		return x, nil
	})
}

// choice looks the value up among a few names.
func choice[T any](target *T, names map[string]T) func(string) error {
	return parsed(target, func(value string) (T, error) {
		meaning, ok := names[strings.ToLower(value)]
		if !ok {
			return meaning, fmt.Errorf("give one of %s", strings.Join(slices.Sorted(maps.Keys(names)), ", "))
		}
		return meaning, nil
	})
}

// outputFile refuses now what could not be written after the work is done, and what would destroy a model.
func outputFile(target *string, example string) func(string) error {
	return parsed(target, func(path string) (string, error) {
		folder, err := os.Stat(filepath.Dir(path))
		file, _ := os.Stat(path)
		switch extension := strings.ToLower(filepath.Ext(path)); {
		case path == "" || path == "-" || file != nil && file.IsDir():
			return "", errors.New("give the name of a file to write, such as " + example)
		case err != nil || !folder.IsDir():
			return "", errors.New("its folder does not exist")
		case extension == ".gguf" || extension == ".safetensors":
			return "", fmt.Errorf("that is the name of a model; give a file to write, such as %s, and the model after -m", example)
		}
		return path, nil
	})
}

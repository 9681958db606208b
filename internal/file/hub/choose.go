package hub

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/numeric/quant"
)

const defaultQuantization = "Q4_K_M"

// choice is the part of a repository that a model needs.
type choice struct {
	files  []string // in the order to fetch them
	open   string   // the file to load, or "" for the folder
	suffix string   // what is left to do at load
}

// choose picks from a repository's files. The suffix picks a GGUF file if it
// can, and otherwise applies to the original weights.
func choose(names []string, suffix string) (choice, error) {
	ggufs, others := sortOut(names)
	if layer := matchMTP(ggufs, suffix); layer != "" {
		return choice{files: tensor.Shards(layer), open: layer}, nil
	}
	ggufs = tensor.WithoutMTP(ggufs)
	weights := tensor.Weights(others)
	hasFolder := len(weights) > 0 && slices.Contains(names, "config.json")

	file := matchGGUF(ggufs, cmp.Or(suffix, defaultQuantization))
	if suffix == "" && len(ggufs) == 1 {
		file = ggufs[0]
	}
	format, known := quant.Parse(suffix)
	part := matchGGUF(slices.DeleteFunc(slices.Clone(others), func(name string) bool { return !tensor.IsPart(name) }), cmp.Or(suffix, defaultQuantization))
	switch {
	case file != "" && (suffix != "" || !hasFolder):
		return choice{files: tensor.Shards(file), open: file}, nil
	case hasFolder && (suffix == "" || known && format.CanQuantize()):
		return chooseFolder(others, weights, suffix)
	case part != "":
		return choice{}, fmt.Errorf("the repository has that file only in parts; download them and %s", tensor.HowToJoin(part, names))
	case len(ggufs) > 0:
		return choice{}, fmt.Errorf("the repository has no %s file; add the :SUFFIX of one of these: %s",
			cmp.Or(suffix, defaultQuantization), strings.Join(ggufs, ", "))
	case hasFolder:
		return choice{}, fmt.Errorf("the repository has no GGUF files, and %s cannot be made at load; use :Q8_0 or :Q4_0, or a GGUF repository", suffix)
	}
	return choice{}, errors.New("the repository has no GGUF file, and no config.json beside safetensors or PyTorch weights; name another")
}

// sortOut parts the GGUF models, each by its first shard, from the files that are not GGUF.
func sortOut(names []string) (ggufs, others []string) {
	for _, name := range names {
		base := strings.ToLower(path.Base(name))
		if path.Ext(name) != ".gguf" {
			others = append(others, name)
		} else if !strings.Contains(base, "mmproj") && tensor.Stem(base) != "imatrix" {
			ggufs = append(ggufs, name)
		}
	}
	return tensor.FirstShards(ggufs), others
}

// matchMTP finds the lone MTP layer that a suffix asks for: mtp, mtp-FORMAT, or the file's name.
func matchMTP(names []string, suffix string) string {
	if !tensor.IsMTP(suffix + "-") {
		return ""
	}
	layers := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !tensor.IsMTP(name) })
	_, format, hasFormat := strings.Cut(suffix, "-")
	if !hasFormat {
		return cmp.Or(matchGGUF(layers, "Q8_0"), matchGGUF(layers, suffix))
	}
	if literal := matchGGUF(names, suffix); literal != "" && !tensor.IsMTP(literal) { // a whole model, such as m-MTP-Q8_0.gguf
		return ""
	}
	return cmp.Or(matchGGUF(layers, suffix), matchGGUF(layers, format))
}

// matchGGUF finds the file with the suffix as a whole word in its name, so that
// Q4_K does not find Q4_K_M, nor F16 BF16. The plainest name wins.
func matchGGUF(names []string, suffix string) string {
	word := regexp.MustCompile(`(?i)(^|[-./_])` + regexp.QuoteMeta(suffix) + `($|[-./])`)
	var best string
	for _, name := range names {
		if word.MatchString(name) && (best == "" || len(name) < len(best)) {
			best = name
		}
	}
	return best
}

// smallFiles are those that describe a model and its tokenizer.
var smallFiles = []string{
	"config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
	"chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja", "tokenizer.json",
	"hadamard_packing.json", "mask_embedding.pt", // by which the loaders tell variants that they refuse
}

// describingFiles picks all that a folder needs besides its weights.
func describingFiles(names []string) []string {
	files := slices.DeleteFunc(slices.Clone(smallFiles), func(name string) bool { return !slices.Contains(names, name) })
	if !slices.Contains(files, "tokenizer.json") && slices.Contains(names, "tokenizer.model") {
		files = append(files, "tokenizer.model")
	}
	return files
}

func chooseFolder(names, weights []string, suffix string) (choice, error) {
	if len(weights) > 1 {
		return choice{}, fmt.Errorf("the repository has several sets of weights (%s); download one and name its file", strings.Join(weights, ", "))
	}
	files := append(describingFiles(names), shardsOf(weights[0], names)...)
	if whole, isIndex := strings.CutSuffix(weights[0], tensor.IndexSuffix); isIndex {
		shards := tensor.FirstShards(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return !tensor.IsShard(name) || path.Ext(name) != path.Ext(whole) || !strings.HasPrefix(name, tensor.Stem(whole))
		}))
		if len(shards) == 0 {
			return choice{}, fmt.Errorf("the repository has %s but none of its shards; name another", weights[0])
		}
		for _, first := range shards {
			files = append(files, shardsOf(first, names)...)
		}
	}
	return choice{files: files, suffix: suffix}, nil
}

// shardsOf lists the set that a file belongs with.
func shardsOf(file string, names []string) []string {
	if zero, ok := tensor.ShardZero(file); ok && slices.Contains(names, zero) {
		return append([]string{zero}, tensor.Shards(file)...)
	}
	return tensor.Shards(file)
}

package turn

import "slices"

// Gap is a place in a file that a model is to fill in.
type Gap struct {
	Prefix, Suffix string
	Files          []File // more of the project; the last matters most
}

// File is all or part of one.
type File struct{ Name, Text string }

// The names that families give the tokens for filling in. SentencePiece's may start with a space, in either spelling.
var (
	gapNames = [][3]string{
		{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},
		{"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},
		{"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},
		{"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},
		{"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},
		{"<|prefix|>", "<|suffix|>", "<|middle|>"},
		{"▁<PRE>", "▁<SUF>", "▁<MID>"},
		{" <PRE>", " <SUF>", " <MID>"},
		{"<PRE>", "<SUF>", "<MID>"},
	}
	repositoryNames = []string{"<|repo_name|>", "<|fim_repo|>", "<repo_name>", "<reponame>"}
	fileNames       = []string{"<|file_sep|>", "<|file_separator|>", "<file_sep>"}
	fillEndNames    = []string{"<|fim_pad|>", "<fim_pad>", "<fim-pad>", "▁<EOT>", " <EOT>", "<EOT>"}
)

// fillMarks are a model's tokens for filling in.
type fillMarks struct {
	vocabulary       *Tokenizer
	gap              []int32 // before the prefix, the suffix and the middle; or none
	repository, file []int32 // one or none
	all              []int32 // none belongs in a middle, so each ends it
}

func newFillMarks(vocabulary *Tokenizer) fillMarks {
	find := func(names []string, most int) (ids []int32) {
		for _, name := range names {
			if id, ok := vocabulary.Lookup(name); ok && len(ids) < most {
				ids = append(ids, id)
			}
		}
		return ids
	}
	f := fillMarks{vocabulary: vocabulary, repository: find(repositoryNames, 1), file: find(fileNames, 1)}
	for _, names := range gapNames {
		if ids := find(names[:], len(names)); len(ids) == len(names) && f.gap == nil {
			f.gap = ids
		}
	}
	f.all = slices.Concat(f.gap, f.repository, f.file, find(fillEndNames, len(fillEndNames)))
	return f
}

// encode spells out a mark that the user's text names, since a file may not have flagged it as a control token.
func (f fillMarks) encode(text string) (ids []int32) {
	for _, id := range f.vocabulary.Encode(text, EncodeOptions{}) {
		if !slices.Contains(f.all, id) {
			ids = append(ids, id)
			continue
		}
		for _, b := range f.vocabulary.Piece(id) {
			if id, ok := f.vocabulary.Lookup(string([]byte{b})); ok {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// headed is a mark and a text, or nothing if the model lacks the mark.
func (f fillMarks) headed(mark []int32, text string) []int32 {
	if mark == nil {
		return nil
	}
	return slices.Concat(mark, f.encode(text))
}

// CanFill reports whether the model has tokens for filling in a gap.
func (m *Model) CanFill() bool { return newFillMarks(m.Tokenizer()).gap != nil }

// Fill has a request ask a model that CanFill for the text of a gap. It takes as many of the last files as leave room
// for the reply, and returns their number. The made-up names are llama-server's, so that the two give a model one prompt.
func (m *Model) Fill(r *Request, g Gap) (files int) {
	f := newFillMarks(m.Tokenizer())
	head := slices.Concat(f.vocabulary.Encode("", EncodeOptions{BOS: true}), f.headed(f.repository, "myproject\n"))
	parts := [][]int32{slices.Concat(f.headed(f.file, "filename\n"), f.headed(f.gap[:1], g.Prefix), f.headed(f.gap[1:2], g.Suffix), f.gap[2:])}
	reply := r.MaxTokens
	if reply < 0 {
		reply = m.Context() / 8
	}
	room := m.Context() - len(head) - len(parts[0]) - reply
	for _, file := range slices.Backward(g.Files) {
		ids := f.headed(f.file, file.Name+"\n")
		if ids == nil {
			ids = f.encode("\n\n--- snippet ---\n\n")
		}
		ids = append(ids, f.encode(file.Text)...)
		if room -= len(ids); room < 0 {
			break
		}
		parts, files = append(parts, ids), files+1
	}
	parts = append(parts, head)
	slices.Reverse(parts)
	r.Prompts, r.Ends = []Prompt{{IDs: slices.Concat(parts...)}}, f.all
	return files
}

package tokenizer

// TinyMinSize is the size of the smallest Tiny vocabulary: the bytes and ChatML's three control tokens.
const TinyMinSize = 256 + 3

// Tiny returns a byte-level vocabulary of any size, for synthetic models. Its first 256 tokens are the bytes;
// then come <|endoftext|> (BOS, not added), <|im_start|> and <|im_end|> (EOS); and the rest are merges of letters
// and spaces, so that a smaller vocabulary is the start of a larger one.
//
// Below TinyMinSize it keeps the three control tokens, last, and as many bytes as fit, from 'a' upwards.
func Tiny(size int) Vocabulary {
	v := Vocabulary{Pre: "gpt-2"}
	add := func(spelling string, kind Kind) {
		v.Tokens, v.Kinds = append(v.Tokens, spelling), append(v.Kinds, kind)
	}
	var first byte
	if size < TinyMinSize {
		first = 'a'
	}
	for b := range min(size-3, 256) {
		add(string(runeOfByte[first+byte(b)]), Normal)
	}
	v.BOS, v.EOS = int32(len(v.Tokens)), int32(len(v.Tokens)+2)
	for _, name := range []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"} {
		add(name, Control)
	}

	const letters = "etaoinshrdlu"
	stems := []string{byteLevelSpelling(" ")}
	for _, letter := range letters {
		stems = append(stems, string(letter))
	}
	for i := 0; len(v.Tokens) < size; i++ {
		stem, letter := stems[i/len(letters)], string(letters[i%len(letters)])
		stems, v.Merges = append(stems, stem+letter), append(v.Merges, stem+" "+letter)
		add(stem+letter, Normal)
	}
	return v
}

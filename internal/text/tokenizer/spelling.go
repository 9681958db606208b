package tokenizer

import "unicode/utf8"

// spaceMark is how SentencePiece writes a space.
const spaceMark = '▁'

// Byte-level vocabularies write each byte as a visible character: its own in Latin-1 if that is visible, and
// otherwise the next free one from U+0100.
var runeOfByte, byteOfRune = func() (runes [256]rune, bytes [0x144]byte) {
	next := rune(0x100)
	for b := range runes {
		r := rune(b)
		if r <= ' ' || 0x7F <= r && r <= 0xA0 || r == 0xAD {
			r = next
			next++
		}
		runes[b], bytes[r] = r, byte(b)
	}
	return runes, bytes
}()

// appendBytes appends the bytes that a token's spelling stands for.
func (t *Tokenizer) appendBytes(dst []byte, spelling string) []byte {
	for _, r := range spelling {
		switch {
		case t.sentencePiece && r == spaceMark:
			dst = append(dst, ' ')
		case !t.sentencePiece && int(r) < len(byteOfRune) && runeOfByte[byteOfRune[r]] == r:
			dst = append(dst, byteOfRune[r])
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst
}

// byteLevelSpelling writes text as a byte-level vocabulary does.
func byteLevelSpelling(text string) string {
	runes := make([]rune, len(text))
	for i := range runes {
		runes[i] = runeOfByte[text[i]]
	}
	return string(runes)
}

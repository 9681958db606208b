package anthropic

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"
)

// A signature proves nothing here. It carries the reasoning that a block omits, so that the next prompt has it.
const signaturePrefix = "lockstep"

func newSignature(omitted string) string {
	return base64.StdEncoding.EncodeToString([]byte(signaturePrefix + omitted))
}

func readSignature(signature string) (omitted string, ours bool) {
	data, err := base64.StdEncoding.DecodeString(signature)
	if omitted, ours = strings.CutPrefix(string(data), signaturePrefix); err != nil || !ours || !utf8.Valid(data) {
		return "", false
	}
	return omitted, true
}

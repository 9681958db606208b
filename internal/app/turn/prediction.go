package turn

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// maxPredictionSize is about the text of the longest contexts.
const maxPredictionSize = 1 << 20

// CheckPrediction refuses a text that is too long to be a reply.
func CheckPrediction(text string) error {
	if len(text) > maxPredictionSize {
		return fmt.Errorf("the prediction is larger than the limit of %d MiB; give only the text that the reply should resemble",
			maxPredictionSize>>20)
	}
	return nil
}

// predict gives a request a text that its reply is likely to resemble. If that can have no effect, it says why.
func (m *Model) predict(request *engine.Request, text string) (noEffect string) {
	text = strings.TrimPrefix(text, "\uFEFF")
	switch {
	case text == "":
		return "it is empty"
	case !m.runner.Uses(request, draft.Prediction):
		return "the settings for speculation leave out the prediction drafter"
	}
	// A model writes Windows line ends only where it has been shown them.
	if !slices.ContainsFunc(request.Prompt, func(id int32) bool { return bytes.ContainsRune(m.runner.Tokenizer.Piece(id), '\r') }) {
		text = textfile.UnixLines(text)
	}
	request.Prediction = draft.NewPredicted(m.runner.Tokenizer.Encode(text, tokenizer.Options{}))
	return ""
}

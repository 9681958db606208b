package cli

import (
	"errors"
	"os"

	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

func (s *settings) readPrediction(path string) error {
	if path == "" {
		return errEmpty
	}
	text, err := textfile.Read(path)
	if errors.Is(err, os.ErrNotExist) {
		return errors.New("there is no such file; name one that holds the text you expect")
	} else if err != nil {
		return err
	}
	s.prediction = new(asTyped(text))
	return turn.CheckPrediction(text)
}

package lockstep

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/lockstep/lockstep/internal/app/receipt"
	"github.com/lockstep/lockstep/internal/app/turn"
	"github.com/lockstep/lockstep/internal/file/textfile"
)

// ErrMismatch is wrapped by the error for a sound receipt of a reply that the model does not give.
var ErrMismatch = turn.ErrMismatch

// Verify checks that the model gives the reply in a receipt, and returns that reply. It reads the reply as a prompt,
// which is several times as fast as generating it. An error says what differs, and where it first does.
func (m *Model) Verify(ctx context.Context, receiptJSON string) (*Result, error) {
	var data json.RawMessage
	text, err := textfile.Decode("the receipt", []byte(receiptJSON))
	if err == nil {
		err = textfile.ParseJSON("the receipt", text, &data)
	}
	if err != nil {
		return nil, err
	}
	receipts, err := receipt.Read(data)
	if err != nil {
		return nil, err
	}
	if len(receipts) > 1 {
		return nil, fmt.Errorf("there are %d receipts; verify one at a time", len(receipts))
	}
	reply, err := m.turns.Verify(ctx, receipts[0])
	if err != nil {
		return nil, err
	}
	return newResult(reply, receipts[0].Seed), nil
}

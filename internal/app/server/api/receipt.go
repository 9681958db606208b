package api

import "github.com/lockstep/lockstep/internal/app/turn"

// WithReceipt adds a reply's receipt to a response, if one was asked for.
func WithReceipt(response map[string]any, reply *turn.Reply) map[string]any {
	if reply.Receipt != nil {
		response["receipt"] = reply.Receipt
	}
	return response
}

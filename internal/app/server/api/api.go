// Package api is what the server's dialects share: reading a request, running it, and writing a response. A dialect
// is a folder beside this one that lists its routes, and imports nothing of Lockstep's below package turn.
//
// It is one of Lockstep's insides, with no compatibility promise.
package api

import (
	"encoding/json"
	"time"

	"github.com/lockstep/lockstep/internal/app/turn"
)

// Route is what a path does. An error that its handler returns becomes the response.
type Route struct {
	Method, Path string
	Public       bool // it needs no API key
	Handle       func(*Exchange) error

	// Failure gives an error the dialect's shape. Nil is OpenAI's.
	Failure func(*Error) any
	// Names has the route's own names for the fields that package turn refuses or notes, where they differ.
	Names map[string]string
}

// Service is the one model that every route serves.
type Service struct {
	Model    *turn.Model
	Name     string
	Started  time.Time
	Defaults Defaults
	Timeout  time.Duration // for a client to take one write
	Places   chan struct{} // holds a value for each request that is running or waiting
	Benches  chan struct{} // and for each large one that is being parsed or rendered
}

// Defaults fill in what a request leaves out.
type Defaults struct {
	Sampling     turn.Sampling
	Seeded       bool // use Sampling.Seed, and not a random seed for each request
	MaxTokens    int  // negative for no limit
	Stop         []string
	System       *string         // for conversations that have no system message
	Kwargs       json.RawMessage // variables for the template, under a request's own
	RawReasoning bool            // it stays in the content
}

// Command schemas gives scripts/schemas.py random replies to JSON schemas. It reads the path of a schema from each
// line of its input, and writes a line of JSON with the refusal or the replies.
//
//	go run ./scripts/schemas [-walks 8] < PATHS
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/decode/grammar"
)

const (
	end     = 256 // the token after the bytes
	longest = 20_000
)

type result struct {
	Path     string   `json:"path"`
	Refusal  string   `json:"refusal"`
	Seconds  float64  `json:"seconds"`
	Replies  [][]byte `json:"replies"`
	DeadEnds int      `json:"dead_ends"`
}

func main() {
	walks := flag.Int("walks", 8, "random walks for each schema")
	flag.Parse()
	vocabulary := grammar.NewVocabulary(end+1, func(token int32) []byte { return []byte{byte(token)} },
		func(int32) bool { return false }, []int32{end})
	for paths := bufio.NewScanner(os.Stdin); paths.Scan(); {
		schema, err := os.ReadFile(paths.Text())
		if err != nil {
			log.Fatal(err)
		}
		began := time.Now()
		start, err := grammar.Compile(grammar.Schema(schema), vocabulary)
		r := result{Path: paths.Text(), Seconds: time.Since(began).Seconds(), Replies: [][]byte{}}
		if err != nil {
			r.Refusal = err.Error()
		}
		for i := 0; i < *walks && err == nil; i++ {
			r.walk(start, rand.New(rand.NewPCG(uint64(i), uint64(len(schema)))), []int{0, 100, 500, 2000}[i%4])
		}
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
			log.Fatal(err)
		}
	}
}

// walk takes random bytes. For the first so many it leans towards more members and items, and then towards closing.
func (r *result) walk(s *grammar.State, random *rand.Rand, explore int) {
	var text []byte
	var allowed []int32
	for len(text) < longest {
		if allowed, _ = s.Few(allowed[:0]); len(allowed) == 0 {
			r.DeadEnds++
			return
		}
		token := allowed[random.IntN(len(allowed))]
		var liked []int32
		switch roll := random.IntN(8); {
		case roll < 3 && len(allowed) > 64: // free text, in which a bracket closes nothing
			liked = []int32{'"', '@', '.', ':', '/'}
		case len(allowed) > 64:
		case roll < 6 && len(text) >= explore:
			liked = []int32{end, '}', ']', '"', ',', '@', '.'}
		case roll < 5:
			liked = []int32{',', '{', '[', '"'}
		}
		if i := slices.IndexFunc(liked, s.Allows); i >= 0 {
			token = liked[i]
		}
		if token == end {
			r.Replies = append(r.Replies, text)
			return
		}
		text, s = append(text, byte(token)), s.Next(token)
	}
}

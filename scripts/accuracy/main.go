// Command accuracy gives scripts/accuracy.py a model's logits. It reads a JSON
// list of texts, each a list of tokens, and writes the logits that follow every
// token as little-endian float32.
//
//	go run ./scripts/accuracy [-suffix Q8_0] MODEL
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/lockstep/lockstep/conformance"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/ref/cpu"
)

func main() {
	suffix := flag.String("suffix", "", "the format that float matrices become at load")
	threads := flag.Int("t", 0, "the number of threads")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() != 1 {
		log.Fatal("name one GGUF file or Hugging Face folder")
	}
	if err := run(flag.Arg(0), *suffix, *threads); err != nil {
		log.Fatal(err)
	}
}

func run(path, suffix string, threads int) error {
	var texts [][]int32
	if err := json.NewDecoder(os.Stdin).Decode(&texts); err != nil {
		return fmt.Errorf("standard input is not a JSON list of lists of tokens: %w", err)
	}
	file, err := model.Open(path, suffix)
	if err != nil {
		return err
	}
	defer file.Close()
	backend, err := cpu.New("", threads)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	err = conformance.Score(context.Background(), backend, file.Model, texts, func(logits []float32) {
		_ = binary.Write(out, binary.LittleEndian, logits) // Flush reports a failure
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

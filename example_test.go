package lockstep_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lockstep/lockstep"
)

// This downloads both models on its first run.
func Example() {
	ctx := context.Background()
	model, err := lockstep.Open(ctx, "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q8_0",
		lockstep.WithDraft("HuggingFaceTB/SmolLM2-135M-Instruct"))
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	for token, err := range model.Generate(ctx, lockstep.Request{Prompt: "Why is the sky blue?"}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(token.Text)
	}
}

// A draft changes how a reply is made, and not a bit of the reply.
func ExampleWithDraft() {
	ctx := context.Background()
	request := lockstep.Request{Prompt: "Tell me a story.", MaxTokens: 20, Seed: new(uint64(42)), Digest: true}
	digest := func(options ...lockstep.Option) string {
		model, err := lockstep.Open(ctx, targetPath, options...)
		if err != nil {
			log.Fatal(err)
		}
		defer model.Close()
		result, err := model.Complete(ctx, request)
		if err != nil {
			log.Fatal(err)
		}
		return result.Digest
	}
	fmt.Println(digest() == digest(lockstep.WithDraft(draftPath)))
	// Output: true
}

// The second turn of a conversation finds the first in the cache.
func ExampleModel_Complete() {
	ctx := context.Background()
	model, err := lockstep.Open(ctx, targetPath)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	var history []lockstep.Message
	for _, question := range []string{"Name a colour.", "And another?"} {
		history = append(history, lockstep.Message{Role: "user", Content: question})
		result, err := model.Complete(ctx, lockstep.Request{Messages: history, MaxTokens: 8, Sampling: lockstep.Greedy()})
		if err != nil {
			log.Fatal(err)
		}
		history = append(history, result.Message)
		fmt.Println("reused the cache:", result.Stats.CachedTokens > 0)
	}
	// Output:
	// reused the cache: false
	// reused the cache: true
}

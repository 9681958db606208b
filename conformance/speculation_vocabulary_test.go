package conformance

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/engine"
	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

func publishedTokenizer(t *testing.T, name string) *tokenizer.Tokenizer {
	path := filepath.Join("..", "..", "shared", "data", "tokenizer", "ggml-vocab-"+name+".gguf")
	if _, err := os.Stat(path); err != nil {
		t.Skipf("%s is absent", path)
	}
	file, err := gguf.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	tok, err := tokenizer.FromGGUF(file)
	require.NoError(t, err)
	return tok
}

// The second model is the first with its rows in another vocabulary's order, so
// each drafts well for the other wherever the two share a token.
func TestDraftAcrossPublishedVocabularies(t *testing.T) {
	skipIfShort(t)
	others := []*tokenizer.Tokenizer{publishedTokenizer(t, "gpt-2"), publishedTokenizer(t, "llama-spm")}
	folder := need.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	checkpoint, err := model.OpenCheckpoint(folder)
	require.NoError(t, err)
	defer checkpoint.Close()
	smol, err := model.Load(checkpoint, "")
	require.NoError(t, err)
	own, err := tokenizer.FromFolder(folder)
	require.NoError(t, err)

	for _, other := range others {
		translated := relabelled(smol, other.Size(), func(id int) int {
			piece := string(other.Piece(int32(id)))
			if usual, _ := other.Lookup(piece); int(usual) != id {
				return 0
			}
			same, _ := own.Lookup(piece)
			return int(max(same, 0))
		})
		requireUsefulDraft(t, smol, own, translated, other)
		requireUsefulDraft(t, translated, other, smol, own)
	}
}

func requireUsefulDraft(t *testing.T, target *model.Model, targetTok *tokenizer.Tokenizer, drafter *model.Model, draftTok *tokenizer.Tokenizer) {
	decoder, overlap, err := draft.NewDecoder(drafter, draftTok, target, targetTok)
	require.NoError(t, err)
	require.Contains(t, overlap, "the draft has another tokenizer")
	e := startEngine(t, engine.Config{Backend: quickBackend(), Target: target, Tokenizer: targetTok, Draft: decoder, Context: 128})
	defer e.Close()

	r := request(targetTok.Encode("日本語 🦙\n\nThe days of the week are Monday, Tuesday,", tokenizer.Options{BOS: true}), 12)
	r.Sampling.Temperature = 0
	stats := e.equalsPlain(r, fixedDraft(2, 1)).Stats
	t.Logf("%s; %d of %d accepted", overlap, stats.Accepted, stats.Drafted)
	require.Greater(t, stats.Accepted, stats.Drafted/4)
}

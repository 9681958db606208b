package tokenizer

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/file/textfile"
	"github.com/lockstep/lockstep/internal/testing/need"
)

// casesDir holds what scripts/tokenizer_cases.py wrote.
var casesDir = cmp.Or(os.Getenv("LOCKSTEP_TOKENIZER_CASES"), "testdata")

var trainedNames = []string{
	"llama3", "qwen2", "qwen35", "tekken", "prefixed", "sequence", "llama2", "mistral", "metaspace", "gemma", "sentencepiece",
}

func trained(t testing.TB, name string) *Tokenizer {
	tokenizer, err := FromFolder(filepath.Join(casesDir, name))
	require.NoError(t, err)
	return tokenizer
}

func checkCases(t *testing.T, tokenizer *Tokenizer, name string) {
	var cases []struct {
		Text string
		IDs  []int32
	}
	require.NoError(t, textfile.ReadJSON(filepath.Join(casesDir, name, "cases.json"), &cases))
	require.NotEmpty(t, cases)
	for _, c := range cases {
		want := c.IDs
		if tokenizer.AddsBOS() && len(want) > 1 && want[1] == tokenizer.BOS() {
			want = want[1:] // the library adds a second one
		}
		require.Equal(t, want, tokenizer.Encode(c.Text, Options{BOS: true, Control: true}), "%q", c.Text)
	}
}

func TestPipelinesMatchTheirLibraries(t *testing.T) {
	for _, name := range trainedNames {
		t.Run(name, func(t *testing.T) { checkCases(t, trained(t, name), name) })
	}
}

func TestSmolLM2MatchesTokenizers(t *testing.T) {
	tokenizer, err := FromFolder(need.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct"))
	require.NoError(t, err)
	checkCases(t, tokenizer, "smollm2")
	require.Equal(t, []int32{0, 2}, tokenizer.Ends())
}

// GGUF gives only a name for a pipeline that tokenizer.json spells out.
func TestNamedPipelinesMatchTokenizers(t *testing.T) {
	for name, v := range map[string]Vocabulary{
		"llama3": {Pre: "llama-bpe"},
		"qwen2":  {Pre: "qwen2"},
		"qwen35": {Pre: "qwen35"},
		"tekken": {Pre: "tekken"},
		"llama2": {SentencePiece: true, AddSpacePrefix: true},
	} {
		named, err := namedPipeline(v)
		require.NoError(t, err)
		tokenizer := trained(t, name)
		named.margins = tokenizer.margins
		tokenizer.pipeline = named
		checkCases(t, tokenizer, name)
	}
}

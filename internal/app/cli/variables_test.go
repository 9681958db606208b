package cli_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// withVariables runs a test with the settings, such as "A=1 B=2", that name it. FILE stands for a path.
func withVariables(t *testing.T, settings, file string, test func(*testing.T)) {
	t.Run(settings, func(t *testing.T) {
		for setting := range strings.FieldsSeq(settings) {
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, strings.ReplaceAll(value, "FILE", file))
		}
		test(t)
	})
}

func TestKeysFromTheEnvironmentAreRequired(t *testing.T) {
	model, file := tinyModel(t), writeFile(t, "keys", "# staff\nk-file\n")
	for _, c := range []struct{ settings, flags, admitted, note string }{
		{"LLAMA_API_KEY=k-a", "", "k-a", "taken from the environment: LLAMA_API_KEY as --api-key"},
		{"LLAMA_API_KEY=k-a,,k-b", "", "k-a k-b", ""},
		{`LLAMA_API_KEY="k-a,k-b",k-c`, "", "k-a,k-b k-c", ""},
		{"LLAMA_ARG_API_KEY_FILE=FILE", "", "k-file", ""},
		{"LLAMA_API_KEY=k-a LLAMA_ARG_API_KEY_FILE=FILE", "", "k-a k-file", ""},
		{"LLAMA_API_KEY=k-a", "--api-key k-c", "k-c", "LLAMA_API_KEY has no effect: --api-key overrides it"},
		{"LLAMA_API_KEY=k-a", "--api-key-file " + file, "k-file", "LLAMA_API_KEY has no effect: --api-key-file overrides it"},
		{"LOCKSTEP_API_KEY=k-a", "--api-key k-c", "k-c", "LOCKSTEP_API_KEY has no effect: --api-key overrides it"},
		{"LOCKSTEP_API_KEY=k-a,k-b LLAMA_API_KEY=k-c LLAMA_ARG_API_KEY_FILE=FILE", "", "k-a,k-b",
			"LLAMA_ARG_API_KEY_FILE has no effect: LOCKSTEP_API_KEY overrides it"},
	} {
		withVariables(t, c.settings, file, func(t *testing.T) {
			s := serve(t, append(strings.Fields(c.flags), model)...)
			assert.Equal(t, http.StatusUnauthorized, s.status(chatRoute, greeting))
			var admitted []string
			for _, key := range []string{"k-a", "k-b", "k-a,k-b", "k-c", "k-file"} {
				if s.status(chatRoute, greeting, "Authorization", "Bearer "+key) == http.StatusOK {
					admitted = append(admitted, key)
				}
			}
			assert.Equal(t, strings.Fields(c.admitted), admitted)
			assert.Contains(t, s.notes, c.note)
			assert.NotRegexp(t, `\bk-`, s.notes+s.stop())
		})
	}
}

func TestVariablesWorkAsTheirFlagsOrGetANote(t *testing.T) {
	model := tinyModel(t)
	for _, c := range []struct{ settings, flags, context, notes string }{
		{"LLAMA_ARG_MODEL=FILE LLAMA_ARG_CTX_SIZE=128", "", "128",
			"taken from the environment: LLAMA_ARG_MODEL as --model, LLAMA_ARG_CTX_SIZE as --ctx-size"},
		{"LLAMA_ARG_CTX_SIZE=bad", "MODEL -c 64", "64", "LLAMA_ARG_CTX_SIZE has no effect: -c overrides it"},
		{"LLAMA_ARG_HF_REPO=org/repo LLAMA_ARG_HF_FILE=a.gguf", "MODEL", "",
			"LLAMA_ARG_HF_REPO has no effect: the model in.*\n.*LLAMA_ARG_HF_FILE has no effect: the model in.*"},
		{"LLAMA_ARG_N_PARALLEL=2", "MODEL --mode local", "", "LLAMA_ARG_N_PARALLEL has no effect: --mode overrides it"},
		{"LLAMA_ARG_NO_WEBUI=1", "MODEL --ui", "", "LLAMA_ARG_NO_WEBUI has no effect: --ui overrides it"},
		{"LLAMA_ARG_NO_UI=1 LLAMA_ARG_UI=1", "MODEL", "", "LLAMA_ARG_UI has no effect: LLAMA_ARG_NO_UI overrides it\n.*as --no-ui"},
		{"LLAMA_ARG_NO_HOST=1 LLAMA_ARG_HOST=localhost", "MODEL", "", "LLAMA_ARG_NO_HOST has no effect.*\n.*LLAMA_ARG_HOST as --host"},
		{"LLAMA_ARG_NO_MMAP=1", "MODEL", "", "LLAMA_ARG_NO_MMAP has no effect: weights.*"},
		{"LLAMA_ARG_SSL_KEY_FILE=key.pem", "MODEL", "", "LLAMA_ARG_SSL_KEY_FILE has no effect: .+"},
		{"LLAMA_ARG_EMBEDDINGS=1", "MODEL", "", "LLAMA_ARG_EMBEDDINGS has no effect: .+"},
		{"LLAMA_ARG_THINK_BUDGET=100", "MODEL", "", "LLAMA_ARG_THINK_BUDGET has no effect: .+"},
		{"LLAMA_ARG_EMBEDDINGS=0", "MODEL", "", "LLAMA_ARG_EMBEDDINGS has no effect: that is the default"},
		{"LLAMA_API_KEY=", "MODEL", "", "LLAMA_API_KEY has no effect: it is empty"},
		{"LLAMA_ARG_ALLOW_HOST=*", "MODEL", "", "LLAMA_ARG_ALLOW_HOST has no effect: it stands for no flag.*"},
		{"LLAMA_CACHE=x", "MODEL", "", "LLAMA_CACHE has no effect: .*HF_HUB_CACHE.*"},
	} {
		withVariables(t, c.settings, model, func(t *testing.T) {
			o := succeed(t, "", commandLine("serve --dry-run "+c.flags, model)...)
			assert.Contains(t, o.stdout, "context: "+c.context)
			assert.Regexp(t, "^ref: "+c.notes+"\n$", o.stderr)
		})
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	model := tinyModel(t)
	for _, setting := range []string{
		"LLAMA_API_KEY=,", "LLAMA_ARG_API_KEY_FILE=absent", "LLAMA_ARG_CTX_SIZE=big", "LLAMA_ARG_TOP_P=2", "LLAMA_ARG_UI=maybe",
		"LLAMA_ARG_DEVICE=CUDA0",
		"LLAMA_ARG_SPEC_DRAFT_MODEL=absent.gguf", "LLAMA_ARG_CHAT_TEMPLATE_FILE=absent", "LLAMA_ARG_HOST=a.sock",
	} {
		withVariables(t, setting, "", func(t *testing.T) {
			o := execute(t, "", "serve", model, "--dry-run")
			name, _, _ := strings.Cut(setting, "=")
			assert.NotZero(t, o.status)
			assert.Regexp(t, name+".*\n$", o.stderr)
		})
	}
}

func TestVariablesLeaveTheOtherCommandsAlone(t *testing.T) {
	model := tinyModel(t)
	want := generate(t, model, "hi")
	withVariables(t, "LLAMA_API_KEY=k LLAMA_ARG_TOP_K=1 LLAMA_ARG_ROPE_SCALE=2 LLAMA_ARG_NEW=1 LLAMA_OTHER=1", "", func(t *testing.T) {
		assert.Equal(t, want, generate(t, model, "hi"))
		assert.Equal(t, "ref: llama.cpp's variables have no effect on tokenize, only on serve: "+
			"LLAMA_ARG_NEW, LLAMA_API_KEY, LLAMA_ARG_TOP_K, LLAMA_ARG_ROPE_SCALE\n", succeed(t, "hi", "tokenize", model).stderr)
	})
}

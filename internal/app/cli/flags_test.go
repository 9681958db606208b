package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep/lockstep/internal/app/cli"
)

func TestFlagsMayStandAnywhere(t *testing.T) {
	model := tinyModel(t)
	want := succeed(t, "", "-m", model, "-p", "chat", "-n", "8", "-s", "3").stdout
	for _, args := range [][]string{
		{"run", "-m", model, "-p", "chat", "-n", "8", "-s", "3"},
		{"-p", "chat", "-s", "3", "run", model, "-n", "8"},
		{"--model=" + model, "--prompt=chat", "--n-predict=8", "--seed=9", "--seed", "3", "run"},
	} {
		assert.Equal(t, want, succeed(t, "", args...).stdout, args)
	}
}

func TestValuesAreKeptWhole(t *testing.T) {
	model := tinyModel(t)
	for _, text := range []string{"-1", "--help", "- a, b", " x=y ", "--", "run", "on"} {
		assert.Equal(t, succeed(t, text, "tokenize", model).stdout, succeed(t, "", "tokenize", model, "-p", text).stdout, text)
	}
	spelled := generate(t, model, "", "-p", "hi", "-n", "-1", "-j", `{"const": "a-b, c"}`, "--stop", "-x,b", "--stop", "-b, ")
	assert.Equal(t, `"a`, spelled.Text)
	assert.Equal(t, "stop", spelled.FinishReason)
}

func TestASwitchMayHaveAMode(t *testing.T) {
	model := tinyModel(t)
	for flags, coloured := range map[string]bool{
		"--color on": true, "--color off": false, "--color auto": false, "-fa --color": true, "-fa off -co": true,
	} {
		args := append(strings.Fields(flags), "-m", model, "-md", model, "--draft-fixed", "-p", "hello", "-n", "12", "-s", "1")
		assert.Equal(t, coloured, strings.Contains(succeed(t, "", args...).stdout, "\x1b[36m"), flags)
	}
	assert.Contains(t, fail(t, "", "-m", model, "-p", "--color", "on"), `"on"`, "a value is not a switch")
}

func TestEscapesAreReadOnlyInTheCommandLine(t *testing.T) {
	model := tinyModel(t)
	const text = `C:\new`
	file := writeFile(t, "text", text)
	assert.Equal(t, generate(t, model, "", "-p", "hi", "-sys", text), generate(t, model, "", "-p", "hi", "-sysf", file, "-e"))
	assert.Contains(t, succeed(t, "", "tokenize", model, "-f", file, "-e").stderr, "-e has no effect")
	assert.Empty(t, succeed(t, "", "serve", model, "--dry-run", "-sys", text, "-e").stderr)
}

func TestEverySamplingFlagChangesTheReply(t *testing.T) {
	model := tinyModel(t)
	reply := func(flags string) string {
		return generate(t, model, "", append([]string{"-p", "hi", "-n", "80", "--ignore-eos"}, strings.Fields(flags)...)...).Text
	}
	for _, c := range []struct{ base, flag string }{
		{"", "-s 2"}, {"", "--temp 0"}, {"", "--top-k 2"}, {"", "--top-p 0.3"}, {"", "--min-p 0.7"},
		{"", "--typical 0.2"}, {"", "--top-nsigma 0.5"}, {"", "--xtc-probability 1"},
		{"--xtc-probability 1", "--xtc-threshold 0.02"},
		{"", "--mirostat 2"}, {"--mirostat 2", "--mirostat-ent 2"}, {"--mirostat 2 --mirostat-ent 2", "--mirostat-lr 2"},
		{"", "--repeat-penalty 3"}, {"--repeat-penalty 3", "--repeat-last-n 2"},
		{"", "--presence-penalty -1.5"}, {"", "--frequency-penalty -1"},
		{"-l 49+7", "--dry-multiplier 5"},
		{"-l 49+7 --dry-multiplier 0.01", "--dry-base 9"},
		{"-l 49+7 --dry-multiplier 5", "--dry-allowed-length 9"},
		{"-l 49+7 --dry-multiplier 5", "--dry-penalty-last-n 1"},
		{"-l 49+7 --dry-multiplier 5", "--dry-sequence-breaker 1"},
		{"", "--logit-bias 97+20"}, {"-l 97+20", "-l 97-inf"},
		{"--top-k 2", "--samplers top_p;temperature"}, {"--top-k 2", "--sampling-seq pt"},
	} {
		assert.NotEqual(t, reply(c.base), reply(c.base+" "+c.flag), c.flag)
	}
}

func TestSpeedFlagsChangeNothing(t *testing.T) {
	model := tinyModel(t)
	want := generate(t, model, "", "-p", "hi hi hi", "--spec-type", "none")
	for _, flags := range []string{
		"-b 4 -ub 2 -c 64 -t -1 --offline", "--device cpu:scalar -ngl 0", "--draft 0 -md MODEL",
		"-md MODEL --draft-max 4 --draft-width 2 --draft-fixed -cd 32", "--spec-type ngram,recycle --spec-draft-n-max 2",
		"--additional-models MODEL,lib.so --speculative-mode small_draft --overrides spec_draft_length=2;spec_tree_width=2",
	} {
		args := []string{"-p", "hi hi hi"}
		for flag := range strings.FieldsSeq(flags) {
			args = append(args, strings.ReplaceAll(flag, "MODEL", model))
		}
		assert.Equal(t, want, generate(t, model, "", args...), flags)
	}
}

func TestAFlagWithNoEffectSaysSo(t *testing.T) {
	model := tinyModel(t)
	for _, flags := range []string{
		"--port 1", "--no-bos", "--shape x", "--mode server", "--logprobs", "--color --json", "-sys be --raw", "-ngl 99",
		"--split-mode row", "--model-lib x.so", "--overrides gpu_memory_utilization=0.9", "-fa on", "--no-mmap", "-cd 64",
		"-fa", "-fa -n 1", "-fa auto", "--device-draft cpu", "-ngld 0", "--cpu-moe", "--n-cpu-moe 0", "--cpu-moe-draft", "--n-cpu-moe-draft 3",
	} {
		args := strings.Fields(flags)
		o := succeed(t, "", append([]string{"-m", model, "-p", "hi", "-n", "1"}, args...)...)
		assert.Regexp(t, args[0]+".* has no effect", o.stderr)
		assert.Equal(t, 2, strings.Count(o.stderr, "\n"), o.stderr)
	}
}

func TestTheMostExpertsAskedForStayOnTheCPU(t *testing.T) {
	model := tinyModel(t)
	for _, flags := range []string{"-cmoe -ncmoe 2", "-ncmoe 2 -cmoe"} {
		o := succeed(t, "", append([]string{"-m", model, "--dry-run"}, strings.Fields(flags)...)...)
		assert.Regexp(t, "--n-cpu-moe 2 has no effect: another flag.*\n.*--cpu-moe has no effect: everything", o.stderr)
	}
}

func TestABadCommandLineNamesItsFault(t *testing.T) {
	model := tinyModel(t)
	for flags, mention := range map[string]string{
		"--tmep 1": "did you mean --temp?", "--top_kk 1": "did you mean --top-k?", "--frobnicate": "no flag --frobnicate",
		"--kep 1": "no flag --kep;", "-frobnicate=secret": "no flag -frobnicate;", "--no_such": "no flag --no_such;",
		"-n": "-n needs a value", "-n many": `-n "many"`, "-c -5": `-c "-5"`, "-t 99999": "-t", "-b 0": "-b",
		"--temp 0,5": "--temp", "--temp NaN": "--temp", "--top-p 2": "--top-p", "-s -2": "-s", "--json=maybe": "--json",
		"-l 5": "15043+1", "-l 999999+1": "999999", "--samplers best": "best", "--spec-type fast": "fast",
		"--spec-type draft": "-md", "-sm diagonal": "layer, none, row", "-ngl lots": "-ngl", "--stop=": "empty",
		"-ncmoe -1": "from 0 up", "--n-cpu-moe all": "--n-cpu-moe", "-ncmoed 1.5": "-ncmoed", "--cpu-moe=3": "switch",
		"--device vulkan": "cmd/lockstep", "--device tpu": "no such device", "--speculative-mode on": "small_draft",
		"--overrides spec_draft_length=x": "spec_draft_length", "--overrides fast": "KEY=VALUE",
		"-f also.txt": "no such file", "-j {oops": "line 1", "-j absent.json": "absent.json",
		"--chat-template-file absent.jinja": "absent.jinja", "--chat-template-kwargs [1]": "--chat-template-kwargs",
		"-m absent.gguf": "absent.gguf", "-md absent.gguf": "absent.gguf", "-m=": "empty",
		"-sys caf\xe9": "not UTF-8", "--stop caf\xe9": "--stop",
		"sevre": "did you mean serve?", "there": "in quotes after -p", "run other.gguf": "other.gguf", "-5": "-5",
	} {
		assert.Contains(t, fail(t, "", append([]string{"-m", model, "-p", "hi"}, strings.Fields(flags)...)...), mention, flags)
	}
	assert.NotContains(t, fail(t, "", "-m", model, "-p", "hi", "-l", "999999+1"), "-p:", "the prompt is not at fault")
	assert.Contains(t, fail(t, "", "-m", model, "--prompt-ids", "1,x"), `--prompt-ids: "x"`)
	assert.Regexp(t, "--prompt-ids.*999999", fail(t, "", "-m", model, "--prompt-ids", "999999"))
	assert.Contains(t, fail(t, "", "-m", model, "-f", "absent.txt"), "absent.txt")
	assert.Contains(t, fail(t, "", "-m", model, "-f", ""), "empty")
	assert.Contains(t, fail(t, "", "-p", "hi", "run", ""), "name after run is empty", "an unset variable is not the default model")
}

func TestHelpAndVersion(t *testing.T) {
	assert.Regexp(t, `(?s)tokenize.*-md, --model-draft.*--port`, succeed(t, "", "--help").stdout)
	serve := succeed(t, "", "serve", "-h", "--temp", "nonsense").stdout
	assert.Equal(t, serve, succeed(t, "", "help", "serve").stdout)
	assert.Contains(t, serve, "--api-key")
	assert.NotContains(t, serve, "--prompt-ids")
	assert.Regexp(t, `(?s)--shape.*--prompts`, succeed(t, "", "bench", "--help").stdout)

	assert.Regexp(t, `^ref \S+ \(go`, succeed(t, "", "--version").stdout)
	cli.Version = "v1.2.3"
	defer func() { cli.Version = "" }()
	assert.Contains(t, succeed(t, "", "serve", "--version").stdout, "ref v1.2.3 ")
}

// The model is one that cannot be had, so a message about anything else was given before the download.
func TestBadInputIsRefusedBeforeTheDownload(t *testing.T) {
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	broken := writeFile(t, "broken", "{{ messages")
	for flags, mention := range map[string]string{
		"-p hi": "no whole copy", "-p hi --chat-template-file absent.jinja": "--chat-template-file absent.jinja",
		"chat --chat-template-file BROKEN": "unusable", "--dry-run --chat-template-file BROKEN": "unusable",
		"-p hi -md absent.gguf": "absent.gguf", "-p hi --spec-type eagle": "-md",
		`chat -j {"$dynamicRef":"#a"}`: "$dynamicRef", "check --device tpu": "no such device",
		"bench --prompts BROKEN": "line 1", "bench --prompts builtin -n 0": "-n 0",
		"bench --rows 999": "--rows", "bench --peer ./absent": "--peer",
	} {
		args := []string{"-m", "org/repo"}
		for flag := range strings.FieldsSeq(flags) {
			args = append(args, strings.ReplaceAll(flag, "BROKEN", broken))
		}
		assert.Contains(t, fail(t, "", args...), mention, flags)
	}
}

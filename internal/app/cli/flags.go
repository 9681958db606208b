package cli

import (
	"os"
	"slices"

	"github.com/lockstep/lockstep/internal/decode/draft"
	"github.com/lockstep/lockstep/internal/decode/sample"
)

// flagGroups is the table of flags. Spellings and defaults are llama.cpp's wherever it has the flag.
func (a *app) flagGroups() []flagGroup {
	var (
		talking    = []string{"run", "chat"}
		generating = []string{"run", "chat", "serve"}
		decoding   = []string{"run", "chat", "serve", benchPrompts}
		reading    = slices.Concat(decoding, []string{"verify"})
		computing  = []string{"run", "chat", "serve", "verify", "check", "bench", benchPrompts}
		loading    = slices.Concat(computing, []string{"tokenize", "pull"})
		all        = slices.Concat(loading, []string{"devices", "models", "rm"})
	)
	config, devices := &a.config, &a.config.Device
	return []flagGroup{
		{"Model", slices.Concat(loading, []string{"rm"}), []flag{
			{"-m --model -hf -hfr --hf-repo", "MODEL", "a GGUF file, a Hugging Face folder or ORG/REPO[@REVISION], with a suffix such as " +
				":Q8_0 to pick a file or quantize (default: a small chat model)", modelName(&config.Model)},
			{"-hff --hf-file", "FILE", "", word(&a.hubFile)},
		}},
		{"Model", loading, []flag{
			{"-hft --hf-token", "TOKEN", "", func(token string) error { return os.Setenv("HF_TOKEN", token) }},
			{"--offline", "", "use only what is already downloaded", toggle(&config.Offline)},
		}},
		{"Prompt", []string{"run", "chat", "tokenize"}, []flag{
			{"-p --prompt", "TEXT", "the prompt (default: stdin)", inUTF8(a.promptFrom("-p"))},
			{"-f --file", "FILE", "read the prompt from a file, or with - from stdin; it follows any -p, after an empty line", a.promptFrom("-f")},
		}},
		{"Prompt", []string{"run", "chat", "serve", "tokenize"}, []flag{
			{"-e --escape", "", `read \n, \t and \\ in -p, -sys and --stop as escapes`, toggle(&a.escape)},
		}},
		{"Prompt", []string{"run"}, []flag{
			{"--messages", "LIST", "the conversation so far, with any results of calls: JSON in OpenAI's form, in place or as a file", a.setMessages},
			{"--prompt-ids", "1,2,3", "the prompt as token ids, used as given", a.promptFrom("--prompt-ids")},
			{"--raw -no-cnv --no-conversation", "", "continue the text, with no chat template", toggle(&a.raw)},
		}},
		{"Prompt", generating, []flag{
			{"-sys --system-prompt", "TEXT", "the system message", inUTF8(a.setSystem)},
			{"-sysf --system-prompt-file", "FILE", "read the system message from a file", a.readSystem},
		}},
		{"Prompt", reading, []flag{
			{"--chat-template-file", "FILE", "a Jinja template in place of the model's", word(&config.TemplateFile)},
		}},
		{"Prompt", generating, []flag{
			{"--chat-template-kwargs", "JSON", `variables for the template, such as {"enable_thinking":false}`, a.setKwargs},
		}},
		{"Prompt", []string{"tokenize"}, []flag{
			{"--no-bos", "", "add no BOS token", toggle(&a.noBOS)},
			{"--no-parse-special", "", "read the names of control tokens as plain text", toggle(&a.noControl)},
		}},
		{"Length", decoding, []flag{
			{"-n --n-predict --predict", "N", "the most tokens to generate (default -1: no limit)", integer(&a.maxTokens, -2)},
			{"--ignore-eos", "", "never sample an end token", toggle(&a.sampling.IgnoreEOS)},
		}},
		{"Length", reading, []flag{
			{"-c --ctx-size", "N", "the context, in tokens (default: the model's, cut to what fits)", integer(&config.Context, 0)},
			{"-b --batch-size", "N", "the most rows in a pass", integer(&config.Batch, 1)},
			{"-ub --ubatch-size", "N", "the same; the smaller of the two holds", integer(&a.microBatch, 1)},
		}},
		{"Length", generating, []flag{
			{"--stop -r --reverse-prompt", "TEXT", "end the reply before this text (repeatable)", inUTF8(words(&a.stop))},
		}},
		{"Sampling", decoding, a.samplingFlags()},
		{"Sampling", generating, []flag{
			{"--model-defaults", "", "sample as the model's files recommend, where no flag or request says otherwise", toggle(&a.modelDefaults)},
		}},
		{"Sampling", talking, []flag{
			{"-j --json-schema", "SCHEMA", "reply with JSON that fits a schema, given in place or as a file", a.setSchema},
			{"-jf --json-schema-file", "FILE", "read the schema from a file", a.readSchema},
		}},
		{"Tools", talking, a.toolFlags()},
		{"Drafts", decoding, a.draftFlags()},
		{"Drafts", talking, []flag{
			{"--prediction", "FILE", "text that the reply is likely to resemble, such as a file that is being edited", a.readPrediction},
			{"--no-draft-cache", "", "neither read nor write what drafters keep on disk, which holds traces of replies", toggle(&a.noDraftCache)},
		}},
		{"Devices", computing, []flag{
			{"--device -dev", "LIST", "auto (default), cpu, cpu:TIER, vulkan[:N], opencl[:N], or a list to split over",
				word(&devices.Device)},
			{"-t --threads", "N", "CPU threads (default: the CPU quota)", a.setThreads},
			{"-ngl --gpu-layers --n-gpu-layers", "N", "layers on GPUs (default: as many as fit)", layers(&devices.Layers)},
			{"--cpu-moe -cmoe", "", "keep all the experts of a mixture on the CPU", a.allExperts(&devices.CPUExperts)},
			{"--n-cpu-moe -ncmoe", "N", "keep those of the first N layers there (default: as few as need be)", a.someExperts(&devices.CPUExperts)},
			{"-sm --split-mode", "MODE", "how to use several devices: none, layer or row",
				choice(&devices.SplitMode, map[string]string{"none": "none", "layer": "layer", "row": "row", "tensor": "row"})},
			{"-ts --tensor-split", "3,1", "each device's share", word(&devices.TensorSplit)},
		}},
		{"Devices", decoding, []flag{
			{"--device-draft -devd --spec-draft-device", "LIST", "the draft's devices (default: the target's)", word(&devices.DraftDevice)},
			{"-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl", "N", "the draft's layers on GPUs", layers(&devices.DraftLayers)},
			{"--cpu-moe-draft -cmoed --spec-draft-cpu-moe", "", "--cpu-moe for the draft", a.allExperts(&devices.DraftCPUExperts)},
			{"--n-cpu-moe-draft -ncmoed --spec-draft-n-cpu-moe --spec-draft-ncmoe", "N", "--n-cpu-moe for the draft",
				a.someExperts(&devices.DraftCPUExperts)},
		}},
		{"Devices", slices.Concat(computing, []string{"devices"}), []flag{
			{"--device-limit", "LIMITS", "lower what drivers report: max-alloc=1MiB,memory=64MiB,max-groups=64",
				word(&devices.Limits)},
		}},
		{"Devices", generating, []flag{
			{"--dry-run", "", "print the memory plan and stop", toggle(&a.dryRun)},
		}},
		{"Output", []string{"run", "verify", "tokenize", "pull", "models", "rm", "bench", benchPrompts}, []flag{
			{"--json", "", "print JSON in place of text", toggle(&a.json)},
		}},
		{"Output", []string{"run"}, []flag{
			{"--logprobs", "", "with --json, give each token's log-probability", toggle(&a.logprobs)},
			{"--digest", "", "give the SHA-256 of the logits, which is the same on every machine", toggle(&a.digest)},
		}},
		{"Output", []string{"run"}, a.choiceFlags()},
		{"Output", talking, []flag{
			{"--color -co", modeValue, "colour drafted tokens by their drafter; auto does so on a terminal", a.setColor},
			{"--receipt", "FILE", "write a receipt, by which anyone can verify the reply", outputFile(&a.receiptFile, "receipt.json")},
		}},
		{"Output", []string{"check"}, []flag{
			{"--report", "FILE", "also write a report to send us, in Markdown: drivers, limits, each op's verdict and speeds", outputFile(&a.reportFile, "report.md")},
		}},
		{"Server", []string{"serve"}, slices.Concat(a.serverFlags(), a.reasoningFlags(), a.logFlags())},
		{"Benchmarks", []string{"bench"}, a.benchFlags()},
		{"Benchmarks", []string{benchPrompts}, a.promptBenchFlags()},
		{"MLC-LLM's spellings", generating, a.mlcFlags()},
		{"MLC-LLM's spellings", []string{"serve"}, []flag{
			{"--mode", "MODE", "the default of -np: interactive (1), local (4) or server",
				choice(&a.modeParallel, map[string]int{"interactive": 1, "local": 4, "server": 0})},
		}},
		{"General", all, append(unsupportedFlags(),
			flag{"--list-devices", "", "", func(string) error { return nil }},
			flag{"-h --help --usage", "", "show this help", nil},
			flag{"--version", "", "show the version", nil},
		)},
	}
}

func (a *app) samplingFlags() []flag {
	s := &a.sampling
	return []flag{
		{"-s --seed", "N", "fixes the output (default -1: random, and reported)", a.setSeed},
		{"--temp --temperature", "X", "0 is greedy (default 0.8)", number(&s.Temperature)},
		{"--top-k", "N", "(default 40; 0 is off)", integer(&s.TopK, -1)},
		{"--top-p", "X", "(default 0.95; 1 is off)", number(&s.TopP)},
		{"--min-p", "X", "(default 0.05; 0 is off)", number(&s.MinP)},
		{"--typical --typical-p", "X", "(default 1: off)", number(&s.TypicalP)},
		{"--top-nsigma --top-n-sigma", "X", "(default -1: off)", number(&s.TopNSigma)},
		{"--xtc-probability", "X", "(default 0: off)", number(&s.XTCProbability)},
		{"--xtc-threshold", "X", "(default 0.1)", number(&s.XTCThreshold)},
		{"--mirostat", "N", "version 1 or 2, in place of the filters (default 0: off)", integer(&s.Mirostat, 0)},
		{"--mirostat-ent --mirostat-tau", "X", "the surprise to aim for (default 5)", number(&s.MirostatTau)},
		{"--mirostat-lr --mirostat-eta", "X", "the learning rate (default 0.1)", number(&s.MirostatEta)},
		{"--repeat-penalty", "X", "(default 1: off)", number(&s.RepeatPenalty)},
		{"--repeat-last-n", "N", "the penalties' window (default 64; -1 is everything)", integer(&s.RepeatLastN, -1)},
		{"--presence-penalty", "X", "(default 0)", number(&s.PresencePenalty)},
		{"--frequency-penalty", "X", "(default 0)", number(&s.FrequencyPenalty)},
		{"--dry-multiplier", "X", "(default 0: off)", number(&s.DRYMultiplier)},
		{"--dry-base", "X", "(default 1.75)", number(&s.DRYBase)},
		{"--dry-allowed-length", "N", "(default 2)", integer(&s.DRYAllowedLength, 0)},
		{"--dry-penalty-last-n", "N", "(default -1: everything)", integer(&s.DRYLastN, -1)},
		{"--dry-sequence-breaker", "TEXT", "replaces the default breakers (repeatable), or none", a.addBreaker},
		{"-l --logit-bias", "ID+X", "add to a token's logit, as in 15043+1; 15043-inf bans it (repeatable)", a.addBias},
		{"--samplers", "NAMES", "their order, as in top_k;temperature", parsed(&s.Order, sample.ParseSamplers)},
		{"--sampling-seq --sampler-seq", "LETTERS", "the same by letter (default " + sample.DefaultOrder + ")",
			parsed(&s.Order, sample.ParseSequence)},
	}
}

func (a *app) draftFlags() []flag {
	s := &a.config.Speculation
	return []flag{
		{"-md --model-draft --spec-draft-model -hfd -hfrd --hf-repo-draft --spec-draft-hf", "MODEL", "a draft model or head, or auto for the one known for the model", modelName(&a.config.Draft)},
		{"--spec-type", "LIST", "auto (default), none, draft, ngram, recycle, suffix, prediction, medusa, eagle, eagle3, dflash, mtp",
			parsed(&s.Kinds, draft.ParseKinds)},
		{"--draft --draft-max --draft-n --spec-draft-n-max", "N", "the greatest depth; 0 is off", a.setDepth},
		{"--draft-width", "W", "the most children of a node", integer(&s.Width, 1)},
		{"--draft-fixed", "", "always draft that much, whatever it costs (width 1 unless given)", toggle(&s.Fixed)},
		{"-cd --ctx-size-draft --spec-draft-ctx-size", "N", "the draft's context (default: the target's)", integer(&a.config.DraftContext, 0)},
	}
}

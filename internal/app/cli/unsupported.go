package cli

import (
	"fmt"
	"strconv"
	"strings"
)

// A setter returns one of these, with the reason, for a flag that Lockstep does not act on.
type (
	noEffect string // the command goes on, after a note
	refusal  string
)

func (e noEffect) Error() string { return string(e) }
func (e refusal) Error() string  { return string(e) }

// excuse is some of llama.cpp's flags, present and past, and why Lockstep does not act on them. In the list,
// "--[no-]x" is two switches, "--x=" takes a value, "--x==" takes two, "--x=?" may take on, off or auto, and
// "--x=1" takes a value and changes nothing if that is 1.
type excuse struct{ reason, flags string }

// needless flags are accepted with a note.
var needless = []excuse{
	{"attention has one form, so that results never vary", "-fa=? --flash-attn=?"},
	{"the cache is always F16", "-ctk= --cache-type-k= -ctv= --cache-type-v= -ctkd= --cache-type-k-draft= --spec-draft-type-k= " +
		"-ctvd= --cache-type-v-draft= --spec-draft-type-v= --memory-f32"},
	{"the cache has one layout, and each request may use the whole context that -c sets", "-kvu -no-kvu --[no-]kv-unified " +
		"--kv-unified-per-slot= --swa-full -dt= --defrag-thold="},
	{"prompts are always cached, in the context's own memory, and that never changes a reply", "--[no-]cache-prompt " +
		"--cache-reuse= -cram= --cache-ram= --[no-]cache-idle-slots --[no-]clear-idle -sps= --slot-prompt-similarity= " +
		"-ctxcp= --ctx-checkpoints= --swa-checkpoints= -cms= --checkpoint-min-step= -cpent= --checkpoint-every-n-tokens="},
	{"the context is never shifted: a reply ends where it is full", "--[no-]context-shift --keep="},
	{"the server always batches", "-cb -nocb --[no-]cont-batching"},

	{"-t sets the threads of every pass", "-tb= --threads-batch= -td= --threads-draft= --spec-draft-threads= -tbd= " +
		"--threads-batch-draft= --spec-draft-threads-batch="},
	{"the system places the threads; use taskset, numactl or nice", "--numa= -C= --cpu-mask= -Cr= --cpu-range= --cpu-strict= " +
		"--prio= -Cb= --cpu-mask-batch= -Crb= --cpu-range-batch= --cpu-strict-batch= --prio-batch= " +
		"-Cd= --cpu-mask-draft= --spec-draft-cpu-mask= -Crd= --cpu-range-draft= --spec-draft-cpu-range= " +
		"--cpu-strict-draft= --spec-draft-cpu-strict= --prio-draft= --spec-draft-prio= " +
		"-Cbd= --cpu-mask-batch-draft= --spec-draft-cpu-mask-batch= -Crbd= --cpu-range-batch-draft= " +
		"--cpu-strict-batch-draft= --spec-draft-cpu-strict-batch= --prio-batch-draft= --spec-draft-prio-batch="},
	{"threads have one way to wait for work", "--poll= --poll-batch= --poll-draft= --spec-draft-poll= --poll-batch-draft= " +
		"--spec-draft-poll-batch="},
	{"weights are read once, into the layout that the kernels use", "--[no-]mmap -dio -ndio --[no-]direct-io -lm= --load-mode= " +
		"-lzm= --lazy-mode= -nr --[no-]repack --no-host"},
	{"memory is never locked", "--mlock"},
	{"weights are not scanned for bad values", "--check-tensors"},
	{"there is no warm-up run", "--[no-]warmup"},
	{"--device, -ngl and --n-cpu-moe say what runs where, and --dry-run shows it", "-mg= --main-gpu= -ot= --override-tensor= " +
		"-otd= --override-tensor-draft= --spec-draft-override-tensor= -ncffn= --n-cpu-ffn= --moe-cache-mib= " +
		"--moe-cache-cpu-share= -kvo -nkvo --[no-]kv-offload --[no-]op-offload --low-vram -mmq -nommq --[no-]mul-mat-q"},
	{"what -c and -ngl leave open is always fitted to the memory; see --device-limit", "--fit= -fitt= --fit-target= -fitc= --fit-ctx="},
	{"only this machine's devices are used", "--rpc="},
	{"there is one sampler, so that results never vary", "-bs --backend-sampling --[no-]spec-draft-backend-sampling " +
		"--spec-draft-sampling="},
	{"the sampler that it tunes is not here", "--dynatemp-exp= --adaptive-decay="},
	{"a line feed is penalized like any other token", "--penalize-nl"},

	{"the draft's size is chosen by the clock; see --draft-fixed", "--draft-min= --draft-n-min= --spec-draft-n-min= " +
		"--draft-p-min= --spec-draft-p-min= --draft-p-split= --spec-draft-p-split="},
	{"-b sets the rows of every pass", "--spec-draft-n-ubatch="},
	{"speculation is on by default, and its lookups tune themselves; see --spec-type", "--spec-default " +
		"-lcs= --lookup-cache-static= -lcd= --lookup-cache-dynamic= " +
		"--spec-ngram-size-n= --spec-ngram-size-m= --spec-ngram-min-hits= " +
		"--spec-ngram-mod-n-min= --spec-ngram-mod-n-max= --spec-ngram-mod-n-match= " +
		"--spec-ngram-simple-size-n= --spec-ngram-simple-size-m= --spec-ngram-simple-min-hits= " +
		"--spec-ngram-map-k-size-n= --spec-ngram-map-k-size-m= --spec-ngram-map-k-min-hits= " +
		"--spec-ngram-map-k4v-size-n= --spec-ngram-map-k4v-size-m= --spec-ngram-map-k4v-min-hits="},
	{"a draft's vocabulary need not match the target's", "--spec-replace=="},
	{"drafts are always verified; bench --prompts measures them", "--spec-synth-len= --spec-synth-rates="},

	{"the model's Jinja template is always used", "--[no-]jinja"},
	{"a chat request continues its last message if it has continue_final_message", "--[no-]prefill-assistant"},
	{"a reply is always parted into its text and its calls", "--no-skip-chat-parsing"},
	{"reasoning is never cut short", "--reasoning-budget-message="},
	{"the prompt is never printed", "--no-display-prompt --verbose-prompt --log-prompts-dir="},
	{"text is taken as typed unless -e is given", "--no-escape"},
	{"run answers once, and chat holds a conversation", "-st --single-turn -cnv --conversation"},
	{"tokenize always prints ids", "--ids"},

	{"models read and write only text", "--no-mmproj --[no-]mmproj-auto --[no-]mmproj-offload -mmdev= --mmproj-device= " +
		"--image-min-tokens= --image-max-tokens= --mtmd-batch-max-tokens= --video-fps= --video-timestamp-interval= " +
		"--video-ffmpeg-dir= --media-path= --media-allow-private-urls --tts-lang= --tts-voice= --tts-use-guide-tokens"},
	{"there are no embeddings", "--pooling= --embd-normalize="},
	{"there are no adapters", "--lora-init-without-apply"},
	{"the server runs no tools, proxy or tunnel", "-no-ag --no-agent --no-ui-mcp-proxy --no-webui-mcp-proxy " +
		"--ui-mcp-proxy-allow-private-urls --tools-runtime= --allow-unauthenticated-tools --connect-code="},
	{"a server keeps its one model loaded", "--models-max= --models-memory-margin= --[no-]models-autoload --sleep-idle-seconds="},
	{"a model has only a name; see --alias", "--tags="},
	{"there is no /slots; /metrics shows the load", "--[no-]slots --slots-endpoint-disable --slot-save-path="},
	{"no request can change the server's settings", "--props"},
	{"the server always has /metrics", "--metrics"},
	{"timings are always taken", "--[no-]perf"},
	{"every connection is served at once; see --max-requests", "--threads-http="},
	{"each server needs a port of its own", "--reuse-port"},
	{"the interval of pings is fixed", "--sse-ping-interval="},
	{"--allow-origin alone says which pages may call the API", "--cors-methods= --cors-headers= --[no-]cors-credentials"},
	{"the chat page takes no settings from the server", "--ui-config= --webui-config= --ui-config-file= --webui-config-file="},
	{"the log is always JSON lines with times, on stderr", "--[no-]log-jsonl --log-format= --log-colors=? --[no-]log-prefix " +
		"--[no-]log-timestamps --log-enable --log-append --log-new"},
}

// refused flags are those without which the replies would differ, or the server would not be the one that was asked for.
var refused = []excuse{
	{"adapters are not applied; merge this one into the model, with llama-export-lora", "--lora= --lora-scaled== --lora-base="},
	{"control vectors are not applied; leave it out to run the model as it is", "--control-vector= --control-vector-scaled== " +
		"--control-vector-layer-range=="},
	{"GBNF is not read; give a JSON schema, with --json-schema or a request's response_format", "--grammar= --grammar-file="},
	{"positions are encoded as the model's files say; change config.json or the GGUF's metadata", "--rope-scaling= " +
		"--rope-scale=1 --rope-freq-base=0 --rope-freq-scale=0 --yarn-orig-ctx=0 --yarn-ext-factor=-1 --yarn-attn-factor=-1 " +
		"--yarn-beta-slow=-1 --yarn-beta-fast=-1 -gan=1 --grp-attn-n=1 -gaw=512 --grp-attn-w=512"},
	{"metadata is read only from the model's files; change it there", "--override-kv="},
	{"there is no such sampler; --help lists those that there are", "--dynatemp-range=0 --adaptive-target=-1 --tfs=1"},
	{"a line feed is penalized like any other token; leave it out, or use --dry-multiplier", "--no-penalize-nl"},
	{"there are no built-in templates; leave it out to use the model's own, or give --chat-template-file", "--chat-template="},
	{"the template decides what past reasoning it keeps; set its own variable with --chat-template-kwargs", "--[no-]reasoning-preserve"},
	{"a reply is always parsed; for the raw text, send the prompt to /v1/completions", "--skip-chat-parsing"},
	{"control tokens are not printed; leave it out, and read the ids that --json gives", "-sp --special"},
	{"the prefix always comes before the suffix; send a prompt in another order to /v1/completions", "--spm-infill"},

	{"models read and write only text; leave it out to serve the text model", "-mm= --mmproj= -mmu= --mmproj-url= " +
		"-mv= --model-vocoder= -hfv= -hfrv= --hf-repo-v= -hffv= --hf-file-v="},
	{"there are no embeddings and no reranking; keep llama-server for those", "--embedding --embeddings --rerank --reranking " +
		"--embd-gemma-default --embd-bge-small-en-default --embd-e5-small-en-default --embd-gte-small-default"},
	{"models come from the disk or from Hugging Face; download the file and give it to -m", "-mu= --model-url= -dr= --docker-repo="},
	{"shards are found by their names; put them in one folder and give the first to -m", "--ple= --shard="},
	{"there are no presets; name the model with -hf ORG/REPO", "--fim-qwen-1.5b-default --fim-qwen-3b-default " +
		"--fim-qwen-7b-default --fim-qwen-7b-spec --fim-qwen-14b-spec --fim-qwen-30b-default --gpt-oss-20b-default " +
		"--gpt-oss-120b-default --vision-gemma-4b-default --vision-gemma-12b-default"},
	{"a server has one model; start one for each, with -m", "--models-dir= --models-preset="},
	{"downloads are in the Hugging Face cache; list them with hf cache ls", "-cl --cache-list"},
	{"there is no completion script; --help lists the flags", "--completion-bash"},

	{"the server has no TLS; put it behind a proxy that has", "--ssl-key-file= --ssl-cert-file="},
	{"the routes are always at the root; have a proxy strip the prefix", "--api-prefix="},
	{"the server has only its own page; serve the files from a proxy", "--path="},
	{"the server runs no tools; have the client run them", "-ag --agent --mcp-servers-config= --mcp-servers-json= " +
		"--ui-mcp-proxy --webui-mcp-proxy"},
	{"the server opens no tunnel; reach it through ssh or a proxy", "--connect"},
}

func unsupportedFlags() (flags []flag) {
	for _, e := range needless {
		flags = append(flags, e.expand(func(string, string) error { return noEffect(e.reason) })...)
	}
	for _, e := range refused {
		flags = append(flags, e.expand(func(value, neutral string) error {
			if isNeutral(value, neutral) {
				return noEffect("that is the default")
			}
			return refusal(e.reason)
		})...)
	}
	return flags
}

func (e excuse) expand(answer func(value, neutral string) error) (flags []flag) {
	for entry := range strings.FieldsSeq(e.flags) {
		spelling, neutral, takesValue := strings.Cut(entry, "=")
		f := flag{spellings: spelling, value: "VALUE"}
		switch {
		case !takesValue:
			f.value, neutral = "", "false"
		case neutral == "?":
			f.value = modeValue
		case neutral == "=":
			f.value = pairValue
		}
		f.set = func(value string) error { return answer(value, neutral) }
		if name, ok := strings.CutPrefix(spelling, "--[no-]"); ok {
			flags = append(flags, flag{spellings: "--no-" + name, set: f.set})
			f.spellings = "--" + name
		}
		flags = append(flags, f)
	}
	return flags
}

func isNeutral(value, neutral string) bool {
	if neutral == "false" {
		on, err := parseSwitch(value)
		return err == nil && !on
	}
	x, err := strconv.ParseFloat(value, 64)
	return value == "" || err == nil && fmt.Sprint(x) == neutral
}

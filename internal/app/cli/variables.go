package cli

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"
)

const (
	ownKeyVariable   = "LOCKSTEP_API_KEY"
	llamaKeyVariable = "LLAMA_API_KEY"
	llamaPrefix      = "LLAMA_ARG_"
)

// llamaVariables are llama-server's, present and then past: of two for one flag, the first holds. A name lacks
// LLAMA_ARG_ unless it starts with LLAMA_, and its flag is the name in lower case unless one is given.
const llamaVariables = `LLAMA_API_KEY=--api-key API_KEY_FILE HF_REPO HF_FILE MODEL MODEL_URL DOCKER_REPO SHARD OFFLINE ALIAS TAGS
	HOST PORT REUSE_PORT STATIC_PATH=--path API_PREFIX SSL_KEY_FILE SSL_CERT_FILE TIMEOUT SSE_PING_INTERVAL THREADS_HTTP
	CORS_ORIGINS CORS_METHODS CORS_HEADERS CORS_CREDENTIALS N_PARALLEL=--parallel CONT_BATCHING
	ENDPOINT_METRICS=--metrics ENDPOINT_PROPS=--props ENDPOINT_SLOTS=--slots SLOT_SAVE_PATH
	UI UI_CONFIG UI_CONFIG_FILE UI_MCP_PROXY UI_MCP_PROXY_ALLOW_PRIVATE_URLS TOOLS_RUNTIME ALLOW_UNAUTHENTICATED_TOOLS
	MCP_SERVERS_CONFIG MCP_SERVERS_JSON AGENT CONNECT CONNECT_CODE
	MODELS_DIR MODELS_PRESET MODELS_MAX MODELS_MEMORY_MARGIN MODELS_AUTOLOAD EMBEDDINGS RERANKING POOLING
	LOG_FILE LOG_JSONL LOG_COLORS LOG_VERBOSITY LOG_PREFIX LOG_TIMESTAMPS PERF
	CTX_SIZE N_PREDICT BATCH=--batch-size UBATCH=--ubatch-size CONTEXT_SHIFT FLASH_ATTN
	KV_UNIFIED KV_UNIFIED_PER_SLOT SWA_FULL CTX_CHECKPOINTS CHECKPOINT_MIN_SPACING_NT=--checkpoint-min-step
	CACHE_RAM CACHE_IDLE_SLOTS CACHE_PROMPT CACHE_REUSE CACHE_TYPE_K CACHE_TYPE_V
	TEMPERATURE TOP_K TOP_P MIN_P REPEAT_PENALTY PRESENCE_PENALTY FREQUENCY_PENALTY BACKEND_SAMPLING
	JINJA CHAT_TEMPLATE CHAT_TEMPLATE_FILE CHAT_TEMPLATE_KWARGS SKIP_CHAT_PARSING PREFILL_ASSISTANT REASONING REASONING_EFFORT
	REASONING_PRESERVE THINK=--reasoning-format THINK_BUDGET=--reasoning-budget THINK_BUDGET_MESSAGE=--reasoning-budget-message
	ROPE_SCALING_TYPE=--rope-scaling ROPE_SCALE ROPE_FREQ_BASE ROPE_FREQ_SCALE
	YARN_ORIG_CTX YARN_EXT_FACTOR YARN_ATTN_FACTOR YARN_BETA_SLOW YARN_BETA_FAST
	THREADS DEVICE N_GPU_LAYERS SPLIT_MODE TENSOR_SPLIT MAIN_GPU CPU_MOE N_CPU_MOE N_CPU_FFN MOE_CACHE_MIB MOE_CACHE_CPU_SHARE
	OVERRIDE_TENSOR KV_OFFLOAD REPACK NO_HOST RPC LOAD_MODE LAZY_MODE NUMA FIT FIT_TARGET FIT_CTX
	MMPROJ MMPROJ_URL MMPROJ_AUTO MMPROJ_OFFLOAD IMAGE_MIN_TOKENS IMAGE_MAX_TOKENS MTMD_BATCH_MAX_TOKENS
	VIDEO_FPS VIDEO_TIMESTAMP_INTERVAL VIDEO_FFMPEG_DIR MEDIA_ALLOW_PRIVATE_URLS
	SPEC_TYPE SPEC_DRAFT_HF_REPO=--spec-draft-hf SPEC_DRAFT_MODEL SPEC_DRAFT_N_MAX SPEC_DRAFT_N_MIN SPEC_DRAFT_N_UBATCH
	SPEC_DRAFT_P_SPLIT SPEC_DRAFT_P_MIN SPEC_DRAFT_SAMPLING SPEC_DRAFT_BACKEND_SAMPLING SPEC_SYNTH_LEN SPEC_SYNTH_RATES
	SPEC_DRAFT_CACHE_TYPE_K=-ctkd SPEC_DRAFT_CACHE_TYPE_V=-ctvd SPEC_DRAFT_CPU_MOE SPEC_DRAFT_N_CPU_MOE N_GPU_LAYERS_DRAFT

	HFD_REPO=-hfd MODEL_DRAFT DRAFT_MAX DRAFT_MIN DRAFT_P_MIN DRAFT_P_SPLIT CTX_SIZE_DRAFT CPU_MOE_DRAFT N_CPU_MOE_DRAFT
	CACHE_TYPE_K_DRAFT CACHE_TYPE_V_DRAFT WEBUI WEBUI_CONFIG WEBUI_CONFIG_FILE WEBUI_MCP_PROXY
	MMAP MLOCK DIO=--direct-io DEFRAG_THOLD SWA_CHECKPOINTS GRP_ATTN_N GRP_ATTN_W NO_MMPROJ
	LLAMA_OFFLINE=--offline LLAMA_CHAT_TEMPLATE_KWARGS=--chat-template-kwargs LLAMA_LOG_FILE=--log-file
	LLAMA_LOG_VERBOSITY=--log-verbosity LLAMA_LOG_COLORS=--log-colors LLAMA_LOG_PREFIX=--log-prefix
	LLAMA_LOG_TIMESTAMPS=--log-timestamps`

// flaglessVariables are others that llama-server reads, each with the reason that it has no effect.
var flaglessVariables = map[string]string{
	"LLAMA_CACHE":         "downloads go to the Hugging Face cache, which HF_HUB_CACHE moves",
	"LLAMA_ARG_TOOLS":     "the server runs no tools",
	"MODEL_ENDPOINT":      "HF_ENDPOINT names the hub",
	"MTMD_BACKEND_DEVICE": "models read and write only text",
	"AIP_MODE":            "there are no routes for Vertex AI",
}

// rivals gives, for a variable's flag, the other flags that settle the same thing and so set the variable aside.
var rivals = map[string][]string{
	"--api-key": {"--api-key-file"}, "--api-key-file": {"--api-key"},
	"--hf-file": {"--model"}, "--model-url": {"--model"}, "--docker-repo": {"--model"}, "--shard": {"--model"},
	"--cors-origins": {"--allow-origin"}, "--parallel": {"--mode"}, "--log-verbosity": {"--verbose", "--log-disable"},
	"--reasoning-budget": {"--reasoning"}, "--chat-template": {"--chat-template-file"},
	"--cpu-moe": {"--n-cpu-moe"}, "--n-cpu-moe": {"--cpu-moe"},
	"--cpu-moe-draft": {"--n-cpu-moe-draft"}, "--n-cpu-moe-draft": {"--cpu-moe-draft"},
	"--model-draft": {"--additional-models"}, "--spec-type": {"--speculative-mode"},
}

// variable stands for a flag.
type variable struct {
	name, spelling string
	flag           flag
}

// setVariables lists those of llama-server's variables that are set. A switch that has a --no- form has a NO_ variable too.
func setVariables(groups []flagGroup) (set []variable) {
	add := func(name, spelling string) {
		if _, ok := os.LookupEnv(name); ok {
			if f := findFlag(groups, strings.TrimLeft(spelling, "-")); f.set != nil {
				set = append(set, variable{name, spelling, f})
			}
		}
	}
	for entry := range strings.FieldsSeq(llamaVariables) {
		name, spelling, _ := strings.Cut(entry, "=")
		spelling = cmp.Or(spelling, "--"+strings.ReplaceAll(strings.ToLower(name), "_", "-"))
		if !strings.HasPrefix(name, "LLAMA_") {
			if name != "HOST" && name != "MMPROJ" { // NO_HOST and NO_MMPROJ are not their opposites
				add(llamaPrefix+"NO_"+name, "--no"+spelling[1:])
			}
			name = llamaPrefix + name
		}
		add(name, spelling)
	}
	return set
}

// otherVariables names the rest of the environment that may be meant for llama-server.
func otherVariables(known []variable) (names []string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		isKnown := slices.ContainsFunc(known, func(v variable) bool { return v.name == name })
		if !isKnown && (strings.HasPrefix(name, "LLAMA_") || flaglessVariables[name] != "") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// readEnvironment applies llama.cpp's variables only to serve, since they may be there for llama.cpp's own programs.
func (a *app) readEnvironment(job string, given []argument, operands []string) error {
	groups := a.flagGroups()
	if job != "serve" {
		a.noteIdleVariables(groups, job)
		return nil
	}
	if len(operands) > 0 {
		given = append(slices.Clip(given), argument{flag: findFlag(groups, "model"), spelling: "the model in the command line"})
	}
	return a.applyVariables(groups, given)
}

func (a *app) noteIdleVariables(groups []flagGroup, job string) {
	known := setVariables(groups)
	names := slices.DeleteFunc(otherVariables(known), func(name string) bool { return !strings.HasPrefix(name, llamaPrefix) })
	for _, v := range known {
		names = append(names, v.name)
	}
	if len(names) > 0 {
		a.notef("llama.cpp's variables have no effect on %s, only on serve: %s", job, strings.Join(names, ", "))
	}
}

// applyVariables sets what the command line leaves to the environment. It comes before the flags are applied.
func (a *app) applyVariables(groups []flagGroup, given []argument) error {
	if key := os.Getenv(ownKeyVariable); key != "" {
		keyFlag := findFlag(groups, "api-key")
		if rival := overrider(keyFlag, given); rival != "" {
			a.notef("%s has no effect: %s overrides it", ownKeyVariable, rival)
		} else {
			a.server.APIKeys = []string{key}
			given = append(slices.Clip(given), argument{flag: keyFlag, spelling: ownKeyVariable})
		}
	}
	known := setVariables(groups)
	var uses []string
	for _, v := range known {
		err := a.setVariable(v, given)
		if refused, ok := errors.AsType[refusal](err); ok { // it may be set for llama.cpp alone, and must not stop this server
			err = noEffect(refused)
		}
		if err == nil {
			a.variables, uses = append(a.variables, v), append(uses, v.name+" as "+v.spelling)
		} else if err = a.explain(v.name, "", err); err != nil {
			return err
		}
	}
	for _, name := range otherVariables(known) {
		a.notef("%s has no effect: %s", name, cmp.Or(flaglessVariables[name], "it stands for no flag; --help lists the flags"))
	}
	if uses != nil {
		a.note("taken from the environment: " + strings.Join(uses, ", "))
	}
	return nil
}

func (a *app) setVariable(v variable, given []argument) error {
	rival := overrider(v.flag, given)
	for _, earlier := range a.variables {
		if earlier.flag.is(v.spelling) || v.flag.isSwitch() && earlier.flag.is("--no"+v.spelling[1:]) {
			rival = earlier.name
		}
	}
	switch value := os.Getenv(v.name); {
	case rival != "":
		return noEffect(rival + " overrides it")
	case value == "":
		return noEffect("it is empty")
	case v.name == llamaKeyVariable:
		return a.addKeyList(value)
	default:
		return v.flag.set(value)
	}
}

// overrider returns the spelling of an argument that settles what a flag does, if there is one.
func overrider(f flag, given []argument) string {
	spellings := strings.Fields(f.spellings)
	if f.isSwitch() {
		spellings = append(spellings, "--no"+spellings[0][1:], strings.Replace(spellings[0], "--no-", "--", 1))
	}
	for spelling := range strings.FieldsSeq(f.spellings) {
		spellings = append(spellings, rivals[spelling]...)
	}
	for _, g := range given {
		if slices.ContainsFunc(spellings, g.flag.is) {
			return g.spelling
		}
	}
	return ""
}

// addKeyList reads keys as llama.cpp does: commas part them, except within double quotes.
func (a *app) addKeyList(list string) error {
	reader := csv.NewReader(strings.NewReader(list))
	reader.LazyQuotes, reader.FieldsPerRecord = true, -1
	rows, err := reader.ReadAll()
	for _, key := range slices.Concat(rows...) {
		if key = strings.TrimSpace(key); key != "" {
			a.server.APIKeys = append(a.server.APIKeys, key)
		}
	}
	if err != nil || a.server.APIKeys == nil {
		return errors.New("it holds no key; give keys with commas between them, or unset it")
	}
	return nil
}

// blameVariables adds to a failure the variables that stand for a flag or a model that it mentions.
func (a *app) blameVariables(err error) error {
	if err == nil {
		return nil
	}
	message := err.Error()
	words := strings.FieldsFunc(message, func(r rune) bool { return r != '-' && !unicode.IsLetter(r) })
	for _, v := range a.variables {
		if slices.ContainsFunc(words, v.flag.is) || v.flag.value == "MODEL" && strings.Contains(message, os.Getenv(v.name)) {
			err = fmt.Errorf("%w (%s gave %s)", err, v.name, v.spelling)
		}
	}
	return err
}

package cli_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep/lockstep/internal/file/gguf"
	"github.com/lockstep/lockstep/internal/file/tensor"
	"github.com/lockstep/lockstep/internal/testing/harmony"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/internal/text/chat"
)

type object = map[string]any

const lampTool = `[{"type": "function", "function": {"name": "lamp", "parameters":
	{"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"], "additionalProperties": false}}}]`

// withReceipt returns what a command printed, and the text of its receipt.
func withReceipt(t *testing.T, model, stdin string, args ...string) (printed, receipt string) {
	path := filepath.Join(t.TempDir(), "receipt.json")
	args = append([]string{"-m", model, "-t", "1", "-n", "24", "-s", "1", "--receipt", path}, args...)
	if args[len(args)-1] == "chat" {
		args = append([]string{"chat"}, args[:len(args)-1]...)
	}
	return succeed(t, stdin, args...).stdout, contentOf(t, path)
}

func edited(t *testing.T, receipt string, edit func(r, settings object)) string {
	var r object
	require.NoError(t, json.Unmarshal([]byte(receipt), &r))
	edit(r, r["settings"].(object))
	data, err := json.Marshal(r)
	require.NoError(t, err)
	return string(data)
}

// rejection returns why a receipt does not pass.
func rejection(t *testing.T, model, receipt string) string {
	o := execute(t, receipt, "verify", "-", "-m", model, "-t", "1")
	assert.Equal(t, 1, o.status, o.stderr)
	assert.Empty(t, o.stdout)
	return o.stderr
}

func TestEveryKindOfReplyVerifies(t *testing.T) {
	model := tinyModel(t)
	stop := generate(t, model, "Hi", "-j", `{"const": "abcdef"}`).Text[3:5]
	for _, args := range [][]string{
		{}, {"--raw"}, {"--temp", "0"}, {"-n", "0"}, {"-n", "1"}, {"-s", "18446744073709551614"},
		{"-n", "-1", "-c", "80", "--ignore-eos"}, {"-n", "300", "--ignore-eos"},
		{"-j", `{"const": "abcdef"}`, "--stop", stop},
		{"-j", `{"type": "array", "items": {"enum": [1, 22]}, "maxItems": 3}`},
		{"--tools", lampTool, "--tool-choice", "required", "--one-call", "-n", "120", "-c", "1024"},
		{"--mirostat", "2"}, {"--xtc-probability", "0.5", "--xtc-threshold", "0.01", "--typical", "0.9"},
		{"--repeat-penalty", "1.5", "--dry-multiplier", "1", "--logit-bias", "97+3", "--logit-bias", "98-inf"},
		{"-md", model},
	} {
		printed, receipt := withReceipt(t, model, "Hi", args...)
		for _, device := range [][]string{{"-t", "2"}, {"--device", "cpu:scalar", "-b", "7"}} {
			assert.Equal(t, printed, succeed(t, receipt, append([]string{"verify", "-", "-m", model}, device...)...).stdout, args)
		}
	}
}

func TestAReplyInChannelsVerifies(t *testing.T) {
	model := harmony.Model(t)
	printed, receipt := withReceipt(t, model, "Hi", "-n", "200", "-j", `{"const": 4}`,
		"--logit-bias", fmt.Sprint('a', "+50"), "--logit-bias", fmt.Sprint(harmony.ID("<|end|>"), "+49"))
	require.Equal(t, "4\n", printed)
	require.Equal(t, printed, succeed(t, receipt, "verify", "-", "-m", model).stdout)
}

func TestSeveralRepliesVerifyTogetherAndAlone(t *testing.T) {
	model := tinyModel(t)
	for _, args := range [][]string{{"-p", "Hi", "--choices", "2"}, {"chat"}} {
		_, list := withReceipt(t, model, "Hi\nAgain\n", args...)
		var receipts []json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(list), &receipts))
		require.Len(t, receipts, 2)
		verified := func(text string) string { return succeed(t, text, "verify", "-", "-m", model).stdout }
		first, second := verified(string(receipts[0])), verified(string(receipts[1]))
		assert.NotEqual(t, first, second)
		assert.Equal(t, first+second, verified(list))

		forged := edited(t, string(receipts[1]), func(r, _ object) { r["seed"] = 2 })
		assert.Contains(t, rejection(t, model, fmt.Sprintf("[%s, %s]", receipts[0], forged)), "receipt 2 of 2")
	}
}

func TestAnEditedReceiptSaysWhatAndWhere(t *testing.T) {
	model := tinyModel(t)
	_, receipt := withReceipt(t, model, "Hi", "--ignore-eos")
	bump := func(list any, i int) { list.([]any)[i] = float64((int(list.([]any)[i].(float64)) + 1) % 200) }
	for want, edit := range map[string]func(r, settings object){
		`at position 0 of the reply`:                    func(r, _ object) { bump(r["tokens"], 0) },
		`at position 23 of the reply`:                   func(r, _ object) { bump(r["tokens"], 23) },
		`at position 5 .* it has token 999999`:          func(r, _ object) { r["tokens"].([]any)[5] = 999999 },
		`no token at position 20 .* goes on`:            func(r, _ object) { r["tokens"] = r["tokens"].([]any)[:20] },
		`a token at position 24 .* has ended`:           func(r, _ object) { r["tokens"] = append(r["tokens"].([]any), 97) },
		`prompt_tokens at position 3`:                   func(r, _ object) { bump(r["prompt_tokens"], 3) },
		`at position \d+ .* the setting seed`:           func(r, _ object) { r["seed"] = 2 },
		`at position \d+ .* the setting temperature`:    func(_, s object) { s["temperature"] = 0 },
		`at position \d+ .* the setting top_k`:          func(_, s object) { s["top_k"] = 1 },
		`at position \d+ .* the setting choice`:         func(_, s object) { s["choice"] = 1 },
		`at position 0 .* the setting json_schema`:      func(_, s object) { s["json_schema"] = `{"const": 1}` },
		`at position 9 .* the setting max_tokens`:       func(_, s object) { s["max_tokens"] = 9 },
		`no token 999999 .* the setting end_tokens`:     func(_, s object) { s["end_tokens"] = []int{999999} },
		`finish_reason is stop, but .* ends for length`: func(r, _ object) { r["finish_reason"] = "stop" },
		`logits_sha256`:                                 func(r, _ object) { r["logits_sha256"] = strings.Repeat("0", 64) },
		`model_hash is not that of the model`:           func(r, _ object) { r["model_hash"] = strings.Repeat("0", 64) },
	} {
		assert.Regexp(t, "does not hold: .*"+want, rejection(t, model, edited(t, receipt, edit)))
	}

	_, greedy := withReceipt(t, model, "Hi", "--temp", "0")
	passed := succeed(t, edited(t, greedy, func(r, _ object) { r["seed"] = 2 }), "verify", "-", "-m", model)
	assert.Contains(t, passed.stderr, "to no effect on the reply: the setting seed")
}

func TestAReceiptOfAnotherModelSaysHowItDiffers(t *testing.T) {
	model := converted(t, nil)
	printed, receipt := withReceipt(t, model, "Hi")
	swapNames := func(tensors []tensor.Tensor) {
		for i, x := range tensors {
			tensors[i].Name = strings.NewReplacer("ffn_up", "ffn_gate", "ffn_gate", "ffn_up").Replace(x.Name)
		}
	}
	for want, other := range map[string]string{
		"other weights;":         converted(t, nil, swapNames),
		"another tokenizer;":     converted(t, gguf.Metadata{"tokenizer.ggml.pre": "tekken"}),
		"another chat template;": converted(t, gguf.Metadata{"tokenizer.chat_template": chat.ChatML + " "}),
	} {
		assert.Contains(t, rejection(t, other, receipt), "it is for another model, with "+want)
	}
	renamed := writeFile(t, "renamed.gguf", contentOf(t, converted(t, gguf.Metadata{"general.name": "Renamed"})))
	assert.Equal(t, printed, succeed(t, receipt, "verify", "-", "-m", renamed).stdout)
}

func TestADamagedReceiptIsRefusedBeforeAModelIsOpened(t *testing.T) {
	_, receipt := withReceipt(t, tinyModel(t), "Hi")
	for want, text := range map[string]string{
		"damaged":                  receipt[:len(receipt)/2],
		"holds no receipt":         `{"choices": []}`,
		"version 2, .* a later":    `{"version": 2}`,
		"arithmetic version 99":    edited(t, receipt, func(r, _ object) { r["arithmetic_version"] = 99 }),
		"lacks tokens":             edited(t, receipt, func(r, _ object) { delete(r, "tokens") }),
		"lacks settings.top_k":     edited(t, receipt, func(_, s object) { s["top_k"] = nil }),
		`has no "Tokens"`:          edited(t, receipt, func(r, _ object) { r["Tokens"] = []int{1} }),
		"seed cannot be string":    edited(t, receipt, func(r, _ object) { r["seed"] = "1" }),
		"settings.top_p has a":     edited(t, receipt, func(_, s object) { s["top_p"] = 7 }),
		"logits_sha256 has a valu": edited(t, receipt, func(r, _ object) { r["logits_sha256"] = "abc" }),
	} {
		assert.Regexp(t, want, rejection(t, "absent.gguf", text))
	}
}

func TestAReceiptVerifiesHoweverItWasSaved(t *testing.T) {
	model := tinyModel(t)
	printed, receipt := withReceipt(t, model, "Hi", "-j", `{"properties": {"z": {"const": 1}, "a": {"const": 2}}, "required": ["z", "a"]}`)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(receipt)
	require.NoError(t, err)
	sorted := edited(t, receipt, func(_, _ object) {})
	for _, text := range []string{wide, "\uFEFF" + strings.ReplaceAll(receipt, `,"top`, ",\r\n\t\"top"), sorted, `{"receipt": ` + receipt + `}`} {
		o := succeed(t, "", "verify", writeFile(t, "saved.json", text), "-m", model)
		assert.Equal(t, printed, o.stdout)
		assert.NotContains(t, o.stderr, "changed")
	}
}

func TestTheServerGivesTheCommandLinesReceipt(t *testing.T) {
	model := tinyModel(t)
	printed, receipt := withReceipt(t, model, "hi")
	s := serve(t, "-m", model)
	defer s.stop()
	_, response := s.ask(chatRoute, `{"messages": [{"role": "user", "content": "hi"}], "seed": 1, "max_tokens": 24, "receipt": true}`)
	var got struct{ Receipt json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(response), &got))
	assert.JSONEq(t, receipt, string(got.Receipt))
	assert.Equal(t, printed, succeed(t, response, "verify", "-", "-m", model).stdout)
}

// Users keep receipts, so these files must never be written again. A later version gets files of its own.
func TestStoredReceiptsStillVerify(t *testing.T) {
	for name, model := range map[string]func(*testing.T) string{
		"v1-tiny":    tinyModel,
		"v1-smollm2": func(t *testing.T) string { return need.Model(t, "HuggingFaceTB/SmolLM2-135M-Instruct") + ":Q8_0" },
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("testdata", "receipts", name)
			o := succeed(t, "", "verify", path+".json", "-m", model(t))
			assert.Equal(t, contentOf(t, path+".txt"), o.stdout)
			assert.NotContains(t, o.stderr, "changed")
		})
	}
}

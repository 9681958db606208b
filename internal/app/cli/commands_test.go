package cli_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChatKeepsTheConversationAndItsCache(t *testing.T) {
	model := tinyModel(t)
	long := strings.Repeat("1234567890", 20)
	o := succeed(t, "\uFEFF"+long+"\\\r\nmore\r\n\r\nsecond\n/undo\nsecond\n/clear\nthird\n/exit\nnever\n",
		"chat", model, "-s", "1", "-j", `{"type": "integer", "minimum": 1000, "maximum": 9999}`)
	replies := strings.Fields(o.stdout)
	turns := regexp.MustCompile(`prompt (\d+) tokens( \(\d+ cached\))?`).FindAllStringSubmatch(o.stderr, -1)
	require.Len(t, replies, 4)
	require.Len(t, turns, 4)

	alone := generate(t, model, "", "-p", long+"\nmore", "-j", `{"type": "integer", "minimum": 1000, "maximum": 9999}`)
	assert.Equal(t, strings.TrimSpace(alone.Text), replies[0])
	assert.Equal(t, fmt.Sprint(len(alone.PromptTokens)), turns[0][1])
	assert.Regexp(t, `\(\d\d\d cached\)`, turns[1][2])
	assert.Equal(t, turns[1][1], turns[2][1], "/undo")
	assert.Equal(t, replies[1], replies[2], "/undo")
	assert.Len(t, turns[3][1], 2, "/clear")
}

func TestAnUnknownChatCommandIsNotSent(t *testing.T) {
	model := tinyModel(t)
	o := succeed(t, "/regen\n", "chat", model)
	assert.Empty(t, o.stdout)
	assert.Regexp(t, `no command "/regen".*\n/clear.*/undo.*/exit`, o.stderr)
	for typed, sent := range map[string]string{"//regen": "/regen", "/usr/bin is?": "/usr/bin is?", "/no_think": "/no_think"} {
		flags := []string{"-m", model, "-n", "12", "-s", "1"}
		assert.Equal(t, succeed(t, sent, flags...).stdout, succeed(t, typed+"\n", append(flags, "chat")...).stdout, typed)
	}
}

func TestChatRefusesUTF16WithoutItsMark(t *testing.T) {
	assert.Contains(t, fail(t, inUTF16("hi\n")[2:], "chat", tinyModel(t), "-n", "1"), "not UTF-8")
}

func TestCtrlCStopsOnlyTheReplyInAChat(t *testing.T) {
	p := launch(t, "chat", tinyModel(t), "-p", "hi", "--ignore-eos")
	awaitByte(t, p.stdout)
	p.signals <- os.Interrupt
	go discard(p.stdout)
	stderr := bufio.NewReader(p.stderr)
	line, err := stderr.ReadString('\n')
	require.NoError(t, err)
	assert.Contains(t, line, "seed")

	fmt.Fprintln(p.stdin, "/help")
	p.stdin.Close()
	assert.Contains(t, readAll(t, stderr), "/clear")
	assert.Zero(t, <-p.status)
}

func TestServeAnswersAsRunDoesAndDrainsOnSIGTERM(t *testing.T) {
	model := tinyModel(t)
	flags := []string{"-n", "12", "-s", "1", "--temp", "1.3", "-sys", "Be brief."}
	p := launch(t, append([]string{"serve", model, "--port", "0", "--alias", "mine", "--api-key", "key", "-np", "2"}, flags...)...)
	line, err := bufio.NewReader(p.stderr).ReadString('\n')
	require.NoError(t, err)
	url := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(line)
	require.NotEmpty(t, url, line)
	go discard(p.stderr)

	ask := func(key string) (int, string) {
		request, err := http.NewRequest(http.MethodPost, url+"/v1/chat/completions",
			strings.NewReader(`{"messages": [{"role": "user", "content": "hi"}]}`))
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+key)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode, readAll(t, response.Body)
	}
	status, _ := ask("wrong")
	assert.Equal(t, http.StatusUnauthorized, status)
	_, body := ask("key")
	var reply struct {
		Model   string
		Choices []struct{ Message struct{ Content string } }
	}
	require.NoError(t, json.Unmarshal([]byte(body), &reply))
	require.Equal(t, "mine", reply.Model, body)
	assert.Equal(t, generate(t, model, "hi", flags...).Text, reply.Choices[0].Message.Content)

	p.signals <- syscall.SIGTERM
	assert.Zero(t, <-p.status)
}

func TestServeOnAPortInUse(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	assert.Regexp(t, port+".*--port", fail(t, "", "serve", tinyModel(t), "--port", port))
}

func TestDryRunNeedsNoPrompt(t *testing.T) {
	assert.Contains(t, succeed(t, "", "-m", tinyModel(t), "-c", "128", "--dry-run").stdout, "context: 128 tokens")
}

func TestDevicesAndCheck(t *testing.T) {
	assert.Regexp(t, `(?s)cpu:scalar.*vulkan.*CPU backends only`, succeed(t, "", "devices").stdout)
	assert.Contains(t, succeed(t, "", "check", "-m", tinyModel(t)).stdout, "cpu:scalar")
	assert.Equal(t, 1, execute(t, "", "check", "--device", "vulkan").status)
}

func TestBench(t *testing.T) {
	model := tinyModel(t)
	var speeds struct{ Passes []struct{ Rows int } }
	o := succeed(t, "", "bench", "-m", model, "--json", "--rounds", "1", "--rows", "4", "--depths", "none")
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &speeds))
	assert.Equal(t, []struct{ Rows int }{{1}, {4}}, speeds.Passes)

	prompts := writeFile(t, "prompts.jsonl", `{"question_id": 1, "category": "greeting", "turns": ["hi"]}`)
	o = succeed(t, "", "bench", "-m", model, "-md", model, "--prompts", prompts, "-n", "8", "--rounds", "2")
	assert.Contains(t, o.stdout, "greeting")
	assert.Contains(t, o.stderr, "--rounds has no effect on bench --prompts")
	assert.Contains(t, fail(t, "", "bench", "-m", model, "--shape", "qwen3-0.6b"), "not both")
}

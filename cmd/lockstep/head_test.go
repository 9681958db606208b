package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/app/cli"
	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/testing/need"
)

// inFolderWithHead moves the test to a folder with a GGUF file TARGET, and a head as it was published in HEAD.
func inFolderWithHead(t *testing.T, name string) {
	heads, err := filepath.Abs("../../conformance/testdata/heads")
	require.NoError(t, err)
	target, err := model.Open(filepath.Join(heads, "target"), "")
	require.NoError(t, err)
	defer target.Close()
	inFolderWith(t, map[string]*model.Model{"TARGET": target.Model})
	require.NoError(t, os.CopyFS("HEAD", os.DirFS(filepath.Join(heads, name))))
}

type completion struct {
	Choices []struct {
		Text     string
		Logprobs json.RawMessage
	}
	Usage struct {
		Details struct {
			Accepted int `json:"accepted_prediction_tokens"`
			Rejected int `json:"rejected_prediction_tokens"`
		} `json:"completion_tokens_details"`
	}
}

// completeOnce starts a server with a command line, asks it for one reply, and stops it.
func completeOnce(t *testing.T, line string) (c completion, log string) {
	ctx, stop := context.WithCancel(t.Context())
	output, stderr := io.Pipe()
	go func() {
		defer stderr.Close()
		program.Run(ctx, words(t, line), cli.Console{Stdout: io.Discard, Stderr: stderr})
	}()
	lines, address := bufio.NewScanner(output), ""
	for address == "" && lines.Scan() {
		log += lines.Text() + "\n"
		address = regexp.MustCompile(`http://127\.0\.0\.1:\d+$`).FindString(lines.Text())
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_, _ = io.Copy(io.Discard, output)
	}()
	defer func() { stop(); <-stopped }()
	if strings.Contains(log, "cannot listen") {
		need.Missing(t, log)
	}
	require.NotEmpty(t, address, log)

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address+"/v1/completions",
		strings.NewReader(`{"prompt": "abcdefg", "max_tokens": 24, "seed": 1, "ignore_eos": true, "logprobs": 2}`))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	require.NoError(t, json.NewDecoder(response.Body).Decode(&c))
	require.Len(t, c.Choices, 1)
	return c, log
}

func TestAsTypedServerWithAnEagleHeadOnOpenCL(t *testing.T) {
	const line = `lockstep serve TARGET --model-lib x.so --mode server --additional-models HEAD,y.so --speculative-mode eagle --device opencl --overrides "spec_draft_length=1"`
	needDevice(t, "opencl:0")
	inFolderWithHead(t, "eagle")
	want, _ := completeOnce(t, "lockstep serve TARGET --device cpu --spec-type none --port 0")

	got, _ := completeOnce(t, line+" --device-limit memory=64MiB,max-alloc=1MiB --draft-fixed --port 0")
	assert.Equal(t, want.Choices, got.Choices)
	assert.Greater(t, got.Usage.Details.Accepted+got.Usage.Details.Rejected, 10)

	got, log := completeOnce(t, line)
	assert.Contains(t, log, "on opencl:0")
	assert.Equal(t, want.Choices, got.Choices)
}

func TestHeadsAreChosenByTheirFilesOrByName(t *testing.T) {
	const line = "lockstep -m TARGET --device cpu --prompt-ids 1,2,3 --draft-fixed"
	for name, choices := range map[string][]string{
		"medusa":                {"-md HEAD/medusa_lm_head.pt", "--additional-models HEAD --speculative-mode medusa"},
		"eagle":                 {"-md HEAD:Q4_0", "-md HEAD --spec-type eagle"},
		"eagle3-speculators":    {"-md HEAD:Q8_0", "--additional-models HEAD --speculative-mode eagle"},
		"eagle3-gguf":           {"-md HEAD/head.gguf", "-md HEAD --spec-type draft-eagle3"},
		"../blocks/dflash":      {"-md HEAD:Q4_0", "-md HEAD --spec-type dflash", "-md HEAD --spec-type draft-dflash,draft-dflash2"},
		"../blocks/dspark-gguf": {"-md HEAD/drafter.gguf --spec-type draft-dspark"},
	} {
		t.Run(name, func(t *testing.T) {
			inFolderWithHead(t, name)
			want := runShort(t, line+" --spec-type none")
			for _, choice := range choices {
				got := runShort(t, line+" --draft-width 4 --draft 2 "+choice)
				assert.Equal(t, want.Digest, got.Digest, choice)
				assert.Positive(t, got.Stats.Accepted, choice)
			}

			kind := strings.Split(name, "-")[0]
			if strings.Contains(name, "blocks") {
				kind = "dflash"
			}
			for wrong, want := range map[string]string{
				line + " -md HEAD --spec-type draft": "whose kind is " + kind,
				"lockstep -m HEAD -p hi":             "give it with -md",
			} {
				var log strings.Builder
				require.NotZero(t, program.Run(t.Context(), words(t, wrong), cli.Console{Stdout: io.Discard, Stderr: &log}))
				assert.Contains(t, log.String(), want)
			}
		})
	}
}

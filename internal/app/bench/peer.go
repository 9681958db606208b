package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// peer drives a llama-bench, from llama.cpp or ik_llama.cpp.
type peer struct {
	program  string
	threads  int
	forked   bool // it is ik_llama.cpp's, which spells some flags differently
	settings []setting
}

type setting struct {
	flags []string
	*samples
}

// peerRows are the passes that are timed in the peer too.
var peerRows = []int{1, 2, 3, 4, 6, 8, 12, 16, 24, 32}

func findPeer(ctx context.Context, program string, threads int) (*peer, error) {
	help, err := exec.CommandContext(ctx, program, "--help").CombinedOutput()
	if !bytes.Contains(help, []byte("--n-prompt")) {
		if err == nil {
			err = errors.New("its help has no --n-prompt")
		}
		return nil, fmt.Errorf("--peer %s does not run as llama-bench (%w); give the path of that program", program, err)
	}
	p := &peer{program, threads, bytes.Contains(help, []byte("--run-time-repack")), []setting{{nil, newSamples()}}}
	if p.forked {
		p.settings = []setting{{[]string{"-rtr", "0"}, newSamples()}, {[]string{"-rtr", "1"}, newSamples()}}
	}
	return p, nil
}

// result is one line of llama-bench's JSON.
type result struct {
	Prompt    int     `json:"n_prompt"`
	Generated int     `json:"n_gen"`
	Rate      float64 `json:"avg_ts"`
}

// run calls the peer, which must report on so many tests.
func (p *peer) run(ctx context.Context, model string, tests int, flags ...string) ([]result, error) {
	var complaints bytes.Buffer
	command := exec.CommandContext(ctx, p.program, append([]string{"-m", model, "-t", strconv.Itoa(p.threads), "-r", "1", "-o", "json"}, flags...)...)
	command.Stderr = &complaints
	output, err := command.Output()
	var results []result
	if err == nil {
		err = json.Unmarshal(output[max(bytes.IndexByte(output, '['), 0):], &results)
	}
	if err == nil && (len(results) != tests || slices.ContainsFunc(results, func(r result) bool { return r.Rate <= 0 })) {
		err = fmt.Errorf("it did not time all %d tests", tests)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		said := strings.TrimSpace(complaints.String())
		return nil, fmt.Errorf("--peer %s failed (%w): %s", p.program, err, said[strings.LastIndexByte(said, '\n')+1:])
	}
	return results, nil
}

// round adds a sample of each figure to each setting.
func (p *peer) round(ctx context.Context, model string, rows []int) error {
	prompts := []string{strconv.Itoa(prefillTokens)}
	for _, n := range rows {
		if slices.Contains(peerRows, n) {
			prompts = append(prompts, strconv.Itoa(n))
		}
	}
	for _, s := range p.settings {
		flags := append([]string{"-p", strings.Join(prompts, ","), "-n", strconv.Itoa(decodeTokens)}, s.flags...)
		results, err := p.run(ctx, model, len(prompts)+1, flags...)
		if err != nil {
			return err
		}
		for _, r := range results {
			switch {
			case r.Generated > 0:
				s.decode = append(s.decode, r.Rate)
			case r.Prompt == prefillTokens:
				s.prefill = append(s.prefill, r.Rate)
			default:
				s.passes[r.Prompt] = append(s.passes[r.Prompt], float64(r.Prompt)/r.Rate)
			}
		}
	}
	return nil
}

// best takes each figure from the setting that does best at it.
func (p *peer) best() *Peer {
	best := &Peer{Program: p.program, Speed: p.settings[0].speed(), decodeFlags: p.settings[0].flags}
	for _, s := range p.settings[1:] {
		speed := s.speed()
		best.Prefill = max(best.Prefill, speed.Prefill)
		if speed.Decode > best.Decode {
			best.Decode, best.decodeFlags = speed.Decode, s.flags
		}
		for i := range best.Passes {
			best.Passes[i].Milliseconds = min(best.Passes[i].Milliseconds, speed.Passes[i].Milliseconds)
		}
	}
	for i := range best.Passes {
		best.Passes[i].Cost = best.Passes[i].Milliseconds / best.Passes[0].Milliseconds
	}
	return best
}

// atDepth times decoding after a long prompt, in the setting that decodes fastest.
func (p *peer) atDepth(ctx context.Context, model string, depth int, best *Peer) error {
	flags := []string{"-p", "0", "-n", strconv.Itoa(decodeTokens), "-d", strconv.Itoa(depth)}
	if p.forked {
		flags = []string{"-p", "0", "-n", "0", "-gp", fmt.Sprintf("%d,%d", depth, decodeTokens)}
	}
	results, err := p.run(ctx, model, 1, append(flags, best.decodeFlags...)...)
	if err == nil {
		best.Depths = append(best.Depths, Depth{depth, results[0].Rate})
	}
	return err
}

package cpu

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/model"
	"github.com/lockstep/lockstep/internal/model/synth"
	"github.com/lockstep/lockstep/internal/sys/host"
	"github.com/lockstep/lockstep/internal/testing/need"
	"github.com/lockstep/lockstep/ref"
)

// Package conformance holds this backend to the oracle. These tests are of its other duties.

func TestPoolDoesEachItemOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 9} {
		p := newPool(threads)
		for items := range 300 {
			if items%100 == 99 {
				time.Sleep(3 * patience) // the threads fall asleep
			}
			counts := make([]int, items)
			p.run(items, func(_ *worker, item int) { counts[item]++ })
			require.Equal(t, slices.Repeat([]int{1}, items), counts)
		}
		p.close()
	}
}

func TestAStalledThreadsShareIsStolen(t *testing.T) {
	const items = 64
	p := newPool(2)
	defer p.close()
	var done atomic.Int32
	othersDone := make(chan struct{})
	p.run(items, func(_ *worker, item int) {
		if item == 0 {
			<-othersDone
		} else if done.Add(1) == items-1 {
			close(othersDone)
		}
	})
	require.EqualValues(t, items-1, done.Load())
}

func TestAScriptRunsItsJobsInOrderForALockedCaller(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	p := newPool(3)
	defer p.close()
	for most := 1; most < 20; most++ {
		jobs := make([]int, 100) // that each item has been in
		p.play(func() {
			for job := range 10 {
				p.runRanges(len(jobs), most, func(_ *worker, first, end int) {
					for item := first; item < end; item++ {
						if jobs[item] == job {
							jobs[item]++
						}
					}
				})
			}
		})
		require.Equal(t, slices.Repeat([]int{10}, len(jobs)), jobs)
	}
}

// The products differ in size, each time has noise, and the whole machine's speed changes from pass to pass.
func TestTheFasterLeadIsChosenDespiteNoise(t *testing.T) {
	var e tuner
	var usual [100]time.Duration
	noise := rand.New(rand.NewPCG(1, 1))
	for _, nearIsFaster := range []bool{true, false, true} {
		wrong := 0
		for pass := range 200 {
			slowness := 1 + noise.Float64()
			for i := range usual {
				took := 1e4 * float64(1+i%4) * slowness * (1 + 0.1*noise.Float64())
				if e.near() != nearIsFaster {
					if took *= 1.1; pass >= 50 {
						wrong++
					}
				}
				e.observe(time.Duration(took), &usual[i])
			}
		}
		require.Less(t, wrong, 150*len(usual)/100)
	}
}

func workload(m *model.Model, pages, least int) ref.Workload {
	p := &ref.Program{MaxRows: 8, MaxGathered: 8, Cache: &ref.Cache{Layers: m.States(), Pages: pages, MinPages: least}}
	ref.Forward(p, m, ref.Taps{})
	return ref.Workload{Target: []*ref.Program{p}}
}

func TestTheContextIsCutToTheMemory(t *testing.T) {
	const gib = 1 << 30
	m, err := synth.Shape("qwen3-4b:Q4_K_M")
	require.NoError(t, err)

	w := workload(m, 640, 8)
	require.NoError(t, fit(w, 16*gib))
	require.Equal(t, 640, w.Target[0].Cache.Pages)
	require.NoError(t, fit(w, 4*gib))
	need := ref.FootprintOf(w.Target)
	require.InEpsilon(t, 0.9*4*gib, need.Weights+need.Cache+need.Scratch, 0.01)

	require.ErrorContains(t, fit(workload(m, 640, 640), 4*gib), "lower -c")
	require.ErrorContains(t, fit(workload(m, 640, 8), 2*gib), "smaller model")
}

func TestNewRefusesByName(t *testing.T) {
	_, err := New("sse", 1)
	require.ErrorContains(t, err, "cpu:sse")
	_, err = New("", MaxThreads+1)
	require.ErrorContains(t, err, "-t 1025")
}

// BenchmarkDecode takes turns between the tiers, and between the usual number
// of threads and twice that, and reports each one's median tokens per second.
func BenchmarkDecode(b *testing.B) {
	b.Run("SmolLM2-135M:Q8_0", func(b *testing.B) {
		file, err := model.Open(need.Model(b, "HuggingFaceTB/SmolLM2-135M-Instruct"), "Q8_0")
		require.NoError(b, err)
		defer file.Close()
		takeTurns(b, file.Model, Tiers())
	})
	for _, shape := range []string{"qwen3-0.6b:Q4_K_M", "llama-3.2-1b:Q8_0", "qwen3-4b:Q4_K_M"} {
		b.Run(shape, func(b *testing.B) {
			m, err := synth.Shape(shape)
			require.NoError(b, err)
			takeTurns(b, m, Tiers()[:len(Tiers())-1])
		})
	}
}

func takeTurns(b *testing.B, m *model.Model, tiers []string) {
	w, machines := workload(m, 1, 1), map[string]ref.Machine{}
	load := func(tier string, threads int) {
		backend, err := New(tier, threads)
		require.NoError(b, err)
		machine, err := backend.Load(b.Context(), w)
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, machine.Close()) })
		machines[fmt.Sprintf("%s-t%d-tokens/s", machine.Device(), threads)] = machine
	}
	for _, tier := range tiers {
		load(tier, host.Threads())
	}
	load("", 2*host.Threads())

	batch := &ref.Batch{Rows: []ref.Row{{Logits: true}}, Sequences: [][]int32{{0}}}
	rates := map[string][]float64{}
	for b.Loop() {
		for name, machine := range machines {
			time.Sleep(2 * patience) // until the last machine's threads are asleep
			start := time.Now()
			_, err := machine.Run(w.Target[0], batch)
			rates[name] = append(rates[name], 1/time.Since(start).Seconds())
			require.NoError(b, err)
		}
	}
	for name, all := range rates {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2], name)
	}
}

package server

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lockstep/lockstep/internal/app/runner"
	"github.com/lockstep/lockstep/internal/app/server/api"
	"github.com/lockstep/lockstep/internal/app/turn"
)

// metrics is what /metrics reports.
type metrics struct {
	handler http.Handler

	requests, drafted, accepted          *prometheus.CounterVec
	prompt, cached, completion, passes   prometheus.Counter
	firstTokenSeconds, completionSeconds prometheus.Histogram
}

func newMetrics(r *runner.Runner, service *api.Service) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("lockstep_", registry))
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	counter := func(name, help string) prometheus.Counter { return counters(name, help).WithLabelValues() }
	histogram := func(name, help string) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{
			Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.01, 2, 16),
		})
	}
	gauge := func(name, help string, read func() int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}

	gauge("requests_in_flight", "Requests running or waiting.", func() int { return len(service.Places) })
	gauge("replies_running", "Replies being generated.", func() int { return r.Gauges().Running })
	gauge("replies_waiting", "Replies waiting their turn.", func() int { return r.Gauges().Waiting })
	gauge("cache_pages", "Pages in the KV cache.", func() int { return r.Gauges().Pages })
	gauge("cache_pages_in_use", "Pages that running replies hold.", func() int { return r.Gauges().PagesInUse })
	gauge("cache_pages_cached", "Pages kept for later prompts.", func() int { return r.Gauges().PagesCached })
	return &metrics{
		handler:           promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests:          counters("requests_total", "HTTP requests; 499 is a client that left.", "path", "status"),
		drafted:           counters("drafted_tokens_total", "Tokens proposed.", "drafter"),
		accepted:          counters("accepted_tokens_total", "Proposed tokens that the model confirmed.", "drafter"),
		prompt:            counter("prompt_tokens_total", "Prompt tokens."),
		cached:            counter("cached_tokens_total", "Prompt tokens found in the cache."),
		completion:        counter("completion_tokens_total", "Tokens generated."),
		passes:            counter("target_passes_total", "Passes after the prompt, counted once for each reply in them."),
		firstTokenSeconds: histogram("first_token_seconds", "Time from a request to a reply's first token."),
		completionSeconds: histogram("completion_seconds", "Time from a request to its last token."),
	}
}

func (m *metrics) serve(x *api.Exchange) error {
	m.handler.ServeHTTP(x, x.Request)
	return nil
}

// count adds a request that is over.
func (m *metrics) count(path string, x *api.Exchange) {
	defer m.requests.WithLabelValues(path, strconv.Itoa(x.Status)).Inc() // last, so that it vouches for the others
	if x.Replies == nil {
		return
	}
	u := turn.Total(x.Replies...)
	m.prompt.Add(float64(u.Prompt))
	m.cached.Add(float64(u.Cached))
	m.completion.Add(float64(u.Completion))
	m.completionSeconds.Observe(time.Since(x.Start).Seconds())
	for _, r := range x.Replies {
		if r.FirstToken > 0 {
			m.firstTokenSeconds.Observe(r.FirstToken.Seconds())
		}
		m.passes.Add(float64(r.Stats.TargetPasses))
		for _, count := range r.Stats.ByDrafter {
			m.drafted.WithLabelValues(string(count.Kind)).Add(float64(count.Drafted))
			m.accepted.WithLabelValues(string(count.Kind)).Add(float64(count.Accepted))
		}
	}
}

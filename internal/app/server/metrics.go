package server

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// metrics is what /metrics reports.
type metrics struct {
	handler http.Handler

	requests, drafted, accepted          *prometheus.CounterVec
	prompt, cached, completion, passes   prometheus.Counter
	firstTokenSeconds, completionSeconds prometheus.Histogram
}

func newMetrics(s *Server) *metrics {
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

	gauge("requests_in_flight", "Requests running or waiting.", func() int { return len(s.places) })
	gauge("replies_running", "Replies being generated.", func() int { return s.runner.Gauges().Running })
	gauge("replies_waiting", "Replies waiting their turn.", func() int { return s.runner.Gauges().Waiting })
	gauge("cache_pages", "Pages in the KV cache.", func() int { return s.runner.Gauges().Pages })
	gauge("cache_pages_in_use", "Pages that running replies hold.", func() int { return s.runner.Gauges().PagesInUse })
	gauge("cache_pages_cached", "Pages kept for later prompts.", func() int { return s.runner.Gauges().PagesCached })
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

func (m *metrics) serve(x *exchange) error {
	m.handler.ServeHTTP(x, x.request)
	return nil
}

func (m *metrics) countRequest(path string, status int) {
	m.requests.WithLabelValues(path, strconv.Itoa(status)).Inc()
}

func (m *metrics) countReply(r *reply) {
	if r.tokens > 0 {
		m.firstTokenSeconds.Observe(r.firstToken.Seconds())
	}
	m.passes.Add(float64(r.stats.TargetPasses))
	for _, count := range r.stats.ByDrafter {
		m.drafted.WithLabelValues(string(count.Kind)).Add(float64(count.Drafted))
		m.accepted.WithLabelValues(string(count.Kind)).Add(float64(count.Accepted))
	}
}

func (m *metrics) countUsage(u *usage, elapsed time.Duration) {
	m.prompt.Add(float64(u.PromptTokens))
	m.cached.Add(float64(u.PromptDetails.Cached))
	m.completion.Add(float64(u.CompletionTokens))
	m.completionSeconds.Observe(elapsed.Seconds())
}

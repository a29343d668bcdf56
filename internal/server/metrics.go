package server

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/cordon-run/cordon/internal/store"
)

// Metrics counts what one process does. No label holds anything that an agent chose.
type Metrics struct {
	handler                     http.Handler
	requests, actions, webhooks *prometheus.CounterVec
	latency                     *prometheus.HistogramVec
}

// NewMetrics also reports the census of s, as it is at each scrape.
func NewMetrics(s *store.Store) *Metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &Metrics{
		requests: counter("cordon_http_requests_total", "Requests that this process has answered.", "route", "status"),
		actions:  counter("cordon_actions_total", "Passages through this process's gate, by how they ended.", "type", "decision", "outcome", "code"),
		webhooks: counter("cordon_webhook_attempts_total", "Attempts to send a webhook's message.", "result"),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "cordon_http_request_duration_seconds", Help: "Time to answer a request, waits included.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}, []string{"route"}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.requests, m.actions, m.webhooks, m.latency, census{s},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	return m
}

// Webhook counts an attempt.
func (m *Metrics) Webhook(result string) { m.webhooks.WithLabelValues(result).Inc() }

func (m *Metrics) request(route string, status int, took time.Duration) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	m.latency.WithLabelValues(route).Observe(took.Seconds())
}

func (x *exchange) metrics() error {
	x.Metrics.handler.ServeHTTP(x.w, x.r)
	return nil
}

// A census is the same in every process that shares a store.
type census struct{ store *store.Store }

// Describe names nothing, as the gauges are absent while the store is.
func (census) Describe(chan<- *prometheus.Desc) {}

func (c census) Collect(to chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		to <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value)
	}
	now, err := c.store.Census()
	up, waited := 0.0, 0.0
	if err == nil {
		up = 1
	}
	if gauge("cordon_store_up", "1 if the store answers.", up, nil); err != nil {
		return
	} else if now.Waiting > 0 {
		waited = time.Since(now.Oldest).Seconds()
	}
	gauge("cordon_runs_open", "Runs that have not ended.", float64(now.OpenRuns), nil)
	gauge("cordon_actions_running", "Tool calls that were admitted and have no outcome yet.", float64(now.Running), nil)
	gauge("cordon_approvals_waiting", "Actions that wait for a reviewer.", float64(now.Waiting), nil)
	gauge("cordon_approvals_oldest_seconds", "The age of the oldest of those.", waited, nil)
	paused := map[string]float64{"everything": 0, "tenant": 0, "run": 0}
	for _, p := range now.Pauses {
		switch {
		case p.Run != "":
			paused["run"]++
		case p.Tenant != "":
			paused["tenant"]++
		default:
			paused["everything"]++
		}
	}
	for scope, n := range paused {
		gauge("cordon_pauses", "Pauses in force.", n, prometheus.Labels{"scope": scope})
	}
}

package server

import (
	"net/http"
	runtimemetrics "runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/store"
)

// Metrics counts what one process does. No label holds anything that an agent chose.
type Metrics struct {
	store                                *store.Store
	began                                time.Time
	requests, actions, webhooks, latency *family
}

// NewMetrics also reports the census of s, as it is at each scrape.
func NewMetrics(s *store.Store) *Metrics {
	return &Metrics{
		store: s, began: time.Now(),
		requests: counter("cordon_http_requests_total", "Requests that this process has answered."),
		actions:  counter("cordon_actions_total", "Passages through this process's gate, by how they ended."),
		webhooks: counter("cordon_webhook_attempts_total", "Attempts to send a webhook's message."),
		latency: histogram("cordon_http_request_duration_seconds", "Time to answer a request, waits included.",
			0.001, 0.004, 0.016, 0.064, 0.256, 1.024, 4.096, 16.384, 65.536),
	}
}

// Webhook counts an attempt.
func (m *Metrics) Webhook(result string) { m.webhooks.add(1, "result", result) }

func (m *Metrics) request(route string, status int, took time.Duration) {
	m.requests.add(1, "route", route, "status", strconv.Itoa(status))
	m.latency.add(took.Seconds(), "route", route)
}

func (x *exchange) metrics() error {
	m, outdated := x.Metrics, 0.0
	if x.gateway.Outdated() != nil {
		outdated = 1
	}
	all := append(m.census(x.token.Tenants), gauge("cordon_contract_reload_failed", "1 while writes are refused because the contract failed to reload.", outdated))
	if len(x.token.Tenants) == 0 { // these count every tenant's work together
		all = slices.Concat(m.process(), all, []*family{m.requests, m.actions, m.webhooks, m.latency}, x.sandboxMetrics())
	}
	var text []byte
	for _, f := range all {
		text = f.appendTo(text)
	}
	x.begin(http.StatusOK, "text/plain; version=0.0.4; charset=utf-8")
	x.send(text)
	return nil
}

func (x *exchange) sandboxMetrics() []*family {
	if x.Sandboxes == nil {
		return nil
	}
	open, capacity := float64(x.Sandboxes.Load()), float64(x.Sandboxes.Max)
	return []*family{
		gauge("cordon_sandboxes_open", "Sandboxes that are open in this process.", open),
		gauge("cordon_sandboxes_capacity", "How many it takes.", capacity),
		gauge("cordon_sandboxes_load", "The first of those as a part of the second.", open/capacity),
	}
}

// process uses the names that Prometheus's own library gives these.
func (m *Metrics) process() []*family {
	samples := []runtimemetrics.Sample{{Name: "/sched/goroutines:goroutines"}, {Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/total:bytes"}}
	runtimemetrics.Read(samples)
	return append(usage(),
		gauge("go_goroutines", "Goroutines that exist.", float64(samples[0].Value.Uint64())),
		gauge("go_memstats_heap_alloc_bytes", "Bytes of objects on the heap.", float64(samples[1].Value.Uint64())),
		gauge("go_memstats_sys_bytes", "Bytes that Go has from the system.", float64(samples[2].Value.Uint64())),
		gauge("process_start_time_seconds", "When this process began to serve, in Unix time.", float64(m.began.Unix())),
	)
}

// census is the same in every process that shares a store. Its gauges are absent while the store is.
func (m *Metrics) census(within store.TenantLimit) []*family {
	const up, upHelp = "cordon_store_up", "1 if the store answers."
	now, err := m.store.Census(within)
	if err != nil {
		return []*family{gauge(up, upHelp, 0)}
	}
	pauses := &family{name: "cordon_pauses", help: "Pauses in force.", kind: "gauge"}
	for _, scope := range []string{"everything", "tenant", "run"} {
		pauses.add(0, "scope", scope)
	}
	for _, p := range now.Pauses {
		scope, _, _ := strings.Cut(p.Name(), " ")
		pauses.add(1, "scope", scope)
	}
	return []*family{
		gauge(up, upHelp, 1), pauses,
		gauge("cordon_runs_open", "Runs that have not ended.", float64(now.OpenRuns)),
		gauge("cordon_actions_running", "Tool calls that were admitted and have no outcome yet.", float64(now.Running)),
		gauge("cordon_approvals_waiting", "Actions that wait for a reviewer.", float64(now.Waiting)),
		gauge("cordon_approvals_oldest_seconds", "The age of the oldest of those.", age(now.Oldest)),
		gauge("cordon_actions_unknown", "Writes that may or may not have happened, and have yet to be settled.", float64(now.Unknown)),
		gauge("cordon_actions_unknown_oldest_seconds", "The age of the oldest of those.", age(now.OldestUnknown)),
		gauge("cordon_actions_blocked", "Approved writes that wait for an unknown one to be settled.", float64(now.Blocked)),
	}
}

// age is in seconds, and zero for no time.
func age(since time.Time) float64 {
	if since.IsZero() {
		return 0
	}
	return time.Since(since).Seconds()
}

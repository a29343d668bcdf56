package server

import (
	"cmp"
	"log/slog"
	"net/http"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
)

// A noting writer remembers the status that was sent.
type noting struct {
	http.ResponseWriter
	status int
}

func (n *noting) WriteHeader(status int) {
	n.status = status
	n.ResponseWriter.WriteHeader(status)
}

func (n *noting) Unwrap() http.ResponseWriter { return n.ResponseWriter }

// Flush is for handlers that look for it on the writer itself.
func (n *noting) Flush() { _ = http.NewResponseController(n.ResponseWriter).Flush() }

// report counts and logs a request by its route's pattern. A path or a query could hold anything, a sign-in link's secret included.
func (x *exchange) report(w *noting, began time.Time) {
	took, status := time.Since(began), cmp.Or(w.status, http.StatusOK)
	if x.Metrics != nil {
		x.Metrics.request(x.pattern, status, took)
	}
	level := slog.LevelInfo
	if status >= http.StatusInternalServerError {
		level = slog.LevelError
	} else if x.pattern == "GET /healthz" || x.pattern == "GET /metrics" {
		level = slog.LevelDebug
	}
	if x.Log == nil || !x.Log.Enabled(x.r.Context(), level) {
		return
	}
	fields := []slog.Attr{
		slog.String("route", x.pattern), slog.Int("status", status), slog.Float64("seconds", took.Seconds()), slog.String("remote", x.r.RemoteAddr),
	}
	for _, f := range [...][2]string{{"role", string(x.token.Role)}, {"token_name", x.token.Name}, {"run", x.token.Run}, {"code", string(x.refused)}} {
		if f[1] != "" {
			fields = append(fields, slog.String(f[0], f[1]))
		}
	}
	x.Log.LogAttrs(x.r.Context(), level, "request", fields...)
}

// reportAction leaves out the resource and the reason, which the run's log has with secrets taken out.
func (s *server) reportAction(id gate.Identity, a gate.Action, r gate.Result) {
	decision, outcome, code := r.Decision.Verdict.String(), r.Outcome, string(r.Decision.Code)
	if r.Attached {
		outcome = "replayed"
	}
	s.Metrics.actions.add(1, "code", code, "decision", decision, "outcome", outcome, "type", a.Type())
	if s.Log != nil {
		s.Log.Info("action", "action", r.ID, "type", a.Type(), "run", id.Run, "actor", id.Actor.Name, "tenant", id.Actor.Tenant,
			"decision", decision, "outcome", outcome, "code", code)
	}
}

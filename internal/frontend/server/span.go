package server

import (
	"cmp"
	"context"
	"net/http"

	"github.com/cordon-run/cordon/internal/base/tracing"
)

// startSpan begins a request's span. Probes and scrapes get none.
func (x *exchange) startSpan() *tracing.Span {
	if x.r.URL.Path == "/healthz" || x.r.URL.Path == "/metrics" {
		return nil
	}
	ctx, span := tracing.Start(tracing.Join(x.r.Context(), x.r.Header.Get("Traceparent")), tracing.Server)
	if ctx != x.r.Context() {
		x.r = x.r.WithContext(ctx)
	}
	return span
}

// endSpan names a request by its route's pattern, as report does.
func (x *exchange) endSpan(span *tracing.Span, w *noting) {
	status := cmp.Or(w.status, http.StatusOK)
	span.Set("cordon.route", x.pattern)
	span.SetNumber("http.response.status_code", status)
	span.Set("cordon.run", x.token.Run)
	span.Set("cordon.code", string(x.refused))
	span.End(x.pattern, status >= http.StatusInternalServerError)
}

// answer serves a request on either transport, in a span. A traceparent in _meta counts before that of the HTTP request.
func (m *message) answer(ctx context.Context) *response {
	parent, _ := m.meta[tracing.Header].(string)
	ctx, span := tracing.Start(tracing.Join(ctx, parent), tracing.Server)
	r := m.dispatch(ctx)
	if span == nil {
		return r
	}
	method := "_OTHER" // OpenTelemetry's word for a method that is not known
	if m.handler() != nil {
		method = m.method
	}
	span.Set("mcp.method.name", method)
	span.Set("cordon.run", m.session.Run)
	if r.Error != nil {
		span.SetNumber("rpc.jsonrpc.error_code", int(r.Error.Code))
	}
	span.End(method, r.status >= http.StatusInternalServerError)
	return r
}

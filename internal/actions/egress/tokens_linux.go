package egress

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/usage"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// CountTokens holds the requests to models to a budget. Call it before serving.
func (p *Proxy) CountTokens(b contract.Budget) { p.tokens = &b }

func (p *Proxy) countsAll(e policy.Endpoint) bool {
	return p.tokens != nil && usage.IsProvider(e.Host.String())
}

// A modelCall is the part of an exchange that spends tokens.
type modelCall struct {
	kind     usage.Kind
	body     *spool
	estimate usage.Estimate
	hold     *gate.Hold
	sent     atomic.Bool
	meter    *usage.Meter
}

// findModelCall returns nil for a request that spends none.
func (x *exchange) findModelCall() *modelCall {
	if x.proxy.tokens == nil {
		return nil
	}
	provider := x.proxy.countsAll(x.endpoint)
	kind := usage.KindOf(provider, x.in.Method, x.path)
	if x.webSocket && (provider || usage.KindOf(false, http.MethodPost, x.path) != usage.Free) {
		kind = usage.Uncounted
	}
	if kind == usage.Free {
		return nil
	}
	return &modelCall{kind: kind}
}

// isTurnedToHTTP reports whether Cordon answers a WebSocket's opening itself. Clients then send the same by HTTP, where it is counted.
func (x *exchange) isTurnedToHTTP() bool { return x.webSocket && x.model != nil }

func upgradeRefused() *http.Response {
	body := string(refusalBody(policy.Uncounted("a WebSocket")))
	return &http.Response{
		StatusCode: http.StatusUpgradeRequired, Header: http.Header{"Content-Type": {"application/json"}},
		ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body)),
	}
}

// estimate reads the whole of a request to a model, which is then sent from there.
func (x *exchange) estimate() (err error) {
	m := x.model
	switch {
	case m == nil || m.body != nil || x.webSocket:
		return nil
	case m.kind == usage.Uncounted:
		return refusal{policy.Uncounted("this kind of request")}
	case x.in.ContentLength <= usage.MaxBody:
		if m.body, err = x.proxy.spooler.take(io.LimitReader(x.requestBody, usage.MaxBody+1), x.in.ContentLength); err != nil {
			return err
		}
	}
	if m.body == nil || m.body.size > usage.MaxBody {
		return refusal{policy.Denying(policy.InvalidRequest, "a request to a model may have at most 64 MiB", "send less")}
	}
	x.requestBody = io.NopCloser(m.body.reader())
	plain, err := decompressed(m.body.reader(), tokens(x.in.Header["Content-Encoding"]))
	if err == nil {
		defer plain.Close()
		m.estimate, err = usage.Read(m.kind, plain)
	}
	if err != nil {
		return refusal{policy.Uncounted("a body that it cannot decompress")}
	} else if m.estimate.Background {
		return refusal{policy.Uncounted("a request that runs in the background")}
	}
	return nil
}

func decompressed(body io.Reader, encodings []string) (io.ReadCloser, error) {
	switch strings.Join(slices.DeleteFunc(encodings, func(name string) bool { return name == "identity" }), ",") {
	case "":
		return io.NopCloser(body), nil
	case "gzip":
		return gzip.NewReader(body)
	case "zstd":
		decoder, err := zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(usage.MaxBody))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return nil, errors.ErrUnsupported
}

func (x *exchange) charge() gate.Charge {
	return gate.Charge{Unit: contract.Tokens, Amount: x.model.estimate.Total(), Budget: *x.proxy.tokens}
}

// begin returns the context in which to send the request. m may be nil.
func (m *modelCall) begin(ctx context.Context, hold *gate.Hold) context.Context {
	if m == nil {
		return ctx
	}
	m.hold = hold
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { m.sent.Store(true) }})
}

// settle charges what the answer said. A request that the server has turned down costs nothing, and one whose answer never came costs its estimate.
func (x *exchange) settle() {
	m := x.model
	if m == nil {
		return
	}
	m.body.close()
	var used usage.Count
	switch {
	case !m.sent.Load():
	case x.response != nil && x.response.StatusCode >= http.StatusMultipleChoices && !slices.Contains([]int{http.StatusGatewayTimeout, 524}, x.response.StatusCode): // 524 is Cloudflare's 504
	case m.meter != nil && x.response.StatusCode < http.StatusMultipleChoices:
		used = m.meter.Count(m.estimate)
	default:
		used = usage.Count{Input: m.estimate.Input, Output: m.estimate.Output, Estimated: true}
	}
	m.hold.Settle(gate.Used(used))
}

// refuseTokens answers in the form that all three APIs give to a request that is wrong. Agents show
// that, and do not send it again, where they would retry a 429 and take a 403 for a lapsed login.
func refuseTokens(w http.ResponseWriter, d policy.Decision) {
	message := "Cordon refused this request: " + d.Reason + "; " + d.Fix
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Should-Retry", "false")
	w.WriteHeader(http.StatusBadRequest)
	_ = json.NewEncoder(w).Encode(map[string]any{
		"type": "error", "error": map[string]any{"type": "invalid_request_error", "status": "FAILED_PRECONDITION", "message": message},
		"refused_by": "cordon", "code": d.Code,
	})
}

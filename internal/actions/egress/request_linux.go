package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// An exchange is one request and its answer.
type exchange struct {
	*stream
	in          *http.Request
	scheme      string
	path, query string // as they were sent
	webSocket   bool
	bound       bool // a secret is bound to this endpoint
	asked       bool // it needs approval
	probe       bool // it would, but Cordon answers it

	unbound     *redact.Redactor                // the held values that may not go to this endpoint
	requestBody io.ReadCloser                   // in.Body, searched for those
	sending     atomic.Bool                     // the gate has let it pass
	cut         atomic.Pointer[policy.Decision] // why it was stopped after that

	model     *modelCall  // nil unless it spends tokens
	spool     *spool      // its body, once it has been described
	header    http.Header // to send, with secrets attached
	sentQuery string      // likewise
	attached  []string
	redactor  *redact.Redactor
	response  *http.Response
}

func serveRequest(w http.ResponseWriter, r *http.Request) {
	v := r.Context().Value(visitKey{}).(*visit)
	if !v.requests.TryRLock() {
		panic(http.ErrAbortHandler)
	}
	defer v.requests.RUnlock()
	x := newExchange(v.stream, r)
	if r.ProtoMajor == 1 && r.ContentLength != 0 {
		_ = http.NewResponseController(w).EnableFullDuplex()
		defer r.Body.Close() // the transport must not read it once this has returned
	}
	ctx, release := x.context()
	defer release()
	defer func() { x.spool.close() }()
	defer x.settle()
	switch decision, err := x.ask(ctx); {
	case err != nil && x.cut.Load() != nil:
		x.refuse(w, http.StatusForbidden, *x.cut.Load())
	case decision.Code == policy.Unavailable: // worth trying again, unlike a refusal
		x.refuse(w, http.StatusBadGateway, decision)
	case decision.Code == policy.RunAmountLimit || decision.Code == policy.DayAmountLimit:
		refuseTokens(w, decision)
	case !decision.Allowed():
		x.refuse(w, http.StatusForbidden, decision)
	case err != nil:
		x.refuse(w, http.StatusBadGateway, unreachable(x.endpoint, err))
	default:
		defer x.response.Body.Close()
		x.answer(w)
	}
}

func newExchange(s *stream, r *http.Request) *exchange {
	x := &exchange{stream: s, in: r, scheme: "http", bound: s.proxy.secrets.Bound(s.endpoint), unbound: s.proxy.secrets.Unbound(s.endpoint)}
	x.watchBody()
	if s.opening.isTLS {
		x.scheme = "https"
	}
	x.path, x.query, _ = strings.Cut(originTarget(r.RequestURI), "?")
	x.webSocket = r.ProtoMajor == 1 && hasToken(r.Header["Connection"], "upgrade") && hasToken(r.Header["Upgrade"], "websocket")
	trailers := hasToken(r.Header["Te"], "trailers")
	dropHopHeaders(r.Header) // first, so that what is judged is what is sent
	if trailers {
		r.Header["Te"] = []string{"trailers"}
	}
	if x.webSocket { // any other upgrade would carry requests that nobody reads, and is left out
		r.Header["Connection"], r.Header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	}
	x.model = x.findModelCall()
	return x
}

// originTarget takes the scheme and host off a target that has them.
func originTarget(target string) string {
	_, rest, absolute := strings.Cut(target, "://")
	if !absolute || strings.HasPrefix(target, "/") {
		return target
	}
	start := strings.IndexAny(rest, "/?")
	if start < 0 {
		return "/"
	} else if rest[start] == '?' {
		return "/" + rest[start:]
	}
	return rest[start:]
}

// halfClosed is how long a client that has stopped sending is still answered.
// Only a write shows whether it has stopped listening too.
const halfClosed = 30 * time.Second

// context ends when nobody wants the answer any more.
func (x *exchange) context() (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithValue(x.era, routeKey{}, x.route))
	stop := context.AfterFunc(x.in.Context(), func() {
		if x.in.ProtoMajor == 1 {
			select {
			case <-time.After(halfClosed):
			case <-ctx.Done():
			case <-x.proxy.draining.Done():
				time.Sleep(100 * time.Millisecond) // for a request sent just before the end
			}
		}
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

func (x *exchange) ask(ctx context.Context) (policy.Decision, error) {
	x.header, x.sentQuery = x.in.Header, x.query
	kind, deciding := gate.Request{Network: x.network, Endpoint: x.endpoint, HTTP: policy.Request{
		Method: x.in.Method, Authority: x.in.Host, Path: x.path, WebSocket: x.webSocket, Header: x.in.Header,
		GraphQL: sync.OnceValue(x.graphQLKind),
	}}, x.proxy.ended
	// This dry run reads the body if a GraphQL rule needs it, so that the gate's own decision reads nothing.
	if kind.Decide().Verdict == policy.Ask && x.checkSecrets(ctx) == nil {
		x.probe = x.isProbe()
		kind.Probe = x.probe
		if !x.probe {
			waiting, release := x.waiting()
			defer release()
			x.asked, deciding = true, waiting
		}
	}
	if x.model != nil && !x.asked { // it may wait for its budget, and must not be paid for once its client has gone
		waiting, release := x.waiting()
		defer release()
		deciding = waiting
	}
	attempt := gate.Action{
		Kind: kind, Resource: x.resource(), Validate: x.validate, Describe: x.describe,
		Observe: func(context.Context) error { return x.readShortBody() },
		Act:     func(_ context.Context, permit gate.Permit) (string, error) { return "", x.send(ctx, permit) },
	}
	if x.model != nil && !x.webSocket {
		attempt.Estimate = x.charge
	}
	if x.bound || x.webSocket || x.probe {
		attempt.Detail = map[string]any{}
	}
	if x.webSocket {
		attempt.Detail["websocket"] = true
	}
	if x.probe {
		attempt.Detail["git_probe"] = true
	} else if x.bound {
		attempt.Observe = func(ctx context.Context) (err error) {
			if err := x.readShortBody(); err != nil {
				return err
			} else if x.asked && x.spool == nil { // not before the approval
				return nil
			} else if x.asked { // it may be described again, which must be without the secret
				x.header = x.in.Header.Clone()
			}
			x.sentQuery, x.attached, x.redactor, err = x.proxy.secrets.Attach(ctx, x.endpoint, x.header, x.query)
			if len(x.attached) > 0 {
				attempt.Detail["secrets"] = x.attached
			}
			return err
		}
	}
	return x.proxy.attempt(deciding, attempt)
}

func (x *exchange) resource() string {
	return x.in.Method + " " + x.scheme + "://" + x.address + x.path
}

func (x *exchange) validate(ctx context.Context) error {
	if err := x.checkSecrets(ctx); err != nil {
		return err
	}
	return x.estimate()
}

// isRead reports whether Cordon must be able to read the answer.
func (x *exchange) isRead() bool { return x.bound || x.model != nil }

// checkSecrets refuses a request whose head carries a placeholder or a credential to where it must not go.
func (x *exchange) checkSecrets(context.Context) error {
	if x.unbound != nil {
		if name := x.judgeHead(); name != "" {
			return &gate.Refusal{Decision: notBound(name, x.endpoint)}
		}
	}
	if x.bound {
		if d := x.proxy.secrets.Judge(x.endpoint, x.in.Header, x.query, x.opening.isTLS, x.staysOnHost()); !d.Allowed() {
			return &gate.Refusal{Decision: d}
		}
	}
	return nil
}

// send never follows a redirect. If the client does, that is a new request.
func (x *exchange) send(ctx context.Context, permit gate.Permit) (err error) {
	if err := permit.Check(gate.TypeRequest); err != nil {
		return err
	}
	ctx = x.model.begin(ctx, permit.Hold())
	if x.probe {
		x.response = probeAnswer() //nolint:bodyclose // serveRequest closes it
		return nil
	} else if x.isTurnedToHTTP() {
		x.response = upgradeRefused() //nolint:bodyclose // likewise
		return nil
	} else if x.asked && x.spool == nil {
		return errors.New("it was never shown to a reviewer")
	}
	x.sending.Store(true)
	in := x.in
	target := &url.URL{Scheme: x.scheme, Host: x.address, Opaque: x.path, RawQuery: x.sentQuery, ForceQuery: in.URL.ForceQuery}
	if strings.HasPrefix(x.path, "//") { // as Opaque, it would be taken for a host
		target.Opaque, target.Path, target.RawPath = "", in.URL.Path, x.path
	}
	if _, ok := x.header["User-Agent"]; !ok {
		x.header["User-Agent"] = []string{""} // or Go would add its own
	}
	if x.isRead() {
		askForReadable(x.header)
	} else if x.unbound != nil { // compressed messages could not be searched
		delete(x.header, "Sec-Websocket-Extensions")
	}
	out := &http.Request{
		Method: in.Method, URL: target, Host: in.Host, Header: x.header,
		ContentLength: in.ContentLength, TransferEncoding: in.TransferEncoding, Trailer: in.Trailer,
	}
	if in.ContentLength != 0 && x.asked {
		out.Body = io.NopCloser(x.spool.reader())
	} else if in.ContentLength != 0 {
		out.Body = x.requestBody
	}
	if x.response, err = x.transport().RoundTrip(out.WithContext(ctx)); err != nil { //nolint:bodyclose // serveRequest closes it
		return err
	}
	if x.response.StatusCode == http.StatusUnauthorized {
		x.proxy.secrets.Rejected(x.attached)
	}
	if err = x.checkResponse(); err != nil {
		_ = x.response.Body.Close()
	}
	return err
}

func (x *exchange) transport() *http.Transport {
	switch plainH2 := x.in.ProtoMajor == 2 && !x.opening.isTLS; {
	case x.asked:
		return x.proxy.singleUse(plainH2)
	case plainH2:
		return x.proxy.inspector().plainH2
	}
	return x.proxy.inspector().transport
}

func unreachable(e policy.Endpoint, err error) policy.Decision {
	fix := ""
	if unverified := (*tls.CertificateVerificationError)(nil); errors.As(err, &unverified) {
		fix = "if its certificate comes from your company's authority, list that under network.ca_files"
	}
	return policy.Denying(policy.Unavailable, "the request to "+e.String()+" failed: "+err.Error(), fix)
}

func (x *exchange) refuse(w http.ResponseWriter, status int, d policy.Decision) {
	d.Reason = x.proxy.secrets.Conceal(x.redactor.String(d.Reason)) // an error may quote what the server said
	body := refusalBody(d)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body)
}

package server

import (
	"context"
	_ "embed"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// An access says whom a route is for. The zero value is nobody.
type access string

const (
	anyone    access = "anyone"
	agents    access = "agent"
	harnesses access = "harness"  // agents and operators
	monitors  access = "monitor"  // and operators
	uploaders access = "uploader" // and operators
	scrapers  access = "metrics"  // and monitors and operators
	operators access = "operator"
)

func (a access) admits(role store.Role) bool {
	switch role {
	case store.Agent:
		return a == agents || a == harnesses
	case store.Operator:
		return a != agents && a != ""
	case store.Monitor:
		return a == monitors || a == scrapers
	}
	return role == store.Uploader && a == uploaders || role == store.Scraper && a == scrapers
}

type route struct {
	method, path string
	access       access
	tenancy      tenancy
	handle       func(*exchange) error
}

func routes() []route {
	return slices.Concat(delegationRoutes(), sandboxRoutes(), evidenceRoutes(), []route{
		{"POST", "/mcp", agents, nil, (*exchange).mcp},
		{"POST", "/v1/actions", agents, nil, (*exchange).propose},
		{"GET", "/v1/actions/{id}", agents, nil, (*exchange).fetch},
		{"POST", "/v1/actions/{id}/appeal", agents, nil, (*exchange).appeal},
		{"GET", "/v1/tools", agents, nil, (*exchange).tools},

		{"GET", "/healthz", anyone, nil, (*exchange).health},
		{"GET", metadataPath, anyone, nil, (*exchange).resourceMetadata},
		{"GET", metadataPath + "/mcp", anyone, nil, (*exchange).resourceMetadata},
		{"GET", "/openapi.json", anyone, nil, (*exchange).describe},
		{"GET", "/v1/openapi.json", anyone, nil, (*exchange).describe},

		{"GET", "/metrics", scrapers, filtered, (*exchange).metrics},

		// A monitor can watch and stop, and so can never cause an effect.
		{"GET", "/v1/events", monitors, filtered, (*exchange).events},
		{"POST", "/v1/pause", monitors, scopeOfPause, (*exchange).pause},
		{"POST", "/v1/runs/{id}/revoke", monitors, runInPath, (*exchange).revoke},

		{"POST", "/v1/resume", operators, scopeOfPause, (*exchange).resume},
		{"POST", "/v1/runs", operators, tenantToGrant, (*exchange).grant},
		{"POST", "/v1/runs/{id}/renew", operators, runInPath, (*exchange).renew},
		{"GET", "/v1/tenants", operators, filtered, (*exchange).tenants},
		{"POST", "/v1/tenants", operators, tenantToCreate, (*exchange).createTenant},
		{"POST", "/v1/tenants/{id}/renew", operators, tenantInPath, (*exchange).renewTenant},
		{"POST", "/v1/tenants/{id}/reset", operators, tenantInPath, (*exchange).resetTenant},
		{"DELETE", "/v1/tenants/{id}", operators, tenantInPath, (*exchange).deleteTenant},
		{"GET", "/v1/approvals", operators, filtered, (*exchange).approvals},
		{"POST", "/v1/approvals", operators, actionOfVerdict, (*exchange).answer},
		{"POST", "/v1/actions/{id}/settle", operators, actionInPath, (*exchange).settle},
	})
}

// match cleans and redirects nothing, so a route has one spelling.
func (r route) match(path string) (id string, ok bool) {
	before, after, variable := strings.Cut(r.path, "{id}")
	if !variable {
		return "", path == r.path
	}
	id, starts := strings.CutPrefix(path, before)
	id, ends := strings.CutSuffix(id, after)
	return id, starts && ends && id != "" && !strings.Contains(id, "/")
}

func (x *exchange) route() (route, error) {
	var allowed []string
	for _, r := range x.routes {
		if id, ok := r.match(x.r.URL.Path); ok && r.method == x.r.Method {
			x.id, x.pattern = id, r.method+" "+r.path
			return r, nil
		} else if ok {
			allowed = append(allowed, r.method)
		}
	}
	if allowed == nil {
		return route{}, gate.Refuse(policy.NotFound, "there is no such route", "see /v1/openapi.json")
	}
	x.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return route{}, malformed(http.StatusMethodNotAllowed, "this route takes only %s", strings.Join(allowed, " and "))
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	noted := &noting{ResponseWriter: w}
	x := &exchange{server: s, w: noted, r: r, control: http.NewResponseController(w), unread: r.ContentLength != 0, pattern: "none"}
	defer x.report(noted, time.Now())
	defer x.endSpan(x.startSpan(), noted)
	if x.unread {
		_ = x.control.SetReadDeadline(time.Now().Add(bodyWithin))
	}
	defer x.leave()
	// Clients are told to go elsewhere. To close their idle connections instead would fail the requests that are just being sent on them.
	if s.draining.Load() && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close")
	}
	if s.E2B != nil { // first, as a sandbox's server may have any path
		if request := s.E2B.Match(x.w, r, e2bHost{x}); request != nil {
			x.serveE2B(request)
			return
		}
	}
	if path := r.URL.Path; s.Console != nil && (path == "/" || path == "/console" || strings.HasPrefix(path, "/console/")) {
		x.console()
	} else if err := x.run(); err != nil {
		x.refuse(err)
	}
}

func (x *exchange) console() {
	ctx, cancel := context.WithCancel(x.r.Context())
	defer cancel()
	x.pattern = "console"
	if x.r.Method == http.MethodGet { // a stream would hold up the shutdown; a change is let finish
		defer context.AfterFunc(x.stopping, cancel)()
	}
	x.Console.ServeHTTP(x.w, x.r.WithContext(ctx))
}

func (x *exchange) run() error {
	if err := x.screen(); err != nil {
		return err
	}
	r, err := x.route()
	if err != nil {
		x.recordProbeInside()
		return err
	} else if r.access == anyone {
		return r.handle(x)
	} else if x.token, err = x.authenticate(); err != nil {
		return err
	} else if !r.access.admits(x.token.Role) {
		x.recordProbe(r)
		return gate.Refuse(policy.Forbidden, "this route is not for a token with the role "+string(x.token.Role), "")
	}
	if r.access == harnesses && x.Sandboxes == nil {
		return gate.Refuse(policy.NotFound, "there are no sandboxes here", "")
	}
	if err := x.enter(""); err != nil {
		return err
	}
	limit := maxBody
	if r.path == proofsPath && x.unread {
		limit = proofdir.MaxArchiveSize
		_ = x.control.SetReadDeadline(time.Now().Add(proofWithin))
	}
	if err = x.read(x.share, limit); err == nil {
		err = x.checkTenancy(r)
	}
	if err == nil {
		err = x.hereOrThere(func() error { return r.handle(x) })
	}
	if x.session != nil {
		record(x.r.Context(), x.session, err)
	}
	return err
}

// enter counts the request against its token's limits, or those of one sandbox, and finds an agent's session.
func (x *exchange) enter(sandbox string) (err error) {
	share, err := x.meter.enter(x.token, sandbox)
	if err != nil {
		return err
	}
	x.session = x.only
	if x.token.Role == store.Agent && (x.only == nil || x.token.Run != x.only.Run) {
		if x.session, x.release, err = x.gateway.Session(x.token.Run); err != nil {
			share.leave()
			return err
		}
	}
	x.share = share
	return nil
}

// leave undoes enter, if that succeeded.
func (x *exchange) leave() {
	if x.release != nil {
		x.release()
	}
	if x.share != nil {
		x.share.leave()
	}
}

//go:embed openapi.json
var openAPI string

func (x *exchange) describe() error { return x.reply(http.StatusOK, json.RawMessage(openAPI)) }

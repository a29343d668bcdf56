package server

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/signin"
)

const (
	metadataPath = "/.well-known/oauth-protected-resource"
	// verifiedFor is how long a JWT is taken without being checked again, against keys that may have changed.
	verifiedFor = time.Minute
)

// signIns is what a gateway knows of the issuers in one contract.
type signIns struct {
	mu       sync.Mutex // guards the rest
	contract *contract.Contract
	issuers  *signin.Issuers
	verified map[string]verifiedJWT // by digest
}

type verifiedJWT struct {
	by        *signin.Issuers
	tokenName string
	until     time.Time
}

// currentIssuers returns those of the contract in force, and what is known of a JWT.
func (s *server) currentIssuers(digest string) (*signin.Issuers, verifiedJWT, error) {
	in := &s.signIns
	in.mu.Lock()
	defer in.mu.Unlock()
	if c, _ := s.gateway.Contract(); c != in.contract {
		issuers, err := signin.New(c.Issuers, in.issuers, s.gateway.Notify)
		if err != nil {
			return nil, verifiedJWT{}, err
		}
		in.contract, in.issuers = c, issuers
	}
	return in.issuers, in.verified[digest], nil
}

// tokenName returns the name under which the store knows a token. For a JWT, that is
// the name of its run's token, so what was given out under it outlasts a renewal.
func (x *exchange) tokenName(token string) (string, error) {
	digest := operator.TokenName(token)
	if !signin.IsJWT(token) {
		return digest, nil
	}
	issuers, known, err := x.currentIssuers(digest)
	if err != nil || known.by == issuers && time.Now().Before(known.until) {
		return known.tokenName, err
	}
	agent, err := issuers.Vouch(token)
	if err != nil {
		return "", x.countFailure(err)
	}
	run, err := operator.Service{Store: x.gateway.Store, By: "cordon"}.SignIn(agent, x.Workspace)
	if err != nil {
		return "", err
	}
	x.signIns.mu.Lock()
	defer x.signIns.mu.Unlock()
	remember(&x.signIns.verified, digest, verifiedJWT{issuers, run.Token, time.Now().Add(min(verifiedFor, time.Until(agent.Expires)))})
	return run.Token, nil
}

// listedIssuers returns none inside a sandbox, where nobody signs in.
func (s *server) listedIssuers() []contract.Issuer {
	if s.only != nil {
		return nil
	}
	c, _ := s.gateway.Contract()
	return c.Issuers
}

// origin is this gateway as the caller reached it. It decides nothing, and is told to that caller alone.
func (x *exchange) origin() string {
	secure := "https://" + x.r.Host
	named := func(i contract.Issuer) bool { return strings.HasPrefix(i.Audience+"/", secure+"/") }
	if x.TLS || x.r.Header.Get("X-Forwarded-Proto") == "https" || slices.ContainsFunc(x.listedIssuers(), named) {
		return secure
	}
	return "http://" + x.r.Host
}

// challenge is the WWW-Authenticate header, which leads an MCP client to the issuers.
func (x *exchange) challenge() string {
	if len(x.listedIssuers()) == 0 {
		return "Bearer"
	} else if x.r.URL.Path == "/mcp" {
		return `Bearer resource_metadata="` + x.origin() + metadataPath + `/mcp"`
	}
	return `Bearer resource_metadata="` + x.origin() + metadataPath + `"`
}

// resourceMetadata answers as RFC 9728 says. Clients take the first server, so those that can be discovered lead.
func (x *exchange) resourceMetadata() error {
	var discovered, others []string
	for _, i := range x.listedIssuers() {
		if i.Keys == "" && i.KeysURL == "" {
			discovered = contract.AddNew(discovered, i.URL)
		} else {
			others = append(others, i.URL)
		}
	}
	servers := contract.AddAll(discovered, others)
	if len(servers) == 0 {
		return gate.Refuse(policy.NotFound, "the contract lists no issuers", "send a token from cordon grant")
	}
	return x.reply(http.StatusOK, object{
		"resource": x.origin() + strings.TrimPrefix(x.r.URL.Path, metadataPath), "resource_name": "Cordon",
		"authorization_servers": servers, "bearer_methods_supported": []string{"header"},
	})
}

// Package explain says what a run under a contract could reach, without starting one: it serves
// cordon check and cordon why, and searches for secrets where a workload would find them.
//
// It enforces nothing, and its answers hold for this host as it is now. It looks no name up.
package explain

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// An Answer says what a run could do with an endpoint, a request or a path.
type Answer struct {
	Resource string
	Access   string // for a path
	policy.Decision
	// Secrets lists those whose placeholders would be swapped.
	Secrets []contract.Secret
}

var schemePorts = map[string]string{"https": "443", "wss": "443", "http": "80", "ws": "80", "ssh": "22", "git": "9418"}

// WhyEndpoint answers for HOST[:PORT] or a URL, without looking the name up.
// method, which is GET if empty, applies to a URL for HTTP or a WebSocket.
func WhyEndpoint(s *statedir.Dir, c *contract.Contract, place statedir.Place, spec, method string) (Answer, error) {
	subject, err := subjectOf(spec, method)
	if err != nil {
		return Answer{}, err
	}
	e := subject.Endpoint
	answer := Answer{Resource: e.String(), Decision: policy.Connect(&c.Network, e)}
	if answer.Code == policy.NetworkDenied && answer.Fix != "" {
		fixed := *c
		if e.Host.IsLocalhost() {
			fixed.Network.HostPorts = append(slices.Clone(c.Network.HostPorts), e.Port)
		} else {
			fixed.Network.Allow = append(slices.Clone(c.Network.Allow), contract.Rule{Host: e.Host, Port: e.Port, Protocol: e.Protocol})
		}
		if refusal(s, c, place) == nil {
			answer.Decision = vet(answer.Decision, refusal(s, &fixed, place))
		}
	}
	if r := subject.HTTP; r != nil && policy.Inspected(&c.Network, e) {
		answer = Answer{Resource: r.Method + " " + subject.scheme + "://" + e.String() + r.Path, Decision: policy.HTTP(&c.Network, e, *r)}
	}
	plain := subject.scheme == "http" || subject.scheme == "ws"
	for _, s := range c.Secrets {
		if answer.Allowed() && e.Protocol == contract.TCP && s.Binds(e.Host, e.Port) && (!plain || s.PlainHTTP && reach.IsLoopback(&c.Network, e.Host)) {
			answer.Secrets = append(answer.Secrets, s)
		}
	}
	return answer, nil
}

// vet takes the fix out of a denial if a run would refuse the contract that the fix makes.
func vet(d policy.Decision, refused error) policy.Decision {
	if refused != nil {
		d.Reason, d.Fix = d.Reason+"; and a contract that grants it is refused: "+refused.Error(), ""
	}
	return d
}

// A Subject is a connection, or a request on one.
type Subject struct {
	Endpoint policy.Endpoint
	HTTP     *policy.Request // nil for a connection
	scheme   string
}

// ParseSubject takes HOST[:PORT], a URL, or a method and a URL.
func ParseSubject(text string) (Subject, error) {
	if method, spec, ok := strings.Cut(strings.TrimSpace(text), " "); ok && !strings.Contains(method, "/") {
		return subjectOf(strings.TrimSpace(spec), method)
	}
	return subjectOf(strings.TrimSpace(text), "")
}

func subjectOf(spec, method string) (Subject, error) {
	e, target, err := parseEndpoint(spec)
	switch {
	case err != nil:
		return Subject{}, err
	case slices.Contains([]string{"http", "https", "ws", "wss"}, target.Scheme):
		path := strings.ReplaceAll(cmp.Or(target.RawPath, target.EscapedPath(), "/"), " ", "%20") // as a client would send it
		r := &policy.Request{Method: strings.ToUpper(cmp.Or(method, "GET")), Authority: e.String(), Path: path, WebSocket: strings.HasPrefix(target.Scheme, "ws")}
		return Subject{e, r, target.Scheme}, nil
	case method != "":
		return Subject{}, &statedir.InputError{Msg: "a method needs a URL for HTTP", Hint: "write it in full, as in https://api.example.test/v1"}
	}
	return Subject{Endpoint: e}, nil
}

// parseEndpoint returns an empty URL for HOST[:PORT].
func parseEndpoint(spec string) (e policy.Endpoint, target *url.URL, err error) {
	target = &url.URL{}
	if strings.Contains(spec, "://") && !strings.HasPrefix(spec, "udp://") {
		if target, err = url.Parse(spec); err != nil {
			return e, nil, &statedir.InputError{Msg: "that is not a valid URL"} // the error would quote it, password and all
		}
		port := cmp.Or(target.Port(), schemePorts[target.Scheme])
		if port == "" {
			return e, nil, &statedir.InputError{Msg: "the usual port of " + target.Scheme + " is not known", Hint: "put the port in the URL"}
		}
		spec = strings.TrimSuffix(target.Host, ":"+target.Port()) + ":" + port
	}
	rule, err := contract.ParseRule(spec)
	if err == nil && rule.Wildcard {
		err = &statedir.InputError{Msg: spec + " is a pattern", Hint: "ask about one host"}
	}
	return policy.Endpoint{Host: rule.Host, Port: rule.Port, Protocol: rule.Protocol}, target, err
}

// An Exposure is a place where a workload would find a held secret.
type Exposure struct {
	Secret string `json:"secret"`
	// Path starts at the workspace, unless it lies outside. With Object and no Commit, it is git's objects directory.
	Path     string `json:"path,omitempty"`
	Commit   string `json:"commit,omitempty"` // that brought the file into git's history
	Object   string `json:"object,omitempty"` // the kind and id of the git object that has the value
	Variable string `json:"variable,omitempty"`
	Fix      string `json:"fix"`
}

// Where names the place.
func (e Exposure) Where() string {
	switch {
	case e.Variable != "":
		return "the variable " + e.Variable
	case e.Commit != "":
		return fmt.Sprintf("%s in commit %.12s", e.Path, e.Commit)
	case e.Object != "":
		return fmt.Sprintf("the %s in %s", e.Object, e.Path)
	}
	return e.Path
}

// An Audit is what resolving a contract's secrets showed.
type Audit struct {
	Exposures []Exposure
	Warnings  []string
	// Unsearched says what the search could not cover. Warnings has it too.
	Unsearched []string
	// Unresolved says which secrets have no value. A run would not start.
	Unresolved error
	// Conceal takes the values out of a text.
	Conceal func(string) string
}

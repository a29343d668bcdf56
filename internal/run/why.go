package run

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/policy"
)

// An Answer says what a run could do with an endpoint or a path.
type Answer struct {
	Resource string
	Access   string // for a path
	policy.Decision
}

var schemePorts = map[string]string{"https": "443", "wss": "443", "http": "80", "ws": "80", "ssh": "22", "git": "9418"}

// WhyEndpoint answers for HOST[:PORT] or a URL, without looking the name up.
func WhyEndpoint(c *contract.Contract, spec string) (Answer, error) {
	if strings.Contains(spec, "://") && !strings.HasPrefix(spec, "udp://") {
		parsed, err := url.Parse(spec)
		if err != nil {
			return Answer{}, &InputError{Msg: "that is not a valid URL"} // the error would quote it, password and all
		}
		port := cmp.Or(parsed.Port(), schemePorts[parsed.Scheme])
		if port == "" {
			return Answer{}, &InputError{Msg: "the usual port of " + parsed.Scheme + " is not known", Hint: "put the port in the URL"}
		}
		spec = strings.TrimSuffix(parsed.Host, ":"+parsed.Port()) + ":" + port
	}
	rule, err := contract.ParseRule(spec)
	if err != nil {
		return Answer{}, err
	}
	if rule.Wildcard {
		return Answer{}, &InputError{Msg: spec + " is a pattern", Hint: "ask about one host"}
	}
	e := policy.Endpoint{Host: rule.Host, Port: rule.Port, Protocol: rule.Protocol}
	return Answer{Resource: e.String(), Decision: policy.Connect(&c.Network, e)}, nil
}

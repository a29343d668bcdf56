package egress

import (
	"context"
	"errors"
	"net/http"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// Logins returns the way by which Cordon itself renews a login. Its requests
// pass the gate, on the authority of the secret and not of network.allow, which
// would open the provider's token service to the workload too.
func (p *Proxy) Logins() http.RoundTripper { return logins{p} }

type logins struct{ proxy *Proxy }

func (l logins) RoundTrip(request *http.Request) (response *http.Response, err error) {
	rule, err := contract.ParseRule(request.URL.Host)
	if err != nil || request.URL.Scheme != "https" {
		return nil, errors.Join(errors.New("a login is renewed only over HTTPS"), err)
	}
	r := l.proxy.route(policy.Endpoint{Host: rule.Host, Port: rule.Port, Protocol: contract.TCP})
	r.network = &contract.Network{Allow: []contract.Rule{rule}, Resolve: r.network.Resolve, Proxy: r.network.Proxy}
	r.era = nil // cutting it short would lose the new tokens
	ctx := context.WithValue(request.Context(), routeKey{}, r)
	_, err = l.proxy.attempt(ctx, gate.Action{
		Kind: gate.Refresh, Resource: request.Method + " https://" + r.endpoint.String() + request.URL.EscapedPath(),
		Durable: true, Detail: r.detail, // it spends the refresh token
		Observe: r.observe, Conditions: r.judge,
		Act: func(_ context.Context, permit gate.Permit) (_ string, err error) {
			if err := permit.Check(gate.TypeRefresh); err != nil {
				return "", err
			}
			response, err = l.proxy.singleUse(false).RoundTrip(request.WithContext(ctx)) //nolint:bodyclose // the caller's
			return "", err
		},
	})
	if response != nil { // even if the outcome could not be recorded: the new tokens exist nowhere else
		return response, nil
	}
	return nil, err
}

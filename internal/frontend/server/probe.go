package server

import (
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// recordProbe puts an agent's request for a route of another role in its run's log, within the run's rate.
func (x *exchange) recordProbe(r route) {
	if x.token.Role != store.Agent {
		return
	}
	share, err := x.meter.enter(x.token, "")
	if err != nil {
		return
	}
	defer share.leave()
	session, release, err := x.gateway.Session(x.token.Run)
	if err != nil { // it is refused all the same
		return
	}
	defer release()
	session.Reject(x.r.Context(), gate.TypeTool, gate.Action{}, policy.Denying(policy.Forbidden, r.method+" "+r.path+" is not for an agent", ""))
}

// recordProbeInside is recordProbe for the routes that a sandbox's listener leaves out.
func (x *exchange) recordProbeInside() {
	i := slices.IndexFunc(x.leftOut, func(r route) bool {
		_, matches := r.match(x.r.URL.Path)
		return matches && r.method == x.r.Method
	})
	if i < 0 {
		return
	}
	token, err := x.authenticate()
	if err != nil { // whatever it claims to be, it came from this sandbox
		token = store.Token{Role: store.Agent, Run: x.only.Run}
	}
	x.token = token
	x.recordProbe(x.leftOut[i])
}

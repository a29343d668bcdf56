package server

import (
	"net/http"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// An unhealthy answer is a refusal that names the check that failed.
type unhealthy struct {
	refusal
	Check string `json:"check"`
}

// health quotes no error, as anyone may ask and an error may quote the contract.
func (x *exchange) health() error {
	fail := func(check, message, fix string) error {
		x.refused = policy.Unavailable
		return x.reply(http.StatusServiceUnavailable, unhealthy{refusal{store.Rejected, policy.Unavailable, message, fix}, check})
	}
	switch {
	case x.draining.Load():
		return fail("shutdown", "this gateway is shutting down", "")
	case x.gateway.Store.Ping() != nil:
		return fail("store", "the store does not answer", "")
	case x.gateway.Lapsed() != nil:
		return fail("catalog", "the catalog is missing, damaged or expired, so calls are refused", "see cordon catalog status; if that is well, reload")
	case x.gateway.Outdated() != nil:
		return fail("contract", "the contract failed to reload, so writes are refused", "read the cause with cordon log site, correct it, and reload")
	}
	return x.reply(http.StatusOK, object{"status": "ok"})
}

package server

import (
	"net/http"

	"github.com/cordon-run/cordon/internal/store"
)

func delegationRoutes() []route {
	return []route{
		{"POST", "/v1/delegations", agents, nil, (*exchange).delegate},
		{"GET", "/v1/runs/{id}/events", agents, nil, (*exchange).runEvents},
	}
}

func (x *exchange) delegate() error {
	f := x.form("name", "contract", "tools", "budgets", "ttl")
	share, ttl := store.Share{Name: f.filled("name"), Contract: f.text("contract"), Budgets: f.amounts("budgets")}, f.ttl()
	for _, item := range field[[]any](f, "tools", "a list of names") {
		name, ok := item.(string)
		share.Tools = append(share.Tools, name)
		if !ok {
			f.fail("tools must be a list of names")
		}
	}
	if f.err != nil {
		return f.err
	}
	child, token, err := x.session.Delegate(x.r.Context(), share, ttl)
	if err != nil {
		return err
	}
	return x.reply(http.StatusCreated, object{"run": child.ID, "token": token, "expires_at": child.Expires.UTC()})
}
